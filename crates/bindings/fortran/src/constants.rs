//! The constants: their Fortran values, `mpif.h`, and the few that the libraries' C helpers need.

use rankwire_codegen::{Abi, Spec, Value, unprefixed};

use crate::facts;
use crate::procedure::{self, Procedure, handle_types};

pub struct Constant<'a> {
    pub name: String,
    pub value: i64,
    /// For a handle, the name of its type.
    pub handle: Option<&'a str>,
    is_offset: bool,
}

/// The first argument of the core's entries, with the bit for a call from Fortran.
pub fn form(abi: Abi, large: bool) -> u32 {
    abi.form(large) | 2
}

fn number(value: &Value) -> Option<i64> {
    match *value {
        Value::Number(number) | Value::Variable(number) | Value::Object(_, number) => Some(number),
        _ => None,
    }
}

fn find(spec: &Spec, abi: Abi, name: &str) -> Option<i64> {
    number(spec.constants.iter().find(|constant| constant.name == name)?.value(abi))
}

pub fn in_c(spec: &Spec, abi: Abi, name: &str) -> i64 {
    find(spec, abi, name).unwrap_or_else(|| panic!("the table has no number for {name}"))
}

pub fn all(spec: &Spec, abi: Abi) -> Vec<Constant<'_>> {
    let integer = |name: &str, value| Constant { name: name.into(), value, handle: None, is_offset: false };
    let kinds = [("INTEGER", 4), ("ADDRESS", 8), ("OFFSET", 8), ("COUNT", 8)];
    let mut all = Vec::from(kinds.map(|(kind, bytes)| integer(&format!("MPI_{kind}_KIND"), bytes)));
    for (name, from_one) in [("STATUS_SIZE", 0), ("SOURCE", 1), ("TAG", 1), ("ERROR", 1)] {
        all.push(integer(&format!("MPI_{name}"), in_c(spec, abi, &format!("MPI_F_{name}")) + from_one));
    }
    for constant in spec.constants.iter().filter(|constant| !facts::holds("absent", &constant.name)) {
        let (name, handle) = (&constant.name, handle_types(spec).find(|handle| *handle == constant.c_type));
        let is_offset = constant.c_type == "MPI_Offset";
        let has_type = handle.is_some() || is_offset || constant.c_type == "int";
        let Some(value) = number(constant.value(abi)).filter(|_| has_type) else { continue };
        let change =
            i64::from(abi == Abi::Mpich && facts::holds("key", name)) - i64::from(facts::holds("length", name));
        all.push(Constant { name: name.clone(), value: i64::from(value as i32) + change, handle, is_offset });
    }
    all
}

impl Constant<'_> {
    fn integer_type(&self) -> &str {
        if self.is_offset { "INTEGER(KIND=8)" } else { "INTEGER(KIND=4)" }
    }

    pub fn for_f08(&self) -> String {
        let Self { name, value, .. } = self;
        match self.handle {
            Some(handle) => format!("type({handle}), parameter :: {name} = {handle}({value})\n"),
            None => format!("{}, parameter :: {name} = {value}\n", self.integer_type().to_lowercase()),
        }
    }
}

/// The declarations that `mpif.h` shares with the `mpi` module.
pub fn for_f77(spec: &Spec) -> String {
    let declare =
        |it: &Constant| format!("      {} {1}\n      PARAMETER ({1}={2})\n", it.integer_type(), it.name, it.value);
    all(spec, Abi::Mpich).iter().map(declare).collect::<String>() + &rankwire_codegen::read("fortran/constants.f")
}

pub fn mpif_h(spec: &Spec) -> String {
    let title = "! Rankwire's MPI, in fixed and free form. Generated from spec/.\n";
    let declare = |procedure: &Procedure| {
        let (result, name) = (procedure.result()?.0, procedure.name.to_uppercase());
        Some(format!("      {result} {name}, P{name}\n      EXTERNAL {name}, P{name}\n"))
    };
    [title.into(), for_f77(spec), procedure::all(spec, Abi::Mpich).iter().filter_map(declare).collect()].concat()
}

/// The macros that `spec/fortran/*.c` use, and `key`, which turns Fortran's predefined attribute keys into C's.
pub fn for_c(spec: &Spec, abi: Abi) -> String {
    let passed = "BOTTOM IN_PLACE BUFFER_AUTOMATIC STATUS_IGNORE ERRCODES_IGNORE UNWEIGHTED WEIGHTS_EMPTY UNDEFINED";
    let define = |name| Some(format!("#define C_{name} ({})\n", find(spec, abi, &format!("MPI_{name}"))?));
    let mut source: String = passed.split(' ').filter_map(define).collect();
    let constants = all(spec, abi);
    let value_of = |name| constants.iter().find(|it| unprefixed(&it.name) == name).expect("a constant").value;
    let limits = spec.constants.iter().filter(|constant| facts::holds("length", &constant.name));
    // An info value may have come through an interface with higher limits.
    let longest = limits.flat_map(|limit| limit.values.iter().filter_map(number)).max().unwrap_or_default();
    for (name, value) in [
        ("FORM", form(abi, false).into()),
        ("STATUS_SIZE", value_of("STATUS_SIZE")),
        ("FORTRAN_BYTE", value_of("BYTE")),
        ("LONGEST_STRING", longest + 1),
    ] {
        source += &format!("#define {name} {value}\n");
    }
    let keys = constants.iter().filter(|constant| facts::holds("key", &constant.name));
    let cases: String =
        keys.map(|key| format!("case {}: return {};\n", key.value, in_c(spec, abi, &key.name))).collect();
    source + &format!("static int key(int key) {{\nswitch (key) {{\n{cases}default: return key;\n}}\n}}\n\n")
}
