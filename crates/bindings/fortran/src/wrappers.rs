//! The C function behind each procedure. One serves all three bindings, since a handle of `mpi_f08` is a structure of
//! one integer. A second takes `mpi_f08`'s array descriptors, and calls the first.

use rankwire_codegen::Abi;

use crate::procedure::{Argument, Procedure, Type};
use crate::{constants, symbols};

/// How an argument is passed on: an expression, between statements.
#[derive(Default)]
struct Conversion {
    before: String,
    value: String,
    after: String,
}

impl From<String> for Conversion {
    fn from(value: String) -> Self {
        Self { value, ..Self::default() }
    }
}

pub fn source(procedure: &Procedure, abi: Abi) -> String {
    let (plain, mut f08) = (format!("plain_{}", procedure.name), format!("plain_{}", procedure.name));
    let mut source = wrapper(procedure, abi, &plain, false);
    if procedure.is_in_f77() {
        source += &symbols::aliases(&plain, symbols::f77_names(procedure));
    }
    if procedure.arguments.iter().any(|argument| argument.is("detached")) {
        f08 = format!("f08_{}", procedure.name);
        source += &wrapper(procedure, abi, &f08, true);
    }
    if procedure.is_in_f08() {
        source += &symbols::aliases(&f08, symbols::f08_names(&procedure.name, "f08", abi));
        if abi == Abi::Mpich && procedure.has(Type::Buffer) {
            let name = format!("descriptors_{}", procedure.name);
            source += &descriptor_wrapper(procedure, &name, &f08);
            source += &symbols::aliases(&name, symbols::f08_names(&procedure.name, "f08ts", abi));
        }
    }
    source
}

/// Fortran's arguments in order, as `spell` writes each from its type and name.
fn fortran_list(procedure: &Procedure, spell: impl Fn(&str, String) -> String) -> String {
    let indexed = || procedure.arguments.iter().enumerate();
    let visible = indexed().filter(|(_, it)| it.kind != Type::Omitted).map(|(at, _)| spell("void *", format!("a{at}")));
    let ierror = procedure.has_ierror().then(|| spell("int *", "ierror".into()));
    let lengths =
        indexed().filter(|(_, it)| it.has_hidden_length()).map(|(at, _)| spell("int ", format!("length{at}")));
    visible.chain(ierror).chain(lengths).collect::<Vec<_>>().join(", ")
}

fn signature(procedure: &Procedure, result: &str, name: &str) -> String {
    let parameters = fortran_list(procedure, |kind, name| format!("{kind}{name}"));
    format!("SHARED {result} {name}({})", if parameters.is_empty() { "void" } else { &parameters })
}

/// As with MPICH, a call goes through the C function, where a profiler that wraps only C sees it. But only the core
/// can be told that a callback or an attribute is Fortran's, and only it takes Open MPI's Fortran handles.
fn goes_through_c(procedure: &Procedure, abi: Abi) -> bool {
    let has_language = |argument: &Argument| matches!(argument.kind, Type::Callback(_)) || argument.is("attribute");
    abi == Abi::Mpich && !procedure.arguments.iter().any(has_language)
}

fn wrapper(procedure: &Procedure, abi: Abi, name: &str, f08: bool) -> String {
    let (function, through_c) = (procedure.function, goes_through_c(procedure, abi));
    let conversions: Vec<_> = (0..procedure.arguments.len()).map(|at| convert(procedure, at, through_c, f08)).collect();
    let mut values: Vec<_> = conversions.iter().map(|conversion| format!("(long)({})", conversion.value)).collect();
    let mut callee = procedure.name.clone();
    if !through_c {
        values.insert(0, constants::form(abi, procedure.large).to_string());
        callee = format!("rankwire_{}", function.name);
    }
    let result = procedure.result().map(|(_, in_c)| in_c);
    // Under a name of its own, so that the helpers' declaration of the same function does not conflict.
    let (hot, types) = (if function.has("hot") { "HOT " } else { "" }, vec!["long"; values.len()].join(", "));
    let declaration = format!("{hot}{} {name}_callee({types}) __asm__(\"{callee}\");", result.unwrap_or("int"));
    let call = format!("{name}_callee({})", values.join(", "));
    let mut before: String = conversions.iter().map(|conversion| conversion.before.as_str()).collect();
    let mut after: String = conversions.iter().map(|conversion| conversion.after.as_str()).collect();
    if before.contains("&memory") || call.contains("&memory") {
        before.insert_str(0, "struct block *memory = NULL; ");
        after += "release(memory); ";
    }
    let body = match result {
        Some(_) => format!("return {call};"),
        None if procedure.has_ierror() => format!("{before}int code = {call}; {after}if (ierror) *ierror = code;"),
        None => format!("{call};"),
    };
    format!("{declaration}\n{} {{ {body} }}\n", signature(procedure, result.unwrap_or("void"), name))
}

