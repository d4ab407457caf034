//! The compiler wrappers, which also answer build tools' questions in MPICH's and Open MPI's spellings.

mod fortran;

use crate::{VERSION, prefix};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

/// With one of these, the compiler stops before linking.
const NO_LINK: [&str; 6] = ["-c", "-E", "-S", "-M", "-MM", "-fsyntax-only"];
/// MPICH's flags that name the compiler.
const COMPILER_FLAGS: [&str; 5] = ["-cc=", "-cxx=", "-fc=", "-f77=", "-f90="];

#[derive(Clone, Copy)]
pub struct Wrapper {
    language: &'static str,
    compiler: &'static str,
    /// Variables that name another compiler.
    variables: &'static [&'static str],
    /// The header serves both binary interfaces, and is told which by a macro.
    defines: &'static [&'static str],
    libraries: &'static [&'static str],
}

impl Wrapper {
    pub const C: Self =
        Self { language: "C", compiler: "cc", variables: &["MPICH_CC", "OMPI_CC"], defines: &[], libraries: &["mpi"] };
    pub const CXX: Self = Self { language: "C++", compiler: "c++", variables: &["MPICH_CXX", "OMPI_CXX"], ..Self::C };
    pub const FORTRAN: Self = Self {
        language: "Fortran",
        compiler: fortran::COMPILERS[0],
        variables: &["MPICH_FC", "OMPI_FC", "MPICH_F77", "MPICH_F90", "OMPI_F77"],
        defines: &[],
        libraries: &["mpifort", "mpi"],
    };

    pub fn named(name: &str) -> Option<Self> {
        let wrapper = match name.strip_suffix("_abi").unwrap_or(name) {
            "mpicc" => Self::C,
            "mpicxx" | "mpic++" => Self::CXX,
            "mpifort" | "mpif90" | "mpif77" if !name.ends_with("_abi") => Self::FORTRAN,
            _ => return None,
        };
        Some(if name.ends_with("_abi") {
            Self { defines: &["-DMPI_ABI"], libraries: &["mpi_abi"], ..wrapper }
        } else {
            wrapper
        })
    }

    pub fn describe(self, name: &'static str) -> clap::Command {
        let (Self { language, compiler, .. }, mpich, open_mpi) = (self, self.variables[0], self.variables[1]);
        clap::Command::new(name)
            .about(format!("Compile and link a {language} program that uses MPI"))
            .arg(clap::Arg::new("ARGUMENTS").num_args(..).allow_hyphen_values(true).help("The compiler's arguments"))
            .after_help(format!(
                "The compiler is {compiler}, unless {mpich} or {open_mpi} names another. -show prints the command \
                 instead of running it; -showme:compile and -showme:link print only the flags."
            ))
    }

    pub fn run(self, args: Vec<OsString>) -> ExitCode {
        let (root, request) = (prefix::root(), self.read(args));
        if !root.join("include/mpi.h").exists() {
            let message = format!(
                "{} has no mpi.h: install the whole of Rankwire to compile {}",
                root.join("include").display(),
                self.language
            );
            return crate::fail("rankwire", &message, 1);
        }
        let cannot_run = |error| {
            let (compiler, variable) = (&request.compiler[0], self.variables[0]);
            crate::fail(
                "rankwire",
                &format!("cannot run the compiler {compiler:?}: {error}; name one in {variable}"),
                127,
            )
        };
        let mut flags = self.flags(&root);
        if self.language == "Fortran" && request.uses_flags() {
            let compiler = match fortran::Compiler::ask(&request.compiler) {
                Ok(compiler) => compiler,
                Err(error) => return cannot_run(error),
            };
            if request.query.as_deref() == Some("install-modules") {
                let failed = |error| crate::fail("rankwire", &format!("cannot install the modules: {error}"), 1);
                return compiler.install_modules().map_or_else(failed, |()| ExitCode::SUCCESS);
            }
            flags.add_fortran(&compiler);
        }
        match self.plan(&request, &flags) {
            Err(message) => crate::fail("rankwire", &message, 2),
            Ok(Plan::Print(text)) => crate::print(&(text + "\n")),
            Ok(Plan::Run(words)) => cannot_run(Command::new(&words[0]).args(&words[1..]).exec()),
        }
    }

