//! The table in memory.

use std::collections::BTreeMap;

/// A binary interface. Its number is its column among the constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    Standard,
    OpenMpi,
}

impl Abi {
    pub const ALL: [Self; 3] = [Self::Mpich, Self::Standard, Self::OpenMpi];

    /// Its name in symbols and file names.
    pub fn name(self) -> &'static str {
        ["mpich", "standard", "open_mpi"][self as usize]
    }

    /// An entry's first argument for a call from C, which the core's `Form::of` reads.
    pub fn form(self, large: bool) -> u32 {
        (self as u32) << 2 | u32::from(large)
    }
}

#[derive(Default)]
pub struct Spec {
    pub meanings: BTreeMap<String, Meaning>,
    pub callbacks: Vec<Function>,
    /// Each is a struct's name, with its fields as parameters.
    pub groups: Vec<Function>,
    /// With the nonblocking and persistent forms derived, but not the large ones.
    pub functions: Vec<Function>,
    pub constants: Vec<Constant>,
}

pub struct Meaning {
    pub c_type: String,
    pub large_c_type: Option<String>,
    /// For a handle, the type that the MPICH ABI gives it.
    pub mpich_handle: Option<String>,
    /// For a handle, the size of a predefined object of Open MPI's.
    pub object_size: Option<usize>,
    pub error_class: String,
}

#[derive(Clone)]
pub struct Function {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub flags: BTreeMap<String, String>,
    /// Set where one Rust function serves several forms.
    pub form: Option<Form>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
    Enqueued,
}

#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    pub meaning: String,
    pub direction: Option<Direction>,
    pub array: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
    InOut,
}

pub struct Constant {
    pub name: String,
    pub c_type: String,
    pub values: [Value; Abi::ALL.len()],
}

#[derive(Clone, PartialEq, Eq)]
pub enum Value {
    Absent,
    Number(i64),
    /// An exported variable that holds the number.
    Variable(i64),
    /// The address of an exported function.
    Function(String),
    /// The address of an exported object, and the handle in Fortran.
    Object(String, i64),
    /// The core uses this number, but the interface's header has no such name.
    Unlisted(i64),
}

/// One C function of one binary interface.
pub struct Symbol<'a> {
    pub name: String,
    pub function: &'a Function,
    pub large: bool,
}

impl Spec {
    /// Every function of the interface, without its `PMPI_` twin.
    pub fn symbols(&self, abi: Abi) -> impl Iterator<Item = Symbol<'_>> {
        self.functions
            .iter()
            .filter(|function| !function.has("private"))
            .flat_map(move |function| function.symbols(abi))
    }

    pub fn meaning(&self, name: &str) -> &Meaning {
        self.meanings.get(name).unwrap_or_else(|| panic!("the table uses the meaning `{name}` but never declares it"))
    }

    /// The meaning of a predefined handle, with its name.
    pub fn handle_meaning(&self, constant: &Constant) -> Option<(&String, &Meaning)> {
        self.meanings.iter().find(|(_, meaning)| meaning.c_type == constant.c_type && meaning.mpich_handle.is_some())
    }

    /// The core's `Kind`, if this is the meaning of a handle.
    pub fn kind(&self, meaning: &str) -> Option<String> {
        self.meaning(meaning).mpich_handle.as_ref().map(|_| format!("Kind::{}", camel_case(meaning)))
    }

    /// Whether a C value of this meaning has 32 bits. All the others have 64.
    pub fn is_narrow(&self, meaning: &str, abi: Abi, large: bool) -> bool {
        let meaning = self.meaning(meaning);
        match &meaning.mpich_handle {
            Some(mpich) => abi == Abi::Mpich && mpich == "int",
            None => {
                ["int", "int[3]", "MPI_Fint", "MPI_T_cb_safety", "MPI_T_source_order"].contains(&meaning.c_type(large))
            }
        }
    }

    /// Whether the argument itself has 32 bits.
    pub fn is_passed_narrow(&self, parameter: &Parameter, abi: Abi, large: bool) -> bool {
        !parameter.by_pointer() && self.is_narrow(&parameter.meaning, abi, large)
    }
}

impl Meaning {
    pub fn c_type(&self, large: bool) -> &str {
        self.large_c_type.as_ref().filter(|_| large).unwrap_or(&self.c_type)
    }
}

impl Function {
    pub fn has(&self, flag: &str) -> bool {
        self.flags.contains_key(flag)
    }

    pub fn flag(&self, flag: &str) -> Option<&str> {
        self.flags.get(flag).map(String::as_str)
    }

    /// `a0`, `a1` and so on, each as `spell` writes it, with commas between.
    pub fn list(&self, spell: impl Fn(String, &Parameter) -> String) -> String {
        let each = self.parameters.iter().enumerate().map(|(index, each)| spell(format!("a{index}"), each));
        each.collect::<Vec<_>>().join(", ")
    }

    pub fn symbols(&self, abi: Abi) -> Vec<Symbol<'_>> {
        let plain = Symbol { name: self.name.clone(), function: self, large: false };
        let large = self.has("large").then(|| Symbol { name: format!("{}_c", self.name), function: self, large: true });
        let is_absent = self.flag("only").is_some_and(|those| !those.contains(abi.name()));
        if is_absent { Vec::new() } else { [plain].into_iter().chain(large).collect() }
    }
}

impl Parameter {
    pub fn by_pointer(&self) -> bool {
        self.array || self.direction.is_some()
    }
}

impl Constant {
    pub fn value(&self, abi: Abi) -> &Value {
        &self.values[abi as usize]
    }
}

/// `MPI_Comm_rank` and `MPIX_Stream_free` without their prefixes.
pub fn unprefixed(name: &str) -> &str {
    name.split_once('_').map_or(name, |(_, rest)| rest)
}

/// `RMA_SYNC` as `RmaSync`.
pub fn camel_case(name: &str) -> String {
    name.split('_').map(|word| word[..1].to_uppercase() + &word[1..].to_lowercase()).collect()
}
