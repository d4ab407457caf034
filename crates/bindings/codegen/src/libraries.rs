//! The libraries that programs link, as C source. Each function only calls its entry in the core library, so a process
//! has one MPI however many of them it loads. `MPI_X` is an alias of `PMPI_X` and the core calls neither, so a
//! profiler that replaces one sees only the program's calls.
//!
//! They are C because Cargo cannot link one shared library of a build against another.

use crate::model::{Abi, Form, Spec, Symbol, Value, unprefixed};
use crate::parse::read;

pub struct Library {
    pub soname: &'static str,
    pub abi: Abi,
    pub source: String,
    /// The earlier libraries that it calls, besides the core.
    pub needs: &'static [&'static str],
}

impl Spec {
    pub fn libraries(&self) -> Vec<Library> {
        let c_library =
            |soname, abi, extra: &str| Library { soname, abi, source: self.c_library(abi) + extra, needs: &[] };
        let cxx_library = |soname, abi, needs| Library { soname, abi, source: self.cxx_library(abi), needs };
        vec![
            c_library("libmpi.so.12", Abi::Mpich, &read("libraries/mpich.c")),
            c_library("libmpi_abi.so.1", Abi::Standard, ""),
            c_library("libmpi.so.40", Abi::OpenMpi, &(self.open_mpi_symbols() + &read("libraries/open_mpi.c"))),
            cxx_library("libmpicxx.so.12", Abi::Mpich, &["libmpi.so.12"]),
            cxx_library("libmpi_cxx.so.40", Abi::OpenMpi, &["libmpi.so.40"]),
        ]
    }

    fn c_library(&self, abi: Abi) -> String {
        // The variables are writable because MPICH's own Fortran library stores to some of them.
        let variables = self.constants.iter().filter_map(|constant| match constant.value(abi) {
            Value::Variable(value) => Some(format!("long {} = {value};\n", constant.name)),
            _ => None,
        });
        let functions = self.symbols(abi).map(|symbol| self.forwarder(abi, &symbol));
        [read("libraries/common.c")].into_iter().chain(variables).chain(functions).collect()
    }

    /// The predefined objects, their addresses in the order of the core's `OPEN_MPI_HANDLES`, and the names that Open
    /// MPI 4 has for the persistent collectives.
    fn open_mpi_symbols(&self) -> String {
        let (mut code, mut addresses) = (String::new(), String::new());
        for constant in &self.constants {
            let Value::Object(name, _) = constant.value(Abi::OpenMpi) else { continue };
            let size = self.handle_meaning(constant).and_then(|(_, meaning)| meaning.object_size);
            code += &format!("_Alignas(16) char {name}[{}];\n", size.unwrap_or_else(|| panic!("{name} has no size")));
            addresses += &format!("{name},\n");
        }
        for function in self.functions.iter().filter(|function| function.form == Some(Form::Persistent)) {
            if function.parameters.iter().any(|parameter| parameter.meaning == "info") {
                let name = unprefixed(&function.name);
                code += &format!("ALIAS(MPIX_{name}, PMPI_{name});\nALIAS(PMPIX_{name}, PMPI_{name});\n");
            }
        }
        format!("{code}static void *const objects[] = {{\n{addresses}}};\n")
    }

    fn forwarder(&self, abi: Abi, &Symbol { ref name, function, large }: &Symbol) -> String {
        let c_type = |is_narrow| if is_narrow { "int" } else { "long" };
        let parameters =
            function.list(|raw, each| format!("{} {raw}", c_type(self.is_passed_narrow(each, abi, large))));
        let (result, core_result) = match function.flag("returns") {
            None => ("int", "int"),
            Some("double") => ("double", "double"),
            Some(meaning) => (c_type(self.is_narrow(meaning, abi, large)), "long"),
        };
        let arguments = function.list(|raw, _| raw);
        let (declaration, call) = if function.has("hot") && !large {
            let entry = format!("rankwire_{}_{name}", abi.name());
            (format!("HOT int {entry}({parameters})"), format!("{entry}({arguments})"))
        } else {
            let (entry, form) = (format!("rankwire_{}", function.name), abi.form(large));
            let (wide, comma) = (function.list(|_, _| "long".into()), if arguments.is_empty() { "" } else { ", " });
            (format!("{core_result} {entry}(unsigned{comma}{wide})"), format!("{entry}({form}{comma}{arguments})"))
        };
        let parameters = if parameters.is_empty() { "void" } else { &parameters };
        format!("{declaration};\n{result} P{name}({parameters}) {{ return {call}; }}\nALIAS({name}, P{name});\n")
    }
}