    fn read(self, args: Vec<OsString>) -> Request {
        let words = |text: &str| shlex::split(text).filter(|words| !words.is_empty());
        let mut chosen = self.variables.iter().find_map(|name| words(&std::env::var(name).ok()?));
        let (mut query, mut passed) = (None, Vec::new());
        for arg in args {
            let text = arg.to_string_lossy();
            if let Some(compiler) = COMPILER_FLAGS.iter().find_map(|flag| text.strip_prefix(flag)) {
                chosen = words(compiler);
            } else if let Some(name) = query_name(&text) {
                query = Some(name);
            } else {
                passed.push(arg);
            }
        }
        let default =
            || vec![if self.language == "Fortran" { fortran::default_compiler() } else { self.compiler }.into()];
        Request { compiler: chosen.unwrap_or_else(default).into_iter().map(Into::into).collect(), query, passed }
    }

    fn flags(self, root: &Path) -> Flags {
        Flags {
            include_folders: vec![root.join("include")],
            options: self.defines.into(),
            library_folders: vec![root.join("lib")],
            libraries: self.libraries.into(),
        }
    }

    fn plan(self, request: &Request, flags: &Flags) -> Result<Plan, String> {
        let Request { compiler, query, passed } = request;
        let (compile, link) = (flags.to_compile(), flags.to_link(Path::new(&compiler[0])));
        let stops_early = passed.iter().any(|arg| NO_LINK.iter().any(|flag| arg == flag));
        let whole = |links: bool| [&compiler[..], passed, &compile, if links { &link } else { &[] }].concat();
        let Some(query) = query else { return Ok(Plan::Run(whole(request.has_input() && !stops_early))) };
        let folders = |paths: &[PathBuf]| paths.iter().map(Into::into).collect();
        let words = match query.as_str() {
            "show" | "showme" => whole(!stops_early),
            "compile-info" => whole(false),
            "link-info" => whole(true),
            "showme:compile" | "show-compile-info" => compile,
            "showme:link" | "show-link-info" => link,
            "showme:command" => compiler.clone(),
            "showme:incdirs" => folders(&flags.include_folders),
            "showme:libdirs" => folders(&flags.library_folders),
            "showme:libs" => flags.libraries.iter().map(Into::into).collect(),
            "showme:version" => return Ok(Plan::Print(format!("Rankwire {VERSION} (Language: {})", self.language))),
            _ => {
                return Err(format!(
                    "-{query} is not a query; use -showme:compile, link, command, incdirs, libdirs, libs or version"
                ));
            }
        };
        Ok(Plan::Print(words.iter().map(|word| quoted(&word.to_string_lossy())).collect::<Vec<_>>().join(" ")))
    }
}

/// What the user asked for.
struct Request {
    compiler: Vec<OsString>,
    query: Option<String>,
    passed: Vec<OsString>,
}

impl Request {
    /// Whether an argument gives the linker work. Without any, as in `mpicc -v`, our library would start a link.
    fn has_input(&self) -> bool {
        let is_input =
            |arg: &str| arg == "-" || !arg.starts_with('-') || arg.starts_with("-l") || arg.starts_with("-Wl,");
        self.passed.iter().any(|arg| is_input(&arg.to_string_lossy()))
    }

    fn uses_flags(&self) -> bool {
        self.query.as_ref().map_or(self.has_input(), |query| !["showme:version", "showme:command"].contains(&&**query))
    }
}

/// What the wrapper adds.
struct Flags {
    include_folders: Vec<PathBuf>,
    options: Vec<&'static str>,
    /// The first is the tree's.
    library_folders: Vec<PathBuf>,
    libraries: Vec<&'static str>,
}

impl Flags {
    fn add_fortran(&mut self, compiler: &fortran::Compiler) {
        self.options.extend(compiler.flag_for_choice_buffers());
        let modules = match compiler.modules() {
            Ok(folder) => folder,
            Err(error) => return crate::warn("rankwire", &format!("only mpif.h will work, with no modules: {error}")),
        };
        if let Some(archive) = compiler.archive() {
            self.library_folders.push(modules.clone());
            self.libraries.insert(0, archive);
        }
        self.include_folders.insert(0, modules);
    }