fn convert(procedure: &Procedure, at: usize, through_c: bool, f08: bool) -> Conversion {
    let (argument, it, length) = (&procedure.arguments[at], format!("a{at}"), format!("length{at}"));
    let other =
        |word| format!("a{}", procedure.find(word).unwrap_or_else(|| panic!("{} has no {word}", procedure.name)));
    let at_root = |value| format!("is_root({}, {}) ? {value} : 0", other("root"), other("comm")).into();
    // C gets a temporary that starts as `initial`, and `after` stores it back.
    let temporary = |initial: &str, after: String| Conversion {
        before: format!("long t{at} = {initial}; "),
        value: format!("&t{at}"),
        after: after + " ",
    };
    let (by_value, narrowed) = (!argument.parameter.by_pointer(), format!("INT({it}) = t{at};"));
    match argument.kind {
        Type::Omitted => "0".to_owned().into(),
        Type::Buffer => format!("buffer({it})").into(),
        Type::Status => format!("status({it})").into(),
        Type::Callback(name) if name.contains("conversion") => format!("conversion({it})").into(),
        Type::Callback(_) => it.into(),
        Type::Pointer if argument.is("detached") && f08 => temporary("0", format!("LONG({it}) = detached(t{at});")),
        Type::Pointer if argument.is("detached") => temporary("0", String::new()),

        Type::String if argument.is_written() => Conversion {
            before: format!("char *t{at} = room_for_string(&memory); "),
            value: format!("t{at}"),
            after: format!("return_string({it}, {length}, t{at}); "),
        },
        Type::String if argument.is("indented") => format!("indented_string(&memory, {it}, {length})").into(),
        Type::String => format!("string(&memory, {it}, {length})").into(),
        Type::Commands => at_root(format!("commands(&memory, {it}, {length}, INT({}))", other("count"))),
        Type::Arguments => at_root(format!("arguments(&memory, {it}, {length})")),
        Type::ArgumentLists => at_root(format!("argument_lists(&memory, {it}, {length}, INT({}))", other("count"))),

        Type::Handle(_) if by_value => format!("HANDLE({it})").into(),
        // In MPICH's C interface, this one handle is a pointer.
        Type::Handle("MPI_File") if through_c => temporary(&format!("HANDLE({it})"), narrowed),
        Type::Long(_) if by_value => format!("LONG({it})").into(),
        Type::Integer if by_value && argument.parameter.meaning == "keyval" => format!("key(INT({it}))").into(),
        Type::Integer | Type::Logical if by_value => format!("INT({it})").into(),

        Type::Integer if argument.is("integer") && argument.parameter.array => {
            format!("widened(&memory, {it}, INT({}))", other("count")).into()
        }
        Type::Integer if argument.is("integer") => temporary(&format!("INT({it})"), narrowed),
        Type::Integer if argument.is("length") => {
            // 0 asks only for the length, in both languages.
            let with_terminator = format!("INT({it}) + (INT({it}) > 0 && INT({it}) < __INT_MAX__)");
            temporary(&with_terminator, format!("INT({it}) = (int)t{at} - ((int)t{at} > 0);"))
        }
        Type::Integer if argument.is("index") => {
            // A call that fails may not set the index or the count.
            let (unset, count) = match argument.parameter.array {
                true => (other("outcount"), format!("INT({})", other("outcount"))),
                false => (it.clone(), "1".into()),
            };
            let (before, after) = (format!("INT({unset}) = C_UNDEFINED; "), format!("count_from_one({it}, {count}); "));
            Conversion { before, value: it, after }
        }
        Type::Integer if argument.is("weights") => format!("weights({it})").into(),
        Type::Integer if argument.is("errcodes") => format!("errcodes({it})").into(),
        _ => it.into(),
    }
}

