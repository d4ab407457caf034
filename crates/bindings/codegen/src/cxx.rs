//! The libraries of the C++ bindings that MPI 3 removed, for programs that were built with them. They are C, so that
//! building needs no C++ compiler. `spec/cxx/` lists each one's classes, and has the parts that follow no rule.

use std::collections::BTreeMap;

use crate::model::{Abi, Direction, Form, Function, Parameter, Spec, Value, camel_case, unprefixed};
use crate::parse::read;

/// The meanings that C++ has a class for.
const CLASSES: [&str; 10] =
    ["comm", "datatype", "errhandler", "file", "group", "info", "op", "request", "status", "win"];

/// `name` in the namespace `MPI`, as a symbol has it.
fn mangled(name: &str) -> String {
    format!("N3MPI{}{name}E", name.len())
}

/// One library's source, as it grows.
#[derive(Default)]
struct Source<'a> {
    declarations: String,
    definitions: String,
    /// For each class, the meaning of its handle and its virtual functions.
    classes: BTreeMap<&'a str, (String, Vec<String>)>,
    methods: usize,
}

impl Spec {
    pub(crate) fn cxx_library(&self, abi: Abi) -> String {
        let (table, mut source) = (read(format!("cxx/{}.classes", abi.name())), Source::default());
        let lines: Vec<_> = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
        for section in lines.chunk_by(|_, next| next.starts_with(' ')) {
            let words = section[1..].iter().flat_map(|line| line.split_whitespace());
            match section[0].split(' ').collect::<Vec<_>>()[..] {
                ["functions"] => words.for_each(|word| drop(source.add_method(self, word, ""))),
                ["class", name] => source.add_class(self, name, None, words),
                ["class", name, base] => source.add_class(self, name, Some(base), words),
                ["extern", name] => {
                    let symbol = mangled(name);
                    source.declarations += &format!("extern void *const vtable_{name}[] RUNTIME(_ZTV{symbol});\n");
                }
                _ => panic!("`{}` does not follow spec/README.md", section[0]),
            }
        }
        [
            self.header(abi),
            format!("#define FORM {}\n", abi.form(false)),
            read("cxx/objects.c"),
            source.declarations,
            read(format!("cxx/{}.c", abi.name())).replace("/* CALLBACKS */", &read("cxx/callbacks.c")),
            source.definitions,
            self.cxx_constants(abi),
        ]
        .concat()
    }

    /// The objects are filled in at load time, since the loader may have moved them into the program.
    fn cxx_constants(&self, abi: Abi) -> String {
        let (mut code, mut objects) = (String::new(), vec![("errhandler", "MPI_ERRORS_THROW_EXCEPTIONS")]);
        for constant in self.constants.iter().filter(|constant| constant.name.starts_with("MPI_")) {
            let (name, c_type) = (&constant.name, &constant.c_type);
            match (constant.value(abi), self.handle_meaning(constant)) {
                (Value::Number(_) | Value::Object(..), Some((meaning, _))) => objects.push((meaning, name)),
                (Value::Number(_), None) => {
                    code +=
                        &format!("{c_type} const cxx_{name} __asm__(\"_Z{}\") = {name};\n", mangled(unprefixed(name)));
                }
                _ => {}
            }
        }
        let mut filling = String::new();
        for (meaning, name) in objects.into_iter().filter(|(meaning, _)| CLASSES.contains(meaning)) {
            let own_name = match unprefixed(name) {
                "CXX_FLOAT_COMPLEX" => "COMPLEX".into(),
                fortran @ ("COMPLEX" | "DOUBLE_COMPLEX") => format!("F_{fortran}"),
                other => other.strip_prefix('2').map_or(other.replace("CXX_", ""), |element| format!("TWO{element}")),
            };
            let class = match name {
                "MPI_COMM_NULL" => "NULL_COMM_CLASS".into(),
                _ if meaning == "comm" => "Intracomm".into(),
                _ => camel_case(meaning),
            };
            code += &format!("object cxx_{name} __asm__(\"_Z{}\");\n", mangled(&own_name));
            filling += &format!("cxx_{name} = (object){{EXPANDED_METHODS({class}), .{meaning} = {name}}};\n");
        }
        format!("{code}__attribute__((constructor)) static void fill_objects(void) {{\n{filling}}}\n")
    }
}

impl<'a> Source<'a> {
    fn add_class(&mut self, spec: &Spec, name: &'a str, base: Option<&str>, words: impl Iterator<Item = &'a str>) {
        let destructors = || (name.to_lowercase(), vec!["destroy".into(), "destroy_and_delete".into()]);
        let (meaning, mut slots) = base.map_or_else(destructors, |base| self.classes[base].clone());
        slots.extend(words.flat_map(|word| self.add_method(spec, word, &meaning)));
        let symbol = mangled(name);
        let (kind, parent) =
            base.map_or(("class", String::new()), |base| ("derived", format!(", (void *)type_{base}")));
        self.declarations += &format!(
            "extern void *const vtable_{name}[] __asm__(\"_ZTV{symbol}\"), *const type_{name}[] __asm__(\"_ZTI{symbol}\");\n"
        );
        self.definitions += &format!(
            "const char name_{name}[] __asm__(\"_ZTS{symbol}\") = \"{symbol}\";
            void *const type_{name}[] = {{(void *)({kind}_type_info + 2), (void *)name_{name}{parent}}};
            void *const vtable_{name}[] = {{0, (void *)type_{name}, {}}};\n",
            slots.join(", ")
        );
        self.classes.insert(name, (meaning, slots));
    }