    fn to_compile(&self) -> Vec<OsString> {
        self.include_folders
            .iter()
            .map(|folder| joined("-I", folder))
            .chain(self.options.iter().map(Into::into))
            .collect()
    }

    fn to_link(&self, compiler: &Path) -> Vec<OsString> {
        let mut link: Vec<_> = self.library_folders.iter().map(|folder| joined("-L", folder)).collect();
        let lib = &self.library_folders[0];
        // nvcc has no `-Wl`, and `-Wl` would cut a folder's name at a comma.
        if compiler.ends_with("nvcc") || lib.to_string_lossy().contains(',') {
            link.extend(["-Xlinker".into(), "-rpath".into(), "-Xlinker".into(), lib.into()]);
        } else {
            link.push(joined("-Wl,-rpath,", lib));
        }
        link.extend(self.libraries.iter().map(|name| joined("-l", Path::new(name))));
        link
    }
}

#[derive(Debug, PartialEq)]
enum Plan {
    Print(String),
    Run(Vec<OsString>),
}

fn query_name(arg: &str) -> Option<String> {
    let name = arg.strip_prefix("--").or(arg.strip_prefix('-'))?.replace('_', "-");
    let known = ["show", "compile-info", "link-info", "show-compile-info", "show-link-info", "install-modules"];
    (known.contains(&name.as_str()) || name.starts_with("showme")).then_some(name)
}

fn joined(flag: &str, path: &Path) -> OsString {
    [flag.as_ref(), path.as_os_str()].into_iter().collect()
}

/// Quotes for a shell in the one way that CMake also reads: `-I"a folder"`.
fn quoted(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./,=+:@%".contains(c)) {
        return word.into();
    }
    let flag = ["-I", "-L"].into_iter().find(|flag| word.starts_with(flag)).unwrap_or_default();
    let escaped = word[flag.len()..].chars().flat_map(|c| "\"$`\\".contains(c).then_some('\\').into_iter().chain([c]));
    format!("{flag}\"{}\"", escaped.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(name: &str, root: &str, args: &str) -> Result<String, String> {
        let (wrapper, args) = (Wrapper::named(name).unwrap(), args.split_whitespace().map(Into::into).collect());
        wrapper.plan(&wrapper.read(args), &wrapper.flags(Path::new(root))).map(|plan| match plan {
            Plan::Print(text) => text,
            Plan::Run(words) => format!("run {}", words.join(" ".as_ref()).display()),
        })
    }

    #[test]
    fn link_flags_come_last_and_only_when_there_is_a_link() {
        assert_eq!(
            plan("mpicc", "/p", "a.c -o a").unwrap(),
            "run cc a.c -o a -I/p/include -L/p/lib -Wl,-rpath,/p/lib -lmpi"
        );
        assert_eq!(plan("mpic++", "/p", "-cxx=clang++ -c a.cc").unwrap(), "run clang++ -c a.cc -I/p/include");
        assert_eq!(plan("mpicc", "/p", "-v").unwrap(), "run cc -v -I/p/include");
    }

    #[test]
    fn queries_are_answered_in_every_spelling() {
        for (query, answer) in [
            ("-show", "cc -I/p/include -DMPI_ABI -L/p/lib -Wl,-rpath,/p/lib -lmpi_abi"),
            ("--showme -c", "cc -c -I/p/include -DMPI_ABI"),
            ("-compile_info", "cc -I/p/include -DMPI_ABI"),
            ("--showme:compile", "-I/p/include -DMPI_ABI"),
            ("-show-link-info", "-L/p/lib -Wl,-rpath,/p/lib -lmpi_abi"),
            ("-showme:libdirs", "/p/lib"),
        ] {
            assert_eq!(plan("mpicc_abi", "/p", query).unwrap(), answer);
        }
        assert!(plan("mpicc", "/p", "-showme:colour").unwrap_err().starts_with("-showme:colour is not a query"));
    }

    #[test]
    fn an_awkward_prefix_survives_a_shell() {
        let words = shlex::split(&plan("mpicc", "/a b,$c", "-showme:link").unwrap()).unwrap();
        assert_eq!(words, ["-L/a b,$c/lib", "-Xlinker", "-rpath", "-Xlinker", "/a b,$c/lib", "-lmpi"]);
    }
}
