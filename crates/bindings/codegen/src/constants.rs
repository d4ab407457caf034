//! The constants as Rust, for `handle.rs` and `abi.rs` of the core.

use crate::model::{Abi, Constant, Spec, Value, unprefixed};

impl Spec {
    /// The predefined handles, which the core numbers as MPICH does.
    pub(crate) fn handles(&self) -> String {
        let (mut constants, mut rows) = (String::new(), String::new());
        for (kind, handle) in self.predefined() {
            let (name, short) = (&handle.name, rust_name(handle));
            let number = number(handle, Abi::Mpich).unwrap_or_else(|| panic!("{name} needs a number for MPICH"));
            constants += &format!("pub const {short}: Self = Self({number:#x});\n");
            rows += &format!("({kind}, {name:?}, Handle::{short}),\n");
        }
        format!("impl Handle {{\n{constants}}}\npub const PREDEFINED: &[(Kind, &str, Handle)] = &[\n{rows}];\n")
    }

    /// The `Abi` structure, its value for each binary interface, and each one's numbers for the predefined handles.
    pub(crate) fn abis(&self) -> String {
        let is_shared = |constant: &&Constant| Abi::ALL.iter().all(|abi| number(constant, *abi).is_some());
        let fields = || self.constants.iter().filter(is_shared).filter(|each| self.kind_of(each).is_none());
        let declare = |each: &Constant| {
            format!("pub {}: {},\n", rust_name(each), if each.c_type == "int" { "i32" } else { "i64" })
        };
        let mut code = format!(
            "/// The constants of one binary interface, named without their `MPI_` or `MPIX_`.
            pub struct Abi {{
                pub interface: Interface,
                /// Whether the caller is Fortran, where every handle is an integer.
                pub fortran: bool,
                {}
            }}\n",
            fields().map(declare).collect::<String>()
        );
        for abi in Abi::ALL {
            let name = abi.name().to_uppercase();
            let values = fields().filter_map(|each| Some(format!("{}: {},\n", rust_name(each), number(each, abi)?)));
            let numbers = self.predefined().filter_map(|(kind, each)| {
                Some(format!("({kind}, Handle::{}, {:#x}),\n", rust_name(each), number(each, abi)?))
            });
            code += &format!(
                "pub const {name}: Abi = Abi {{ interface: Interface::{abi:?}, fortran: false,\n{}}};
                pub const {name}_HANDLES: &[(Kind, Handle, u32)] = &[\n{}];\n",
                values.collect::<String>(),
                numbers.collect::<String>(),
            );
        }
        code
    }

    fn predefined(&self) -> impl Iterator<Item = (String, &Constant)> {
        self.constants.iter().filter_map(|constant| Some((self.kind_of(constant)?, constant)))
    }

    fn kind_of(&self, constant: &Constant) -> Option<String> {
        self.kind(self.handle_meaning(constant)?.0)
    }
}

fn rust_name(constant: &Constant) -> String {
    let name = unprefixed(&constant.name);
    name.strip_prefix('2').map_or(name.into(), |element| format!("TWO_{element}"))
}

fn number(constant: &Constant, abi: Abi) -> Option<i64> {
    match *constant.value(abi) {
        Value::Number(number) | Value::Variable(number) | Value::Unlisted(number) | Value::Object(_, number) => {
            Some(number)
        }
        Value::Absent | Value::Function(_) => None,
    }
}
