//! The source of the `mpi` and `mpi_f08` modules. They hold interfaces, types and constants, and no code but `==`.
//! Every kind is spelt out, so that a compiler's option for other default kinds gives errors and not wrong calls.

use std::collections::BTreeSet;

use rankwire_codegen::{Abi, Direction, Spec, read};

use crate::procedure::{self, Argument, Procedure, Type, handle_types};
use crate::{constants, symbols};

/// How `mpi_f08` passes a choice buffer.
#[derive(Clone, Copy, PartialEq)]
pub enum Buffers {
    /// For the compilers whose descriptors `spec/fortran/sections.c` reads.
    Descriptors,
    Addresses,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Mpi,
    /// The same, for the form that returns a `C_PTR`.
    MpiCptr,
    F08(Buffers),
    /// The abstract interface of one of `mpi_f08`'s callbacks.
    Callback,
}

pub fn source(spec: &Spec, buffers: Buffers) -> String {
    let procedures = procedure::all(spec, Abi::Mpich);
    let with_twins = |interface: &dyn Fn(&str) -> String| interface("") + &interface("P");
    let each = |template: &str| handle_types(spec).map(|name| template.replace('@', name)).collect::<String>();
    let has_sections = if buffers == Buffers::Descriptors { ".true." } else { ".false." };
    let (sync_name, any_buffer) = match buffers {
        Buffers::Descriptors => ("MPI_F_sync_reg_f08ts", "type(*), dimension(..), asynchronous :: buf\n".into()),
        Buffers::Addresses => ("MPI_F_sync_reg_f08", unchecked("buf")),
    };
    let parts = [
        ("HANDLE_TYPES", each(HANDLE_TYPE)),
        ("COMPARISONS", each(COMPARISONS)),
        ("SIZEOF", sizeof(buffers)),
        ("F77_CONSTANTS", constants::for_f77(spec)),
        ("F77_INTERFACES", with_twins(&|prefix| mpi_interfaces(&procedures, prefix))),
        ("F77_BUFFER", unchecked("buf")),
        ("F08_CONSTANTS", constants::all(spec, Abi::Mpich).iter().map(|constant| constant.for_f08()).collect()),
        ("F08_CALLBACKS", callbacks(spec)),
        ("F08_INTERFACES", with_twins(&|prefix| f08_interfaces(&procedures, prefix, buffers))),
        ("F08_BUFFER", any_buffer),
        ("F08_SYNC", sync_name.into()),
        ("HAS_SECTIONS", has_sections.into()),
    ];
    parts
        .iter()
        .fold(read("fortran/modules.f90"), |text, (name, part)| text.replace(&format!("@{name}@"), part.trim_end()))
}

const HANDLE_TYPE: &str = "\
type, bind(c) :: @
  integer(4) :: MPI_VAL
end type
interface operator(==)
  module procedure @_eq
end interface
interface operator(/=)
  module procedure @_neq
end interface
private :: @_eq, @_neq
";

const COMPARISONS: &str = "\
elemental logical(4) function @_eq(left, right)
  type(@), intent(in) :: left, right
  @_eq = left%MPI_VAL == right%MPI_VAL
end function
elemental logical(4) function @_neq(left, right)
  type(@), intent(in) :: left, right
  @_neq = left%MPI_VAL /= right%MPI_VAL
end function
";

fn mpi_interfaces(procedures: &[Procedure], prefix: &str) -> String {
    let declare = |procedure: &Procedure| {
        let name = format!("{prefix}{}", procedure.name);
        let plain = interface(procedure, &name, Style::Mpi);
        if !procedure.has_cptr_form() {
            return format!("interface\n{plain}end interface\n");
        }
        let with_c_ptr = interface(procedure, &format!("{name}_cptr"), Style::MpiCptr);
        format!("interface {name}\n{plain}{with_c_ptr}end interface\n")
    };
    procedures.iter().filter(|procedure| procedure.is_in_f77()).map(declare).collect()
}