    /// Returns the C functions for one word of the table: two if it has a status, which the second ignores.
    fn add_method(&mut self, spec: &Spec, word: &str, this: &str) -> Vec<String> {
        let (word, symbol) = word.split_once('@').unwrap_or((word, ""));
        let (name, class) = word.split_once('>').map_or((word, None), |(name, class)| (name, Some(class)));
        let mut names = vec![name.to_owned()];
        if name.starts_with(char::is_uppercase) {
            let function = spec.functions.iter().find(|function| unprefixed(&function.name) == name);
            let function = function.unwrap_or_else(|| panic!("spec/cxx/ names MPI_{name}, which is not in the table"));
            let forms = if function.parameters.iter().any(is_filled_status) { &[false, true][..] } else { &[false] };
            names =
                forms.iter().map(|ignores_status| self.define(spec, function, this, class, *ignores_status)).collect();
        }
        if !symbol.is_empty() {
            self.definitions += &format!("EXPORT({}, {symbol});\n", names[0]);
        }
        names
    }

    /// A method takes its C function's parameters in their order, less `this` and its result, and objects for handles.
    fn define(
        &mut self,
        spec: &Spec,
        function: &Function,
        this: &str,
        class: Option<&str>,
        ignores_status: bool,
    ) -> String {
        let is_this = |each: &Parameter| each.meaning == this && each.direction != Some(Direction::Out);
        let (this_at, result_at) = (function.parameters.iter().position(is_this), result_of(function));
        let mut parameters = Vec::from_iter(this_at.map(|_| format!("{} *self", object_type(this))));
        let mut arguments = Vec::new();
        for (index, each) in function.parameters.iter().enumerate() {
            let (meaning, is_object) = (each.meaning.as_str(), CLASSES.contains(&each.meaning.as_str()));
            let member = |object: &str| format!("{}{object}->{meaning}", if each.by_pointer() { "&" } else { "" });
            arguments.push(match Some(index) {
                at if at == this_at => member("self"),
                at if at == result_at => {
                    if is_object {
                        member("(&result)")
                    } else {
                        "&result".into()
                    }
                }
                _ if ignores_status && is_filled_status(each) => "MPI_STATUS_IGNORE".into(),
                _ if is_object => {
                    parameters.push(format!("{} *a{index}", object_type(meaning)));
                    member(&format!("a{index}"))
                }
                _ => {
                    let by_value = if meaning == "logical" { "bool" } else { &spec.meaning(meaning).c_type };
                    parameters.push(format!("{} a{index}", if each.by_pointer() { "void *" } else { by_value }));
                    format!("a{index}")
                }
            });
        }
        let call = format!("{}({})", function.name, arguments.join(", "));
        let checked = match this {
            "comm" | "file" | "win" => format!("int code = {call};\nif (code) raise_{}(self, code);", camel_case(this)),
            _ => format!("check({call});"),
        };
        self.methods += 1;
        let name = format!("method{}_{}", self.methods, function.name);
        let parameters = if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
        self.definitions += &match result_at.map(|index| function.parameters[index].meaning.as_str()) {
            None => format!("KEPT void {name}({parameters}) {{\n{checked}\n}}\n"),
            Some(meaning) if CLASSES.contains(&meaning) => {
                let usual =
                    if function.form == Some(Form::Persistent) { "Prequest".into() } else { camel_case(meaning) };
                let (class, null) = (class.unwrap_or(&usual), format!("MPI_{}_NULL", meaning.to_uppercase()));
                format!(
                    "KEPT object {name}_body({parameters}) {{
                    object result = {{METHODS({class}), .{meaning} = {null}}};\n{checked}\nreturn result;\n}}
                    RETURNS_OBJECT({name});\n"
                )
            }
            Some(meaning) => {
                let c_type = &spec.meaning(meaning).c_type;
                let returned = if meaning == "logical" { "bool" } else { c_type };
                format!(
                    "KEPT {returned} {name}({parameters}) {{\n{c_type} result = 0;\n{checked}\nreturn result;\n}}\n"
                )
            }
        };
        name
    }
}

fn object_type(meaning: &str) -> &'static str {
    if meaning == "status" { "status_object" } else { "object" }
}

fn is_filled_status(parameter: &Parameter) -> bool {
    parameter.meaning == "status" && parameter.direction == Some(Direction::Out)
}

/// The parameter that C++ returns instead: a flag, or else the only number or handle that the function gives.
fn result_of(function: &Function) -> Option<usize> {
    let stays = |each: &Parameter| {
        each.array
            || each.name == "resultlen"
            || ["address", "buffer", "status", "string"].contains(&each.meaning.as_str())
    };
    let results: Vec<_> = function
        .parameters
        .iter()
        .enumerate()
        .filter(|(_, each)| each.direction == Some(Direction::Out) && !stays(each))
        .collect();
    let flag = results.iter().find(|(_, each)| each.meaning == "logical");
    flag.or(results.first().filter(|_| results.len() == 1)).map(|(index, _)| *index)
}
