//! Reading the launcher's command line.
//!
//! Many flags, parameters and variables only stand for other flags, whose words then take their place in the queue.

mod flags;
mod parameters;
mod placing;
mod values;
mod variables;
mod words;

pub use flags::describe;
pub use variables::exported;

use super::options::{Options, Part, RemoteStart};
use super::output_format::check_pattern;
use crate::control::{OnFailure, Program};
use flags::{Action, Variable};
use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;
use values::{count, keyword, setting, switch};
use words::Word;

/// Files may name each other, but not without end.
const MOST_FILES: u32 = 100;
const DELIMITER_KEY: &str = "mca_base_env_list_delimiter";

pub enum Request {
    Run(Box<Options>),
    Help,
    Version,
}

struct Parser {
    queue: VecDeque<Word>,
    options: Options,
    /// The program whose flags are being read.
    part: Part,
    files: u32,
    /// The variables that flags have set, which those in a tuning file do not replace.
    set_by_flags: Vec<OsString>,
}

/// `environment` has the variables that may stand for flags. The command line wins over them.
pub fn parse(args: Vec<OsString>, environment: &[(String, String)]) -> Result<Request, String> {
    let options = Options { input_rank: Some(0), ..Options::default() };
    let queue = Word::list("", args).into();
    let mut parser = Parser { queue, options, part: Part::default(), files: 0, set_by_flags: Vec::new() };
    let delimiter = environment.iter().find(|(name, _)| name.ends_with(DELIMITER_KEY)).map_or(";", |it| &it.1);
    for (name, value) in environment.iter().filter(|(_, value)| !value.is_empty()) {
        let flags = match name.strip_prefix("OMPI_MCA_").or(name.strip_prefix("PRTE_MCA_")) {
            Some(key) => parameters::open_mpi(key, value, delimiter),
            None => parameters::variable(name, value),
        };
        // A site's settings for another MPI must not stop the job.
        let flags = flags.and_then(|flags| Parser::check(&flags).map(|()| flags));
        match flags {
            Ok(flags) => parser.insert(Word::list(&format!("{name}: "), flags)),
            Err(problem) if name.ends_with("_TIMEOUT") || name.ends_with("file") => {
                return Err(format!("{name}: {problem}"));
            }
            Err(problem) => parser.options.warnings.push(format!("{name} is ignored: {problem}")),
        }
    }
    if let Some(request) = parser.read()? {
        return Ok(request);
    }
    if parser.options.parts.is_empty() || parser.part.count.is_some() {
        return Err("no program was given; try `mpirun -np 2 ./program`, or --help".into());
    }
    Ok(Request::Run(Box::new(parser.options)))
}

impl Parser {
    /// Tries flags on a parser of their own.
    fn check(flags: &[String]) -> Result<(), String> {
        let (options, part, set_by_flags) = Default::default();
        Self { queue: Word::list("", flags).into(), options, part, files: 0, set_by_flags }.read().map(drop)
    }

    fn insert(&mut self, words: Vec<Word>) {
        words.into_iter().rev().for_each(|word| self.queue.push_front(word));
    }

    /// Empties the queue, unless it asks for something other than a job.
    fn read(&mut self) -> Result<Option<Request>, String> {
        while let Some(Word { text, origin }) = self.queue.pop_front() {
            let outcome = match text {
                None => Ok(None),
                // A file's line may begin with the colon that parts it from the line before.
                Some(word) if word == ":" && !origin.is_empty() && self.part.count.is_none() => Ok(None),
                Some(word) if word == "--" || !word.as_bytes().starts_with(b"-") => {
                    self.read_program(word).map(|()| None)
                }
                Some(word) => self.read_flag(&word, &origin),
            };
            if let Some(request) = outcome.map_err(|problem| format!("{origin}{problem}"))? {
                return Ok(Some(request));
            }
        }
        Ok(None)
    }

    fn read_program(&mut self, first: OsString) -> Result<(), String> {
        let mut words = Vec::from_iter(Some(first).filter(|word| word != "--"));
        words.extend(std::iter::from_fn(|| self.queue.pop_front().filter(|word| !word.ends_a_program())?.text));
        match words.first().map(|name| name.to_string_lossy()).as_deref() {
            None | Some(":") => return Err("a program is missing before or after a lone :".into()),
            Some(name) if name.starts_with(['\u{2013}', '\u{2014}', '\u{2212}']) => {
                return Err(format!("{name:?} starts with a typographic dash; type - in its place"));
            }
            _ => self.part.program.words = words,
        }
        // Later programs are placed as the first is, unless they say otherwise.
        let first = self.options.parts.first().unwrap_or(&self.part);
        let program = Program { binding: first.program.binding.clone(), ..Program::default() };
        let next = Part { policy: first.policy.clone(), program, ..Part::default() };
        self.options.parts.push(std::mem::replace(&mut self.part, next));
        Ok(())
    }

