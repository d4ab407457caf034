//! The compiler wrappers, which also answer build tools' questions in MPICH's and Open MPI's spellings.

use crate::{VERSION, prefix};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

/// With one of these, the compiler stops before linking.
const NO_LINK: [&str; 6] = ["-c", "-E", "-S", "-M", "-MM", "-fsyntax-only"];

#[derive(Clone, Copy)]
pub struct Wrapper {
    language: &'static str,
    compiler: &'static str,
    /// Variables that name another compiler.
    variables: [&'static str; 2],
    /// The header serves both binary interfaces, and is told which by a macro.
    defines: &'static [&'static str],
    library: &'static str,
}

impl Wrapper {
    pub const C: Self =
        Self { language: "C", compiler: "cc", variables: ["MPICH_CC", "OMPI_CC"], defines: &[], library: "mpi" };
    pub const CXX: Self = Self { language: "C++", compiler: "c++", variables: ["MPICH_CXX", "OMPI_CXX"], ..Self::C };

    pub fn named(name: &str) -> Option<Self> {
        let wrapper = match name.strip_suffix("_abi").unwrap_or(name) {
            "mpicc" => Self::C,
            "mpicxx" | "mpic++" => Self::CXX,
            _ => return None,
        };
        Some(if name.ends_with("_abi") {
            Self { defines: &["-DMPI_ABI"], library: "mpi_abi", ..wrapper }
        } else {
            wrapper
        })
    }

    pub fn describe(self, name: &'static str) -> clap::Command {
        let Self { language, compiler, variables: [mpich, open_mpi], .. } = self;
        clap::Command::new(name)
            .about(format!("Compile and link a {language} program that uses MPI"))
            .arg(clap::Arg::new("ARGUMENTS").num_args(..).allow_hyphen_values(true).help("The compiler's arguments"))
            .after_help(format!(
                "The compiler is {compiler}, unless {mpich} or {open_mpi} names another. -show prints the command \
                 instead of running it; -showme:compile and -showme:link print only the flags."
            ))
    }

    pub fn run(self, args: Vec<OsString>) -> ExitCode {
        let chosen = self
            .variables
            .iter()
            .filter_map(|name| shlex::split(&std::env::var(name).ok()?))
            .find(|words| !words.is_empty());
        let root = prefix::root();
        match self.plan(&root, chosen, args) {
            Err(message) => crate::fail("rankwire", &message, 2),
            Ok(_) if !root.join("include").join("mpi.h").exists() => {
                let message = format!(
                    "{} has no mpi.h: install the whole of Rankwire to compile C",
                    root.join("include").display()
                );
                crate::fail("rankwire", &message, 1)
            }
            Ok(Plan::Print(text)) => crate::print(&(text + "\n")),
            Ok(Plan::Run(words)) => {
                let error = Command::new(&words[0]).args(&words[1..]).exec();
                let message =
                    format!("cannot run the compiler {:?}: {error}; name one in {}", words[0], self.variables[0]);
                crate::fail("rankwire", &message, 127)
            }
        }
    }

    fn plan(self, root: &Path, mut chosen: Option<Vec<String>>, args: Vec<OsString>) -> Result<Plan, String> {
        let (mut query, mut passed) = (None, Vec::new());
        for arg in args {
            let text = arg.to_string_lossy();
            if let Some(compiler) = text.strip_prefix("-cc=").or(text.strip_prefix("-cxx=")) {
                chosen = shlex::split(compiler).filter(|words| !words.is_empty());
            } else if let Some(name) = query_name(&text) {
                query = Some(name);
            } else {
                passed.push(arg);
            }
        }
        let compiler: Vec<OsString> =
            chosen.unwrap_or(vec![self.compiler.into()]).into_iter().map(Into::into).collect();
        let (include, lib) = (root.join("include"), root.join("lib"));
        let compile: Vec<_> = [joined("-I", &include)].into_iter().chain(self.defines.iter().map(Into::into)).collect();
        let mut link = vec![joined("-L", &lib)];
        // nvcc has no `-Wl`, and `-Wl` would cut a folder's name at a comma.
        if Path::new(&compiler[0]).ends_with("nvcc") || lib.to_string_lossy().contains(',') {
            link.extend(["-Xlinker".into(), "-rpath".into(), "-Xlinker".into(), lib.clone().into()]);
        } else {
            link.push(joined("-Wl,-rpath,", &lib));
        }
        link.push(joined("-l", Path::new(self.library)));
        let stops_early = passed.iter().any(|arg| NO_LINK.iter().any(|flag| arg == flag));
        let has_input = passed.iter().any(|arg| arg == "-" || is_input(&arg.to_string_lossy()));
        let whole = |links: bool| [&compiler[..], &passed, &compile, if links { &link } else { &[] }].concat();
        let Some(query) = query else { return Ok(Plan::Run(whole(has_input && !stops_early))) };
        let folder = |path: &PathBuf| vec![OsString::from(path)];
        let words = match query.as_str() {
            "show" | "showme" => whole(!stops_early),
            "compile-info" => whole(false),
            "link-info" => whole(true),
            "showme:compile" | "show-compile-info" => compile,
            "showme:link" | "show-link-info" => link,
            "showme:command" => compiler,
            "showme:incdirs" => folder(&include),
            "showme:libdirs" => folder(&lib),
            "showme:libs" => vec![self.library.into()],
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

#[derive(Debug, PartialEq)]
enum Plan {
    Print(String),
    Run(Vec<OsString>),
}

fn query_name(arg: &str) -> Option<String> {
    let name = arg.strip_prefix("--").or(arg.strip_prefix('-'))?.replace('_', "-");
    let known = ["show", "compile-info", "link-info", "show-compile-info", "show-link-info"];
    (known.contains(&name.as_str()) || name.starts_with("showme")).then_some(name)
}

/// Whether an argument gives the linker work. Without any, as in `mpicc -v`, our library would start a link.
fn is_input(arg: &str) -> bool {
    !arg.starts_with('-') || arg.starts_with("-l") || arg.starts_with("-Wl,")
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
        let args = args.split_whitespace().map(Into::into).collect();
        Wrapper::named(name).unwrap().plan(Path::new(root), None, args).map(|plan| match plan {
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
