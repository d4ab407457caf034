//! The exported symbols of one library. Each widens its arguments and calls its entry. `MPI_X` and `PMPI_X` are
//! separate functions and the library calls neither, so a profiler that replaces one sees only the program's calls.

use crate::{Abi, Spec, Symbol, Value};

impl Spec {
    pub(crate) fn exports(&self, abi: Abi) -> String {
        let functions = self.symbols(abi).flat_map(|symbol| ["", "P"].map(|prefix| self.export(abi, &symbol, prefix)));
        let variables = self.constants.iter().filter_map(|constant| match constant.value(abi) {
            Value::Variable(value) => Some(format!("#[unsafe(no_mangle)] static {}: i64 = {value};\n", constant.name)),
            _ => None,
        });
        let items: String = functions.chain(variables).collect();
        format!("#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]\nmod exports {{\nuse super::*;\n{items}}}\n")
    }

    fn export(&self, abi: Abi, symbol: &Symbol, prefix: &str) -> String {
        let Symbol { name, function, large } = symbol;
        let rust_type = |meaning| match meaning {
            "double" => "f64",
            _ if self.is_narrow(meaning, abi, *large) => "i32",
            _ => "i64",
        };
        let (mut parameters, mut arguments) = (String::new(), String::new());
        for (index, parameter) in function.parameters.iter().enumerate() {
            let passed = if parameter.by_pointer() { "i64" } else { rust_type(&parameter.meaning) };
            parameters += &format!("a{index}: {passed}, ");
            arguments += &format!(", a{index} as i64");
        }
        let result = rust_type(function.flag("returns").unwrap_or("int"));
        let form = format!("Form {{ abi: &ABI, large: {large} }}");
        let call = format!("entries::{}({form}{arguments}) as {result}", function.name);
        format!(
            "#[unsafe(no_mangle)]\nunsafe extern \"C\" fn {prefix}{name}({parameters}) -> {result} {{ unsafe {{ {call} }} }}\n"
        )
    }
}