    fn read_flag(&mut self, word: &OsString, origin: &str) -> Result<Option<Request>, String> {
        let (name, attached) = variables::split_assignment(word);
        let (name, mut values) = (name.to_string_lossy(), Vec::from_iter(attached.map(OsString::from)));
        let flag = flags::find(&name)?;
        // Hydra also takes `-genv NAME=VALUE`.
        let is_whole = |values: &[OsString]| {
            matches!(flag.action, Action::Env(Variable::Set { .. }))
                && values.iter().any(|it| it.as_bytes().contains(&b'='))
        };
        while values.len() < flag.values.len() && !is_whole(&values) {
            let value = self.queue.pop_front().and_then(|word| word.text);
            values.push(value.ok_or_else(|| format!("{name} needs {}", flag.values.join(" and ")))?);
        }
        match flag.action {
            Action::Refused => Err(format!("{name} is not supported: {}", flag.help)),
            _ if values.len() > flag.values.len() => Err(format!("{name} takes no value")),
            Action::Help => Ok(Some(Request::Help)),
            Action::Version => Ok(Some(Request::Version)),
            action => self
                .apply(action, &values, &format!("{origin}{name}: "))
                .map(|()| None)
                .map_err(|why| format!("{name}: {why}")),
        }
    }

    /// `origin` is that of any words which the flag stands for.
    fn apply(&mut self, action: Action, values: &[OsString], origin: &str) -> Result<(), String> {
        let value = values.first().cloned().unwrap_or_default();
        let (text, options, part) = (&*value.to_string_lossy(), &mut self.options, &mut self.part);
        match action {
            Action::Place(flag) => placing::apply(flag, &value, options, part)?,
            Action::Env(flag) => self.set_variables(flag, values, origin)?,
            Action::Folder => part.program.folder = Some(value.clone().into()),
            Action::Path => part.program.path = Some(value.clone()),
            Action::Mps => options.uses_mps = true,
            Action::Gpus => options.gpus_per_rank = (text != "auto").then(|| count(text)).transpose()?,
            Action::ExecAgent => {
                options.exec_agent =
                    shlex::split(text).ok_or("a quote is not closed")?.into_iter().map(Into::into).collect();
            }
            Action::Output => text.split(',').try_for_each(|word| self.set_output(word))?,
            Action::OutputFolder => self.set_output(&format!("directory={text}"))?,
            Action::OutputPattern { for_errors } => {
                options.output.files[usize::from(for_errors)] = Some(check_pattern(text)?)
            }
            Action::LinePrefix => options.output.tag = Some(check_pattern(text)?),
            Action::Input if text == "none" => options.input_rank = None,
            Action::Input => {
                let unsupported = |_| format!("{text:?} is not supported: name one rank, or none");
                options.input_rank = Some(text.parse().map_err(unsupported)?);
            }
            Action::Display => {
                for word in text.split([',', ':']) {
                    match setting(word, "allocation bindings map map-devel topo cpus parseable")?.0 {
                        "allocation" => options.reports_hosts = true,
                        _ => options.reports_bindings = true,
                    }
                }
            }
            Action::ReportStatuses => options.reports_statuses = true,
            Action::ReportPid => options.pid_file = Some(value.clone().into()),
            Action::Timeout => {
                let seconds = text.parse().ok().filter(|seconds| (0.0..1e9).contains(seconds));
                let seconds: f64 = seconds.ok_or_else(|| format!("{text:?} is not a number of seconds"))?;
                options.timeout = (seconds > 0.0).then(|| Duration::from_secs_f64(seconds));
            }
            Action::RuntimeOptions => text.split(',').try_for_each(|word| self.set_runtime_option(word, origin))?,
            Action::ErrorHandler => _ = keyword(text, "mpi_errors_are_fatal mpi_errors_abort")?,
            Action::UniverseSize if text.eq_ignore_ascii_case("system") => options.universe_size = None,
            Action::UniverseSize if text.eq_ignore_ascii_case("infinite") => {
                options.universe_size = Some(rankwire_pmi::MAX_RANKS)
            }
            Action::UniverseSize => options.universe_size = Some(count(text)?),
            Action::Parameter => self.set_parameter(text, &values[1], origin)?,
            Action::TuneFile | Action::ProgramFile if self.files == MOST_FILES => {
                return Err(format!("more than {MOST_FILES} files have been read; does one name itself?"));
            }
            Action::TuneFile => {
                let files = text.split(',').map(|file| words::tune_file(file.as_ref()));
                let words = files.collect::<Result<Vec<_>, _>>()?.concat();
                self.files += 1;
                self.insert(words);
            }
            Action::ProgramFile => {
                self.files += 1;
                self.insert(words::program_file(value.as_ref())?);
            }
            Action::Launcher => {
                options.remote_start = Some(match keyword(text, "ssh rsh slurm srun fork")? {
                    "ssh" | "rsh" => RemoteStart::Ssh,
                    "fork" => RemoteStart::Fork,
                    _ => RemoteStart::Slurm,
                });
            }
            Action::RemoteShell => options.remote_shell = Some(text.into()),
            Action::RemoteShellArgs => options.remote_shell_args = Some(text.into()),
            Action::X11(forwards) => options.forwards_x11 = forwards,
            Action::Branches => {
                options.branches = Some(if ["0", "-1"].contains(&text) { u32::MAX } else { count(text)? })
            }
            Action::Prefix => options.prefix = Some(value.clone().into()),
            Action::Means(words) => self.insert(Word::list(origin, words.iter().map(|word| word.replace("{}", text)))),
            Action::Unneeded | Action::Refused | Action::Help | Action::Version => {}
        }
        Ok(())
    }

