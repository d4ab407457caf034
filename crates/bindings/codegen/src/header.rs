//! The C headers.

use crate::model::{Abi, Constant, Direction, Parameter, Spec, Symbol, Value, unprefixed};
use crate::parse::read;

impl Spec {
    /// Each header's file name and text.
    pub fn headers(&self) -> [(&'static str, String); 3] {
        let mpich = format!("#ifdef MPI_ABI\n#include \"mpi_abi.h\"\n#else\n{}#endif\n", self.header(Abi::Mpich));
        let title = |interface| format!("/* Rankwire's MPI, with {interface}. Generated from spec/. */\n");
        [
            ("mpi.h", title("the MPICH binary interface unless MPI_ABI is defined") + &mpich),
            ("mpi_abi.h", title("the standard's binary interface") + &self.header(Abi::Standard)),
            ("mpi-ext.h", read("headers/mpi-ext.h")),
        ]
    }

    pub(crate) fn header(&self, abi: Abi) -> String {
        let guard = if abi == Abi::Mpich { "MPI_INCLUDED" } else { "MPI_H_ABI" };
        let version = env!("CARGO_PKG_VERSION");
        let handles = self.meanings.values().filter_map(|meaning| {
            let (mpich, name) = (meaning.mpich_handle.as_ref()?, &meaning.c_type);
            let standard = format!("struct MPI_ABI_{} *", unprefixed(name));
            Some(format!("typedef {};\n", declare(if abi == Abi::Mpich { mpich } else { &standard }, name)))
        });
        let callbacks = self.callbacks.iter().flat_map(|callback| callback.symbols(abi));
        let callbacks = callbacks.map(|symbol| format!("typedef {};\n", self.prototype(&symbol, "")));
        let functions = |prefix| self.symbols(abi).map(|symbol| self.prototype(&symbol, prefix) + ";\n").collect();
        [
            format!("#ifndef {guard}\n#define {guard}\n\n#include <stdint.h>\n"),
            format!("#define RANKWIRE 1\n#define RANKWIRE_VERSION \"{version}\"\n"),
            "#ifdef __cplusplus\nextern \"C\" {\n#endif\n".into(),
            handles.collect(),
            read(format!("headers/{}.h", abi.name())),
            read("headers/both.h"),
            callbacks.collect(),
            self.constants.iter().filter_map(|constant| define(constant, abi)).collect(),
            functions(""),
            functions("P"),
            "#ifdef __cplusplus\n}\n#endif\n#endif\n".into(),
        ]
        .join("\n")
    }

    /// The C declaration, with `prefix` before its name.
    pub fn prototype(&self, symbol: &Symbol, prefix: &str) -> String {
        let function = symbol.function;
        let mut list: Vec<_> = function.parameters.iter().map(|each| self.declaration(each, symbol.large)).collect();
        if function.has("variadic") {
            list.push("...".into());
        } else if list.is_empty() {
            list.push("void".into());
        }
        let result = &self.meaning(function.flag("returns").unwrap_or("int")).c_type;
        format!("{result} {prefix}{}({})", symbol.name, list.join(", "))
    }

    fn declaration(&self, parameter: &Parameter, large: bool) -> String {
        let c_type = self.meaning(&parameter.meaning).c_type(large);
        let (c_type, extent) = c_type.split_at(c_type.find('[').unwrap_or(c_type.len()));
        let name = &parameter.name;
        let declarator = match (parameter.array, parameter.direction) {
            // GCC warns when a small number, as MPI_STATUSES_IGNORE and MPI_UNWEIGHTED are, is passed as an array.
            (true, _) if parameter.meaning == "status" || name.ends_with("weights") => format!("*{name}"),
            (true, _) => format!("{name}[]{extent}"),
            (false, Some(_)) => format!("*{name}"),
            (false, None) => name.clone(),
        };
        let constant = parameter.by_pointer() && matches!(parameter.direction, None | Some(Direction::In));
        format!("{}{}", if constant { "const " } else { "" }, declare(c_type, &declarator))
    }
}

fn declare(c_type: &str, declarator: &str) -> String {
    format!("{c_type}{}{declarator}", if c_type.ends_with('*') { "" } else { " " })
}

fn define(constant: &Constant, abi: Abi) -> Option<String> {
    let Constant { name, c_type, .. } = constant;
    let value = match *constant.value(abi) {
        Value::Absent | Value::Unlisted(_) => return None,
        Value::Object(ref object, _) => {
            return Some(format!("extern char {object}[];\n#define {name} (({c_type}){object})\n"));
        }
        Value::Variable(_) => return Some(format!("extern {} {name};\n", declare(c_type, "const"))),
        Value::Function(ref function) => format!("(({c_type}){function})"),
        Value::Number(number @ 0..) if c_type == "int" => number.to_string(),
        Value::Number(number) if c_type == "int" => format!("({number})"),
        Value::Number(number @ 10..) => format!("(({c_type}){number:#x})"),
        Value::Number(number) => format!("(({c_type}){number})"),
    };
    Some(format!("#define {name} {value}\n"))
}