fn descriptor_wrapper(procedure: &Procedure, name: &str, plain: &str) -> String {
    let request = procedure.find("request").map_or("NULL".into(), |at| format!("a{at}"));
    let (mut before, mut after) = (String::new(), String::new());
    for (at, argument) in procedure.arguments.iter().enumerate().filter(|(_, it)| it.kind == Type::Buffer) {
        let (count, datatype) = (format!("a{}", at + 1), format!("a{}", at + 2));
        let address = match section_handling(procedure, at) {
            Handling::FirstElement => format!("BASE(a{at})"),
            Handling::Refused => format!("only_contiguous(a{at}, {:?}, &code)", procedure.name),
            Handling::Copy => format!("by_copy(&s{at}, a{at}, {}, &code)", u8::from(argument.is_written())),
            Handling::Datatype => {
                let read = if procedure.large { "LONG" } else { "INT" };
                format!("by_datatype(&s{at}, a{at}, {read}({count}), &{count}, &{datatype}, &code)")
            }
        };
        before += &format!("struct section s{at} = {{0}}; a{at} = {address}; ");
        after += &format!("if (s{at}.has_type) finish_section(&s{at}, {request}, &code); ");
    }
    let arguments = fortran_list(procedure, |_, name| name.replace("ierror", "&code"));
    let body = format!("int code = 0; {before}if (!code) {plain}({arguments}); {after}if (ierror) *ierror = code;");
    let general = |name| format!("{} {{ {body} }}\n", signature(procedure, "void", name));
    if !procedure.function.has("hot") || procedure.large {
        return general(name);
    }
    let with_gaps = format!("{name}_with_gaps");
    general(&with_gaps) + &shortcut(procedure, name, plain, &with_gaps)
}

/// Spares contiguous buffers the preparations for sections, which take longer than the other conversions together.
fn shortcut(procedure: &Procedure, name: &str, plain: &str, general: &str) -> String {
    let buffers = procedure.arguments.iter().enumerate().filter(|(_, it)| it.kind == Type::Buffer);
    let buffers: Vec<_> = buffers.map(|(at, _)| format!("a{at}")).collect();
    let condition = buffers.iter().map(|it| format!("is_contiguous({it})")).collect::<Vec<_>>().join(" && ");
    let unwrapped = fortran_list(procedure, |_, it| if buffers.contains(&it) { format!("BASE({it})") } else { it });
    let body =
        format!("if ({condition}) {plain}({unwrapped}); else {general}({});", fortran_list(procedure, |_, it| it));
    format!("{} {{ {body} }}\n", signature(procedure, "void", name))
}

/// What becomes of a buffer that is not contiguous.
enum Handling {
    FirstElement,
    Datatype,
    Copy,
    Refused,
}

fn section_handling(procedure: &Procedure, at: usize) -> Handling {
    let has = |meaning| procedure.find(meaning).is_some();
    let meanings: Vec<_> = procedure.function.parameters.iter().map(|parameter| parameter.meaning.as_str()).collect();
    let has_two_buffers = meanings.iter().filter(|meaning| **meaning == "buffer").count() > 1;
    // A collective or a pack divides its buffers by itself, and a reduction needs its own datatype.
    let divides_buffers = has_two_buffers && has("datatype") && !has("tag") && !has("win");
    match () {
        () if procedure.arguments[at].is("first") => Handling::FirstElement,
        // The call returns before the stream has used the buffer, and no request says when it has.
        () if divides_buffers && procedure.name.contains("_enqueue") => Handling::Refused,
        () if divides_buffers => Handling::Copy,
        () if meanings[at + 1..].starts_with(&["count", "datatype"]) => Handling::Datatype,
        () => Handling::Refused,
    }
}
