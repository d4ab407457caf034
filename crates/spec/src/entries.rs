//! The entries of `crates/capi`: one Rust function for each C function, shared by its large form and by both binary
//! interfaces. An entry takes every argument widened to 64 bits, converts each to the type that its server asks for,
//! and hands a failure to the right error handler.

use crate::{Abi, Chapters, Direction, Form, Function, Parameter, Spec, camel_case};

/// The functions that have a shortcut in `capi`'s `quick` module.
const QUICK: [&str; 8] =
    ["MPI_Send", "MPI_Isend", "MPI_Recv", "MPI_Irecv", "MPI_Sendrecv", "MPI_Waitall", "MPI_Scatterv", "MPI_Gatherv"];

impl Spec {
    pub(crate) fn entries(&self, chapters: &Chapters) -> String {
        self.functions.iter().map(|function| self.entry(function, chapters)).collect()
    }

    fn entry(&self, function: &Function, chapters: &Chapters) -> String {
        let name = &function.name;
        // In a development build, inlining would only compile the same code once for each symbol.
        let inline = if function.has("hot") { "#[cfg_attr(not(debug_assertions), inline(always))]\n" } else { "" };
        let parameters: String = (0..function.parameters.len()).map(|index| format!(", a{index}: i64")).collect();
        let result = match function.flag("returns") {
            None => "i32",
            Some("double") => "f64",
            Some(_) => "i64",
        };
        let body = self.body(function, chapters);
        let entry = format!("{inline}pub unsafe fn {name}(form: Form{parameters}) -> {result} {{\n{body}\n}}\n");
        if !function.has("hot") {
            return entry;
        }
        // A function rather than a closure, so that it can be inlined and the interface's constants fold.
        let inline = if QUICK.contains(&name.as_str()) { "#[inline(never)]\n" } else { inline };
        let signature = format!("{name}_checked(mpi: &mut Mpi, form: Form{parameters}) -> rankwire_engine::Result<()>");
        let work = self.work(function, chapters.server(function), "mpi");
        format!("{entry}{inline}pub(crate) unsafe fn {signature} {{\n{work}\n}}\n")
    }

    fn body(&self, function: &Function, chapters: &Chapters) -> String {
        let name = &function.name;
        let raise = format!("raise({}, error)", self.culprit(function));
        if let Some(what) = function.flag("refuses") {
            return format!("tool::refusal(&Mpi::anytime(form, {name:?}), form.abi.T_ERR_INVALID_{what})");
        }
        let server = chapters.server(function);
        if function.has("returns") {
            let arguments: Vec<_> = (0..function.parameters.len()).map(|index| format!("a{index}")).collect();
            return format!("{server}({}).into()", arguments.join(", "));
        }
        let (enter, context, fail) = if function.has("lockless") {
            (String::new(), "form.abi", format!("Mpi::anytime(form, {name:?}).{raise}"))
        } else if function.has("tool") {
            (
                format!("let mut mpi = Mpi::anytime(form, {name:?});"),
                "&mut mpi",
                "tool::ToolError::code(error, form.abi)".into(),
            )
        } else if function.has("anytime") {
            (format!("let mut mpi = Mpi::anytime(form, {name:?});"), "&mut mpi", format!("mpi.{raise}"))
        } else {
            let refuse = "if !mpi.has_engine() { return mpi.refuse_without_engine(); }";
            let enter = format!("let mut mpi = Mpi::enter(form, {name:?});\n{refuse}");
            (enter, "&mut mpi", format!("mpi.{raise}"))
        };
        let returned = format!("error_code(form, {name:?}, error)");
        let fail = if function.flag("errors") == Some("return") { returned } else { fail };
        let raw: Vec<_> = (0..function.parameters.len()).map(|index| format!("a{index}")).collect();
        let (raw, checked) = (raw.join(", "), format!("{name}_checked(&mut mpi, form, {})", raw.join(", ")));
        let outcome = match (QUICK.contains(&name.as_str()), function.has("hot")) {
            (true, _) => format!(
                "match crate::quick::{name}(&mut mpi, form, [{raw}]) {{ Some(done) => done, None => {checked} }}"
            ),
            (_, true) => checked,
            _ => format!("(|| {{\n{}\n}})()", self.work(function, server, context)),
        };
        format!("{enter}\nlet outcome = {outcome};\nmatch outcome {{ Ok(()) => 0, Err(error) => {fail} }}")
    }

    /// Converts the arguments and calls the server.
    fn work(&self, function: &Function, server: &str, context: &str) -> String {
        let conversions: String =
            function.parameters.iter().enumerate().map(|(index, each)| self.conversion(index, each)).collect();
        format!("{conversions}{server}({context}, {})", arguments(function).join(", "))
    }

    fn conversion(&self, index: usize, parameter: &Parameter) -> String {
        let meaning = self.meaning(&parameter.meaning);
        let wide = |abi, large| !self.is_narrow(&parameter.meaning, abi, large);
        let wide = match (wide(Abi::Mpich, false), wide(Abi::Mpich, true), wide(Abi::Standard, false)) {
            (true, _, _) => "true",
            (_, true, _) => "form.large",
            (_, _, true) => "form.abi.standard",
            _ => "false",
        };
        let kind = match meaning.mpich_handle {
            Some(_) => format!("Some(Kind::{})", camel_case(&parameter.meaning)),
            None => "None".into(),
        };
        let (name, class) = (&parameter.name, camel_case(&meaning.error_class));
        let described = format!("&Parameter {{ name: {name:?}, class: ErrorClass::{class}, kind: {kind} }}");
        format!("let v{index} = FromArg::from_arg(Arg::new(form.abi, a{index}, {wide}, {described}))?;\n")
    }

    /// The object whose error handler hears of a failure.
    fn culprit(&self, function: &Function) -> String {
        if function.flag("errors") == Some("file") {
            return "Culprit::Files".into();
        }
        let passed = |meanings: &[&str]| {
            function.parameters.iter().enumerate().find(|(_, each)| {
                meanings.contains(&each.meaning.as_str()) && each.direction != Some(Direction::Out) && !each.array
            })
        };
        let Some((index, parameter)) = passed(&["comm", "win", "file", "session"]).or(passed(&["errhandler"])) else {
            return "Culprit::Nobody".into();
        };
        // Only the low half of a handle matters, and both supported architectures are little-endian.
        let behind_pointer = format!("(a{index} as *const u32).as_ref().map_or(0, |handle| *handle as i64)");
        let handle = if parameter.by_pointer() { behind_pointer } else { format!("a{index}") };
        format!("Culprit::Handle(Kind::{}, {handle})", camel_case(&parameter.meaning))
    }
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
        Form::Persistent => {
            // No hint changes a persistent collective, so its info is only checked.
            let info = take("info").unwrap_or("None".into());
            format!("{{ let _: Option<InfoRef> = {info}; How::Persistent({request}) }}")
        }
    };
    values.push(how);
    values
}
