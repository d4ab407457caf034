//! The constants as Rust: the `Abi` structure of `crates/capi`, and its value for each binary interface.

use crate::{Abi, Constant, Spec, Value, camel_case, unprefixed};

const BOTH: [Abi; 2] = [Abi::Mpich, Abi::Standard];

impl Spec {
    pub(crate) fn rust_constants(&self) -> String {
        let shared = |constant: &&Constant| BOTH.iter().all(|abi| number(constant, *abi).is_some());
        let is_identifier = |constant: &&Constant| unprefixed(&constant.name).starts_with(char::is_alphabetic);
        let fields: Vec<_> = self.constants.iter().filter(shared).filter(is_identifier).collect();
        let declarations: String =
            fields.iter().map(|each| format!("pub {}: {},\n", unprefixed(&each.name), self.rust_type(each))).collect();
        let mut code = format!(
            "/// The constants of one binary interface, named without their `MPI_` or `MPIX_`.
            pub struct Abi {{
                pub standard: bool,
                /// Every predefined handle, with its C name.
                pub predefined: &'static [(Kind, &'static str, Handle)],
                {declarations}
            }}\n"
        );
        for abi in BOTH {
            let values: String = fields
                .iter()
                .map(|each| format!("{}: {},\n", unprefixed(&each.name), self.literal(each, abi)))
                .collect();
            let predefined = self.constants.iter().filter(|each| number(each, abi).is_some()).filter_map(|each| {
                Some(format!("(Kind::{}, {:?}, {}),\n", self.kind(each)?, each.name, self.literal(each, abi)))
            });
            code += &format!(
                "pub const {}: Abi = Abi {{ standard: {}, predefined: &[{}], {values} }};\n",
                format!("{abi:?}").to_uppercase(),
                abi == Abi::Standard,
                predefined.collect::<String>(),
            );
        }
        code
    }

    fn kind(&self, constant: &Constant) -> Option<String> {
        let mut handles = self.meanings.iter().filter(|(_, meaning)| meaning.mpich_handle.is_some());
        handles.find(|(_, meaning)| meaning.c_type == constant.c_type).map(|(name, _)| camel_case(name))
    }

    fn rust_type(&self, constant: &Constant) -> &'static str {
        match self.kind(constant) {
            Some(_) => "Handle",
            None if constant.c_type == "int" => "i32",
            None => "i64",
        }
    }

    fn literal(&self, constant: &Constant, abi: Abi) -> String {
        let value = number(constant, abi).unwrap_or_default();
        if self.kind(constant).is_some() { format!("Handle({value:#x})") } else { value.to_string() }
    }
}

fn number(constant: &Constant, abi: Abi) -> Option<i64> {
    match *constant.value(abi) {
        Value::Number(number) | Value::Variable(number) => Some(number),
        Value::Absent | Value::Function(_) => None,
    }
}
