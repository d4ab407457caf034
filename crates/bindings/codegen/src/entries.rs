//! The entries of the core library: one exported function for each C function, which serves its large form and every
//! binary interface. An entry takes a number that says which of those was called, and then every argument widened to
//! 64 bits. It converts each to the type that its server asks for, and gives a failure to the right error handler.
//!
//! A `hot` function is also exported once for each interface, with its C signature and the constants folded in.

use crate::model::{Abi, Direction, Form, Function, Parameter, Spec, camel_case};

/// In a development build, inlining would only compile the same code once for each interface.
const INLINE: &str = "#[cfg_attr(not(debug_assertions), inline(always))]";
const COLD: &str = "#[cold]\n#[inline(never)]\nunsafe extern \"C\" fn";
const EXPORT: &str = "#[unsafe(no_mangle)]\nunsafe extern \"C\" fn rankwire_";

impl Spec {
    pub(crate) fn entries(&self) -> String {
        self.functions.iter().enumerate().map(|(index, function)| self.entry(index, function)).collect()
    }

    fn entry(&self, index: usize, function: &Function) -> String {
        let (name, body) = (&function.name, self.body(function));
        let (parameters, raw) = (function.list(|raw, _| raw + ": i64"), function.list(|raw, _| raw));
        let result = match function.flag("returns") {
            None => "i32",
            Some("double") => "f64",
            Some(_) => "i64",
        };
        let export = |hook: &str| {
            format!(
                "{EXPORT}{name}(form: u32, {parameters}) -> {result} {{\n{hook}let form = Form::of(form);\n{body}\n}}\n"
            )
        };
        if !function.is_watched() {
            return export("");
        }
        if function.has("lockless") {
            return export(&format!("if watch::is_on() {{ watch::count({index}) }}\n"));
        }

        // The hook: while a profile is being made, the call goes round through `watch::call`, and comes back marked.
        let inside = if function.has("hot") { format!("{name}(form, {raw})") } else { body.clone() };
        let general = format!(
            "#[inline(never)]\n{EXPORT}{name}(mut form: u32, {parameters}) -> i32 {{
                if watch::is_due(&mut form) {{ return {name}_watched(form, {raw}); }}
                let form = Form::of(form);\n{inside}\n}}
            {COLD} {name}_watched(form: u32, {parameters}) -> i32 {{
                watch::call({index}, Form::of(form), &mut [{raw}], &|all| rankwire_{name}(form | watch::MARK, {}))\n}}\n",
            function.list(|raw, _| format!("all[{}]", &raw[1..])),
        );
        if !function.has("hot") {
            return general;
        }
        let widened = function.list(|raw, _| raw + " as i64");
        let specialised = Abi::ALL.map(|abi| {
            let typed = |raw, each: &_| raw + if self.is_passed_narrow(each, abi, false) { ": i32" } else { ": i64" };
            let (parameters, number, abi) = (function.list(typed), abi.form(false), abi.name());
            let form = format!("Form {{ abi: &abi::{}, large: false }}", abi.to_uppercase());
            // The calls of a ping-pong get a copy of the hook with their constants folded in.
            let shortcut = if function.has("fast") {
                let (row, all) = (function.watched(), function.list(|raw, _| format!("all[{}]", &raw[1..])));
                format!(
                    "if let Some(log) = watch::only_log() {{
                        use watch::{{Block, Counts, Role, Watched}};
                        return watch::logged(log, {index}, const {{ &{row} }}, {form}, &mut [{widened}],
                            #[inline(always)] |all| {name}({form}, {all}));\n}}\n"
                )
            } else {
                String::new()
            };
            // With the same parameters, the way to the hook is a jump, and costs the usual way no registers.
            format!(
                "{EXPORT}{abi}_{name}({parameters}) -> i32 {{
                    if watch::is_on() {{ return {abi}_{name}_watched({raw}); }}\n{name}({form}, {widened})\n}}
                {COLD} {abi}_{name}_watched({parameters}) -> i32 {{ {shortcut}{name}_watched({number}, {widened}) }}\n"
            )
        });
        // The checked path is a function rather than a closure, so that it can be kept out of a fast path's way.
        let (inline, work) =
            (if function.has("fast") { "#[inline(never)]" } else { INLINE }, self.work(function, "mpi"));
        format!(
            "{general}{}{INLINE}\nunsafe fn {name}(form: Form, {parameters}) -> i32 {{\n{body}\n}}
            {inline}\nunsafe fn {name}_checked(mpi: &mut Mpi, form: Form, {parameters}) -> Result<()> {{\n{work}\n}}\n",
            specialised.concat(),
        )
    }

    fn body(&self, function: &Function) -> String {
        let (name, raw) = (&function.name, function.list(|raw, _| raw));
        let anytime = format!("Mpi::anytime(form, {name:?})");
        if let Some(what) = function.flag("refuses") {
            return format!("api::tool::refusal(&{anytime}, form.abi.T_ERR_INVALID_{what})");
        }
        if let Some(result) = function.flag("returns") {
            let kind = self.kind(result).or_else(|| self.kind(&function.parameters.first()?.meaning));
            return format!(
                "{}{}{raw}).into()",
                server(function),
                kind.map_or("".into(), |it| format!("form.abi, {it}, "))
            );
        }
        let raise = format!("raise({}, error)", self.error_owner(function));
        let (enter, context, fail) = if function.has("lockless") {
            (String::new(), "form.abi", format!("{anytime}.{raise}"))
        } else if function.has("tool") {
            (format!("let mut mpi = {anytime};"), "&mut mpi", "api::tool::ToolError::code(error, form.abi)".into())
        } else if function.has("anytime") {
            (format!("let mut mpi = {anytime};"), "&mut mpi", format!("mpi.{raise}"))
        } else {
            let refuse = "if !mpi.has_engine() { return mpi.refuse_without_engine(); }";
            (format!("let mut mpi = Mpi::enter(form, {name:?});\n{refuse}"), "&mut mpi", format!("mpi.{raise}"))
        };
        let returned = format!("error_code(form, {name:?}, error)");
        let fail = if function.flag("errors") == Some("return") { returned } else { fail };
        let checked = format!("{name}_checked(&mut mpi, form, {raw})");
        let outcome = if function.has("fast") {
            let decoded = function.list(|raw, each| match self.kind(&each.meaning).filter(|_| !each.by_pointer()) {
                Some(kind) => format!("form.abi.decode({kind}, {raw}).0.into()"),
                None => raw,
            });
            format!("match fast_path::{name}(&mut mpi, form, [{decoded}]) {{ Some(done) => done, None => {checked} }}")
        } else if function.has("hot") {
            checked
        } else {
            format!("(|| {{\n{}\n}})()", self.work(function, context))
        };
        format!("{enter}\nlet outcome = {outcome};\nmatch outcome {{ Ok(()) => 0, Err(error) => {fail} }}")
    }

    /// Converts the arguments and calls the server.
    fn work(&self, function: &Function, context: &str) -> String {
        let conversions: String =
            (0..function.parameters.len()).map(|index| self.conversion(function, index)).collect();
        let given = function.flag("with").map(String::from).into_iter().chain(self.grouped(function));
        format!("{conversions}{}{context}, {})", server(function), given.collect::<Vec<_>>().join(", "))
    }

    /// The arguments, with each run of them that matches a group as that struct.
    fn grouped(&self, function: &Function) -> Vec<String> {
        let meanings = |run: &[Parameter]| run.iter().map(|it| (it.meaning.clone(), it.array)).collect::<Vec<_>>();
        let (mut values, mut grouped) = (arguments(function).into_iter().enumerate(), Vec::new());
        while let Some((index, value)) = values.next() {
            let rest = meanings(&function.parameters[index..]);
            let Some(group) = self.groups.iter().find(|it| rest.starts_with(&meanings(&it.parameters))) else {
                grouped.push(value);
                continue;
            };
            let run = [value].into_iter().chain(values.by_ref().map(|(_, value)| value));
            let fields = group.parameters.iter().zip(run).map(|(field, value)| format!("{}: {value}, ", field.name));
            grouped.push(format!("{} {{ {}}}", group.name, fields.collect::<String>()));
        }
        grouped
    }

    fn conversion(&self, function: &Function, index: usize) -> String {
        let Parameter { name, meaning, .. } = &function.parameters[index];
        let (kind, wide) = match self.kind(meaning) {
            Some(kind) => (format!("Some({kind})"), format!("form.abi.is_wide({kind})")),
            None if !self.is_narrow(meaning, Abi::Mpich, false) => ("None".into(), "true".into()),
            None if !self.is_narrow(meaning, Abi::Mpich, true) => ("None".into(), "form.large".into()),
            None => ("None".into(), "false".into()),
        };
        let class = camel_case(&self.meaning(meaning).error_class);
        let described = format!("&Parameter {{ name: {name:?}, class: ErrorClass::{class}, kind: {kind} }}");
        let is_count = |it: &Parameter| it.meaning.ends_with("count") && !it.array;
        let raw = match function.has("any_type_if_empty") && meaning == "datatype" {
            true if is_count(&function.parameters[index - 1]) => {
                let byte = "form.abi.encode(Kind::Datatype, Handle::BYTE)";
                format!("if a{} == 0 {{ {byte} }} else {{ a{index} }}", index - 1)
            }
            _ => format!("a{index}"),
        };
        format!("let v{index} = FromArg::from_arg(Arg::new(form.abi, {raw}, {wide}, {described}))?;\n")
    }

    /// The object whose error handler hears of a failure.
    fn error_owner(&self, function: &Function) -> String {
        if function.flag("errors") == Some("file") {
            return "ErrorOwner::Files".into();
        }
        let passed = |meanings: &[&str]| {
            function.parameters.iter().enumerate().find(|(_, each)| {
                meanings.contains(&each.meaning.as_str()) && each.direction != Some(Direction::Out) && !each.array
            })
        };
        let Some((index, parameter)) = passed(&["comm", "win", "file", "session"]).or(passed(&["errhandler"])) else {
            return "ErrorOwner::None".into();
        };
        let kind = self.kind(&parameter.meaning).unwrap_or_default();
        let handle = match parameter.by_pointer() {
            true => format!("if a{index} == 0 {{ {kind}.null() }} else {{ form.abi.decode_at({kind}, a{index}) }}"),
            false => format!("form.abi.decode({kind}, a{index})"),
        };
        format!("ErrorOwner::Handle({kind}, {handle})")
    }
}

/// The start of the call to the function that does the work. Rust's name resolution finds it.
fn server(function: &Function) -> String {
    format!("api::{}(", function.flag("by").unwrap_or_default())
}

/// The converted arguments. The ones that differ between a function's forms become one `How`.
fn arguments(function: &Function) -> Vec<String> {
    let mut values: Vec<_> = (0..function.parameters.len()).map(|index| format!("v{index}")).collect();
    let Some(form) = function.form else { return values };
    let mut take = |meaning| {
        let last = function.parameters[..values.len()].last().is_some_and(|last| last.meaning == meaning);
        values.pop_if(|_| last)
    };
    let (request, status) = (take("request").unwrap_or_default(), take("status"));
    let how = match form {
        Form::Blocking => format!("How::Blocking({})", status.as_deref().unwrap_or("StatusOut::ignored(form.abi)")),
        Form::Nonblocking => format!("How::Nonblocking({request})"),
        Form::Enqueued => "How::Enqueued".into(),
        Form::Persistent => {
            // No hint changes a persistent collective, so its info is only checked.
            let info = take("info").unwrap_or("None".into());
            format!("{{ let _: Option<InfoRef> = {info}; How::Persistent({request}) }}")
        }
    };
    values.push(how);
    values
}