fn f08_interfaces(procedures: &[Procedure], prefix: &str, buffers: Buffers) -> String {
    let mut source = String::new();
    for procedure in procedures.iter().filter(|procedure| procedure.is_in_f08()) {
        let small = procedures.iter().find(|small| procedure.name.strip_suffix("_c") == Some(&small.name));
        let generic = match small {
            // Callbacks alone do not tell two specific procedures apart.
            Some(_) if procedure.arguments.iter().any(|it| matches!(it.kind, Type::Callback(_))) => &procedure.name,
            // Addresses and counts have the same kind, so the small form serves.
            Some(small) if integer_sizes(small).eq(integer_sizes(procedure)) => continue,
            Some(small) => &small.name,
            None => &procedure.name,
        };
        let suffix = if buffers == Buffers::Descriptors && procedure.has(Type::Buffer) { "f08ts" } else { "f08" };
        let specific = interface(procedure, &format!("{prefix}{}_{suffix}", procedure.name), Style::F08(buffers));
        source += &format!("interface {prefix}{generic}\n{specific}end interface\n");
    }
    source
}

fn integer_sizes<'a>(procedure: &'a Procedure) -> impl Iterator<Item = bool> + 'a {
    procedure.arguments.iter().map(|argument| matches!(argument.kind, Type::Long(_)))
}

/// The abstract interfaces that `mpi_f08` uses, and the predefined callbacks.
fn callbacks(spec: &Spec) -> String {
    let used = spec.callbacks.iter().flat_map(|callback| callback.symbols(Abi::Mpich));
    let used = used.filter_map(|symbol| Procedure::of(spec, symbol)).filter(Procedure::is_in_f08);
    let mut source = String::from("abstract interface\n");
    source.extend(used.map(|callback| interface(&callback, &callback.name, Style::Callback)));
    source += "end interface\n";
    for (name, _) in symbols::CALLBACKS {
        let constant = spec.constants.iter().find(|constant| constant.name == name).expect("C has it too");
        let interface = constant.c_type.trim_end_matches(" *");
        if source.contains(&format!("subroutine {interface}(")) {
            source += &format!("procedure({interface}) :: {name}\n");
        }
    }
    source
}

fn sizeof(buffers: Buffers) -> String {
    let specific = |name: &str, x: &str| {
        let results = "integer(4), intent(out) :: size\ninteger(4), optional, intent(out) :: ierror";
        format!("subroutine {name}(x, size, ierror)\n{x}\n{results}\nend subroutine\n")
    };
    if buffers == Buffers::Descriptors {
        return specific("MPI_Sizeof_f08ts", "type(*), dimension(..) :: x");
    }
    let mut source = String::new();
    for (name, kind, bytes) in
        [("int", "integer", &[1, 2, 4, 8][..]), ("real", "real", &[4, 8]), ("complex", "complex", &[4, 8])]
    {
        for bytes in bytes {
            let name = format!("MPI_Sizeof_{name}{}", 8 * bytes);
            source += &specific(&format!("{name}_scalar"), &format!("{kind}({bytes}) :: x"));
            for rank in 1..=7 {
                source += &specific(
                    &format!("{name}_r{rank}"),
                    &format!("{kind}({bytes}) :: x({}*)", "1, ".repeat(rank - 1)),
                );
            }
        }
    }
    source
}

/// A dummy argument that takes the address of anything. Each directive is a comment to the other compilers.
fn unchecked(name: &str) -> String {
    format!(
        "!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n!DEC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n!DIR$ IGNORE_TKR {name}\n\
         integer(4) :: {name}(*)\n"
    )
}