    fn set_variables(&mut self, flag: Variable, values: &[OsString], origin: &str) -> Result<(), String> {
        if let Variable::Export | Variable::Set { .. } = flag {
            let assignment = values.join("=".as_ref());
            let (name, value) = variables::split_assignment(&assignment);
            match origin.contains(", line ") && flag == Variable::Export && self.options.parts.is_empty() {
                true if self.set_by_flags.iter().any(|set| set == name) => return Ok(()),
                true => {}
                false => self.set_by_flags.push(name.into()),
            }
            // Intel MPI's scripts place ranks through variables.
            if let (Some(name), Some(value)) = (name.to_str().filter(|name| name.starts_with("I_MPI_P")), value) {
                self.insert(Word::list(
                    &format!("{origin}{name}: "),
                    parameters::variable(name, &value.to_string_lossy())?,
                ));
            }
        }
        variables::apply(flag, values, &mut self.options, &mut self.part)
    }

    fn set_parameter(&mut self, key: &str, value: &OsString, origin: &str) -> Result<(), String> {
        // The delimiter may be given after the list.
        let mut later =
            self.queue.iter().filter_map(|word| word.text.as_ref()).skip_while(|word| *word != DELIMITER_KEY);
        let earlier =
            self.options.variables.iter().rfind(|(name, _)| name.as_bytes().ends_with(DELIMITER_KEY.as_bytes()));
        let delimiter = later.nth(1).or(earlier.and_then(|(_, value)| value.as_ref())).and_then(|it| it.to_str());
        let flags = parameters::open_mpi(key, &value.to_string_lossy(), delimiter.unwrap_or(";"))?;
        // As under Open MPI, the ranks see it. A launcher that one of them runs takes no flag from there.
        self.options.variables.push((format!("OMPI_MCA_{key}").into(), Some(value.clone())));
        self.insert(Word::list(&format!("{origin}{key}: "), flags));
        Ok(())
    }

    fn set_output(&mut self, directive: &str) -> Result<(), String> {
        const KNOWN: &str = "tag tag-detailed tag-fullname rank timestamp merge-stderr-to-stdout directory filename nocopy nojobid raw copy";
        let (format, mut words) = (&mut self.options.output, directive.split(':').filter(|word| !word.is_empty()));
        let job = if directive.to_lowercase().contains(":nojobid") { "" } else { "1/" };
        words.try_for_each(|word| {
            match setting(word, KNOWN)? {
                ("tag" | "tag-fullname", _) => format.tag = Some("[1,%r]<%S>: ".into()),
                ("tag-detailed", _) => format.tag = Some("[1,%r][%h]<%S>: ".into()),
                ("rank", _) => format.tag = Some("[%r]<%S>: ".into()),
                ("timestamp", _) => format.has_timestamps = true,
                ("merge-stderr-to-stdout", _) => format.merges_errors = true,
                (kind @ ("directory" | "filename"), "") => return Err(format!("{kind} needs =NAME")),
                (kind @ ("directory" | "filename"), name) => {
                    let name = name.replace('%', "%%");
                    let files = match kind {
                        "directory" => ["stdout", "stderr"].map(|stream| format!("{name}/{job}rank.%R/{stream}")),
                        _ => ["out", "err"].map(|stream| format!("{name}.1.%R.{stream}")),
                    };
                    format.files = files.map(Some);
                    format.copies.get_or_insert(true);
                }
                ("nocopy", _) => format.copies = Some(false),
                _ => {}
            }
            Ok(())
        })
    }

