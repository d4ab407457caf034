//! A C function as Fortran sees it.

use rankwire_codegen::{Abi, Direction, Function, Parameter, Spec, Symbol};

use crate::facts;

pub struct Procedure<'a> {
    /// The name in C, with `_c` for a large form.
    pub name: String,
    pub function: &'a Function,
    pub large: bool,
    /// One for each parameter in C.
    pub arguments: Vec<Argument<'a>>,
}

pub struct Argument<'a> {
    pub parameter: &'a Parameter,
    pub kind: Type<'a>,
    facts: Vec<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Type<'a> {
    /// Fortran has no such argument.
    Omitted,
    Integer,
    /// An integer of 64 bits, with the constant that names its kind.
    Long(&'static str),
    Logical,
    /// With the name of its type.
    Handle(&'a str),
    Status,
    F08Status,
    /// A triplet of ranks.
    Range,
    Buffer,
    /// An address that the call returns.
    Pointer,
    String,
    /// A spawn's commands, one command's arguments, and the arguments of each command.
    Commands,
    Arguments,
    ArgumentLists,
    /// With the name of its interface.
    Callback(&'a str),
}

/// The procedures of one family's library. `mpif.h` and the modules declare MPICH's.
pub fn all(spec: &Spec, abi: Abi) -> Vec<Procedure<'_>> {
    // Open MPI's has no large forms, and none of MPICH's extensions.
    let in_family = |symbol: &Symbol| abi == Abi::Mpich || symbol.name.starts_with("MPI_") && !symbol.large;
    let symbols = spec.symbols(Abi::Mpich).filter(in_family).filter(|symbol| !facts::holds("absent", &symbol.name));
    symbols.filter_map(|symbol| Procedure::of(spec, symbol)).collect()
}

impl<'a> Procedure<'a> {
    /// `None` if a parameter has a type that only C has.
    pub fn of(spec: &'a Spec, Symbol { name, function, large }: Symbol<'a>) -> Option<Self> {
        let argument = |parameter: &'a Parameter| {
            let facts = facts::of_parameter(&function.name, &parameter.name);
            Some(Argument { parameter, kind: type_of(spec, parameter, &facts, large)?, facts })
        };
        Some(Self {
            name,
            function,
            large,
            arguments: function.parameters.iter().map(argument).collect::<Option<_>>()?,
        })
    }

    /// Whether `mpif.h` and the `mpi` module have it.
    pub fn is_in_f77(&self) -> bool {
        !self.name.ends_with("_c")
    }

    pub fn is_in_f08(&self) -> bool {
        !facts::holds("deprecated", &self.name)
    }

    /// The Fortran and C types of a function's result. As in MPICH, a plain `int` comes back in `ierror`.
    pub fn result(&self) -> Option<(&'static str, &'static str)> {
        match self.function.flag("returns")? {
            "double" => Some(("REAL(KIND=8)", "double")),
            "aint" => Some(("INTEGER(KIND=8)", "long")),
            _ => None,
        }
    }

    pub fn has_ierror(&self) -> bool {
        self.function.flag("returns").is_none_or(|meaning| meaning == "int") && !facts::holds("no-ierror", &self.name)
    }

    pub fn has(&self, kind: Type) -> bool {
        self.arguments.iter().any(|argument| argument.kind == kind)
    }

    /// The index of the first parameter with this name or meaning.
    pub fn find(&self, word: &str) -> Option<usize> {
        self.function.parameters.iter().position(|parameter| parameter.name == word || parameter.meaning == word)
    }

    /// Whether it allocates memory, whose address the `mpi` module can also return as a `C_PTR`.
    pub fn has_cptr_form(&self) -> bool {
        self.arguments.iter().any(|argument| argument.kind == Type::Pointer && !argument.is("detached"))
    }
}

impl Argument<'_> {
    pub fn is(&self, fact: &str) -> bool {
        self.facts.contains(&fact)
    }

    pub fn keyword(&self) -> &str {
        self.facts.iter().find_map(|fact| fact.strip_prefix("name=")).unwrap_or(&self.parameter.name)
    }

    pub fn is_written(&self) -> bool {
        matches!(self.parameter.direction, Some(Direction::Out | Direction::InOut)) && !self.is("input")
    }

    pub fn has_hidden_length(&self) -> bool {
        matches!(self.kind, Type::String | Type::Commands | Type::Arguments | Type::ArgumentLists)
    }
}

fn type_of<'a>(spec: &'a Spec, parameter: &Parameter, facts: &[&str], large: bool) -> Option<Type<'a>> {
    let meaning = spec.meaning(&parameter.meaning);
    Some(match (parameter.meaning.as_str(), meaning.c_type(large)) {
        _ if facts.contains(&"omitted") => Type::Omitted,
        _ if facts.contains(&"integer") => Type::Integer,
        _ if facts.contains(&"attribute") => Type::Long("MPI_ADDRESS_KIND"),
        _ if facts.contains(&"buffer") => Type::Buffer,
        (_, name) if meaning.mpich_handle.is_some() => Type::Handle(name),
        _ if facts.contains(&"logical") => Type::Logical,
        ("logical", _) => Type::Logical,
        ("status", _) => Type::Status,
        ("f08_status", _) => Type::F08Status,
        ("range", _) => Type::Range,
        ("buffer", _) => Type::Buffer,
        ("address", _) => Type::Pointer,
        ("string", _) => Type::String,
        ("argument", _) if parameter.name == "argv" => Type::Arguments,
        ("argument", _) => Type::Commands,
        ("arguments", _) => Type::ArgumentLists,
        (_, "int" | "MPI_Fint") => Type::Integer,
        (_, "MPI_Aint" | "void *") => Type::Long("MPI_ADDRESS_KIND"),
        (_, "MPI_Count") => Type::Long("MPI_COUNT_KIND"),
        (_, "MPI_Offset") => Type::Long("MPI_OFFSET_KIND"),
        (_, name) => Type::Callback(name.strip_suffix(" *").filter(|name| name.contains("_function"))?),
    })
}

/// The names of the handles' types.
pub fn handle_types(spec: &Spec) -> impl Iterator<Item = &str> {
    spec.meanings.values().filter(|meaning| meaning.mpich_handle.is_some()).map(|meaning| meaning.c_type.as_str())
}