fn interface(procedure: &Procedure, name: &str, style: Style) -> String {
    let arguments = || procedure.arguments.iter().filter(|argument| argument.kind != Type::Omitted);
    let mut names: Vec<_> = arguments().map(Argument::keyword).collect();
    let mut body: String = arguments().map(|argument| declaration(procedure, argument, style)).collect();
    if procedure.has_ierror() {
        names.push("ierror");
        let is_optional = matches!(style, Style::F08(_));
        body += if is_optional { "integer(4), optional, intent(out) :: ierror\n" } else { "integer(4) :: ierror\n" };
    }
    let words = body.split(|c: char| !c.is_alphanumeric() && c != '_');
    let imports: BTreeSet<_> = words.filter(|word| word.starts_with("MPI")).collect();
    let mut start = String::new();
    if body.contains("type(c_ptr)") {
        start += "use, intrinsic :: iso_c_binding, only: c_ptr\n";
    }
    if !imports.is_empty() {
        start += &format!("import :: {}\n", Vec::from_iter(imports).join(", "));
    }
    // A line holds at most 132 characters.
    let names = names.chunks(4).map(|line| line.join(", ")).collect::<Vec<_>>().join(", &\n  ");
    match procedure.result() {
        Some((result, _)) => format!("{result} function {name}({names})\n{start}{body}end function\n"),
        None => format!("subroutine {name}({names})\n{start}{body}end subroutine\n"),
    }
}

fn declaration(procedure: &Procedure, argument: &Argument, style: Style) -> String {
    let (name, has_types) = (argument.keyword(), !matches!(style, Style::Mpi | Style::MpiCptr));
    let mut shape = Vec::from_iter(argument.parameter.array.then_some("*"));
    let kind = match argument.kind {
        Type::Buffer if style == Style::Callback => return format!("type(c_ptr), value :: {name}\n"),
        Type::Buffer if style == Style::F08(Buffers::Descriptors) => {
            let intent = if argument.is_written() { "" } else { ", intent(in)" };
            let outlives_call = if is_asynchronous(procedure) { ", asynchronous" } else { "" };
            return format!("type(*), dimension(..){intent}{outlives_call} :: {name}\n");
        }
        Type::Buffer => return unchecked(name),
        Type::Pointer if argument.is("detached") && !has_types => return unchecked(name),
        Type::Callback(interface) if has_types => return format!("procedure({interface}) :: {name}\n"),
        Type::Callback(_) => return format!("external :: {name}\n"),

        Type::Pointer if style == Style::Mpi => "integer(MPI_ADDRESS_KIND)".into(),
        Type::Pointer => "type(c_ptr)".into(),
        Type::Handle(handle) if has_types => format!("type({handle})"),
        Type::Status if !has_types => {
            shape.insert(0, "MPI_STATUS_SIZE");
            "integer(4)".into()
        }
        Type::Status | Type::F08Status => "type(MPI_Status)".into(),
        Type::Range => {
            shape.insert(0, "3");
            "integer(4)".into()
        }
        Type::ArgumentLists => {
            shape.insert(0, "count");
            "character(len=*)".into()
        }
        Type::String | Type::Commands | Type::Arguments => "character(len=*)".into(),
        Type::Long(kind) => format!("integer({kind})"),
        Type::Logical => "logical(4)".into(),
        Type::Integer | Type::Handle(_) | Type::Omitted => "integer(4)".into(),
    };
    let shape = if shape.is_empty() { String::new() } else { format!("({})", shape.join(", ")) };
    format!("{kind}{} :: {name}{shape}\n", intent(argument, style))
}

fn intent(argument: &Argument, style: Style) -> &'static str {
    let may_be_constant = argument.kind == Type::Status || argument.is("weights") || argument.is("errcodes");
    match style {
        Style::Callback => "",
        _ if !argument.is_written() => ", intent(in)",
        // Older programs pass one variable as both the old and the new handle, which `intent(out)` would let a
        // compiler clear before the call.
        Style::Mpi | Style::MpiCptr => "",
        _ if may_be_constant || argument.parameter.array => "",
        _ if argument.parameter.direction == Some(Direction::Out) => ", intent(out)",
        _ => ", intent(inout)",
    }
}

/// Whether its buffers stay in use after it returns, or were in use before.
fn is_asynchronous(procedure: &Procedure) -> bool {
    let words = ["_begin", "_end", "_enqueue", "attach", "Get_address", "Free_mem"];
    ["request", "win"].iter().any(|meaning| procedure.find(meaning).is_some())
        || words.iter().any(|word| procedure.name.contains(word))
}