    fn set_runtime_option(&mut self, word: &str, origin: &str) -> Result<(), String> {
        const KNOWN: &str = "error-nonzero-status abort-nonzero-status recoverable donotlaunch exec-agent timeout \
                             show-progress output-proctable default-exec-agent spawn-timeout report-state-on-timeout \
                             get-stack-traces report-child-jobs-separately aggregate-help fwd-environment";
        let on_failure = &mut self.options.on_failure;
        match setting(word, KNOWN)? {
            ("error-nonzero-status" | "abort-nonzero-status", on) if !switch(on)? => {
                *on_failure = OnFailure::IgnoreStatus
            }
            ("recoverable", on) if switch(on)? => *on_failure = OnFailure::GoOn,
            ("donotlaunch", _) => self.options.is_dry_run = true,
            ("output-proctable", _) => self.options.reports_bindings = true,
            ("fwd-environment", on) if !switch(on)? => self.insert(Word::list(origin, ["-genvlist", ""])),
            (flag @ ("exec-agent" | "timeout"), value) => {
                self.insert(Word::list(origin, [&format!("--{flag}"), value]))
            }
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn options(line: &str) -> Result<Options, String> {
        match parse(line.split(' ').map(Into::into).collect(), &[])? {
            Request::Run(options) => Ok(*options),
            _ => panic!("{line} runs nothing"),
        }
    }

    #[test]
    fn flags_stop_at_the_program_and_start_again_after_a_colon() {
        let options = options("--np=2 -genv A=1=2 -env B -x a -n 9 : -c 3 -wdir /x -x C=3 -- -b").unwrap();
        let [first, second] = &options.parts[..] else { panic!("{options:?}") };
        assert_eq!((first.count, second.count), (Some(2), Some(3)));
        assert_eq!(first.program.words, ["a", "-n", "9"]);
        assert_eq!(second.program.words, ["-b"]);
        assert_eq!(options.variables, [("A".into(), Some("1=2".into()))]);
        assert_eq!(first.program.variables, [("B".into(), Some("-x".into()))]);
        assert_eq!((second.program.variables.len(), &second.program.folder), (1, &Some("/x".into())));
    }

    #[test]
    fn bad_values_are_quoted_and_what_cannot_be_honoured_is_refused_by_name() {
        for (line, message) in [
            ("-n 0 a", "-n: \"0\" is not a whole number from 1 to 16777216"),
            ("-n a.out", "-n: \"a.out\" is not a whole number"),
            ("--bind-to gpu a", "--bind-to: \"gpu\" is not supported; use one of hwthread, core"),
            ("--map-by dist:device=mlx5_0 a", "--map-by: \"dist\" is not supported"),
            ("--output xml a", "--output: \"xml\" is not supported"),
            ("--xterm 0 a", "--xterm is not supported"),
            ("--stdin all a", "--stdin: \"all\" is not supported"),
            ("--mca rmaps_rank_file_physical 1 a", "--mca: rmaps_rank_file_physical is not supported"),
            ("--mca rmaps_base_mapping_policy up a", "--mca: rmaps_base_mapping_policy: --map-by: \"up\" is not"),
            ("-outfile-pattern %u a", "-outfile-pattern: %u is not"),
            ("--timeout inf a", "--timeout: \"inf\" is not a number of seconds"),
            ("--cpu-set 0-99999999 a", "--cpu-set: \"0-99999999\" is not a list"),
            ("-x RANKWIRE_GPU=maybe a", "-x: RANKWIRE_GPU=\"maybe\" is not valid"),
            ("--mca btl", "--mca needs KEY and VALUE"),
            ("--explain=yes a", "--explain takes no value"),
            ("\u{2013}n 2 a", "\"\u{2013}n\" starts with a typographic dash"),
            ("-n 2", "no program was given"),
            ("-n 2 : a", "a program is missing"),
        ] {
            let error = options(line).unwrap_err();
            assert!(error.starts_with(message), "{line}: {error}");
        }
    }
}
