//! Reading the launcher's command line.

use super::flags::{self, Action};
use super::hostfile::{self, Host};
use super::output::Tags;
use super::units::cpu_list;
use crate::link::Program;
use crate::node::{Binding, Unit};
use rankwire_pmi::MAX_RANKS;
use rankwire_settings::{INTERNAL_PREFIX, Settings, TABLE};
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

pub enum Request {
    Run(Box<Options>),
    Help,
    Version,
}

/// One program with the flags that are its own.
#[derive(Debug, Default)]
pub struct Part {
    pub count: Option<u32>,
    pub hosts: Vec<Host>,
    pub program: Program,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    #[default]
    Ssh,
    Slurm,
    Fork,
}

#[derive(Debug, Default)]
pub struct Options {
    pub parts: Vec<Part>,
    /// The hostfile's hosts, for parts that name none.
    pub hosts: Vec<Host>,
    pub per_host: Option<u32>,
    /// Ranks go to hosts in turn, instead of filling one after another.
    pub by_host: bool,
    pub no_oversubscribe: bool,
    pub binding: Binding,
    /// Hardware threads count as cores.
    pub threads: bool,
    pub variables: Vec<(OsString, OsString)>,
    pub tags: Tags,
    pub merge_errors: bool,
    pub input_rank: Option<u32>,
    pub timeout: Option<Duration>,
    pub universe_size: Option<u32>,
    pub reach: Option<Reach>,
    pub remote_shell: Option<String>,
    pub remote_shell_args: Option<String>,
    pub prefix: Option<PathBuf>,
    pub warnings: Vec<String>,
    /// `--bind-to` was given, so `--map-by` implies nothing about it.
    pub bound: bool,
    read_program_file: bool,
}

pub fn parse(args: Vec<OsString>) -> Result<Request, String> {
    let mut options = Options { input_rank: Some(0), ..Options::default() };
    let (mut args, mut part) = (VecDeque::from(args), Part::default());
    if let Some(limit) = std::env::var_os("MPIEXEC_TIMEOUT").filter(|limit| !limit.is_empty()) {
        options
            .apply(Action::Timeout, &[limit], &mut part, &mut args)
            .map_err(|reason| format!("MPIEXEC_TIMEOUT: {reason}"))?;
    }
    while let Some(word) = args.pop_front() {
        if word == "--" || !word.as_bytes().starts_with(b"-") {
            part.program.words.extend(Some(word).filter(|word| word != "--"));
            part.program.words.extend(std::iter::from_fn(|| args.pop_front().filter(|word| word != ":")));
            if part.program.words.first().is_none_or(|name| name == ":") {
                return Err("a program is missing before or after a lone :".into());
            }
            options.parts.push(std::mem::take(&mut part));
            continue;
        }
        let (name, attached) = split_assignment(&word);
        let (name, mut values) = (name.to_string_lossy(), Vec::from_iter(attached.map(OsString::from)));
        let flag = flags::find(&name)?;
        // MPICH also takes `-genv NAME=VALUE`.
        let sets_variable = matches!(flag.action, Action::Set | Action::SetForAll);
        while values.len() < flag.values.len()
            && !(sets_variable && values.first().is_some_and(|first| first.as_bytes().contains(&b'=')))
        {
            values.push(args.pop_front().ok_or_else(|| format!("{name} needs {}", flag.values.join(" and ")))?);
        }
        match flag.action {
            _ if values.len() > flag.values.len() => return Err(format!("{name} takes no value")),
            Action::Help => return Ok(Request::Help),
            Action::Version => return Ok(Request::Version),
            action => {
                options.apply(action, &values, &mut part, &mut args).map_err(|reason| format!("{name}: {reason}"))?
            }
        }
    }
    if options.parts.is_empty() || part.count.is_some() {
        return Err("no program was given; try `mpirun -np 2 ./program`, or --help".into());
    }
    if !options.bound && (options.binding.width.is_some() || options.binding.across.is_some()) {
        let core = if options.threads { Unit::Thread } else { Unit::Core };
        options.binding.to = options.binding.width.map(|_| core).or(options.binding.across);
    }
    Ok(Request::Run(Box::new(options)))
}

impl Options {
    fn apply(
        &mut self,
        action: Action,
        values: &[OsString],
        part: &mut Part,
        rest: &mut VecDeque<OsString>,
    ) -> Result<(), String> {
        let value = values.first().cloned().unwrap_or_default();
        let text = &*value.to_string_lossy();
        let mut insert = |words: Vec<OsString>| words.into_iter().rev().for_each(|word| rest.push_front(word));
        match action {
            Action::Count => part.count = Some(count(text)?),
            Action::PerHost => self.per_host = Some(count(text)?),
            Action::Hosts => part.hosts.extend(hostfile::parse_list(text)?),
            Action::Hostfile => self.hosts.extend(hostfile::read(value.as_ref())?),
            // As in Open MPI, one before the first program is for all of them.
            Action::Export if self.parts.is_empty() => self.variables.extend(exported(&value, &mut self.warnings)?),
            Action::Export => part.program.variables.extend(exported(&value, &mut self.warnings)?),
            Action::ExportList => insert(text.split(',').flat_map(|name| ["-x".into(), name.into()]).collect()),
            Action::Set => part.program.variables.extend(exported(&values.join(OsStr::new("=")), &mut self.warnings)?),
            Action::SetForAll => self.variables.extend(exported(&values.join(OsStr::new("=")), &mut self.warnings)?),
            Action::Explain => self.variables.push(("RANKWIRE_EXPLAIN".into(), "on".into())),
            Action::Interface => self.variables.push(("UCX_NET_DEVICES".into(), value)),
            Action::Folder => part.program.folder = Some(value.into()),
            Action::Path => part.program.path = Some(value),
            Action::BindTo => self.bind_to(&text.to_lowercase())?,
            Action::MapBy => self.map_by(&text.to_lowercase())?,
            Action::RankBy => self.by_host |= text.starts_with("node"),
            Action::Width => self.binding.width = Some(count(text)?),
            Action::CpuSet => self.binding.within = cpu_list(text, ',')?,
            Action::ReportBindings => self.binding.report = true,
            Action::Tag => self.tags = Tags::Stream,
            Action::Label => self.tags = Tags::Rank,
            Action::MergeErrors => self.merge_errors = true,
            Action::Output => match text.to_lowercase().as_str() {
                "tag" => self.tags = Tags::Stream,
                "merge-stderr-to-stdout" | "merge" => self.merge_errors = true,
                "raw" | ":raw" => {}
                _ => return Err(format!("{text:?} is not supported; use tag or merge-stderr-to-stdout")),
            },
            Action::Input if text == "none" => self.input_rank = None,
            Action::Input => {
                self.input_rank = Some(text.parse().map_err(|_| format!("{text:?} is not a rank or none"))?)
            }
            Action::Timeout => {
                let seconds = text.parse().ok().filter(|seconds| (0.0..1e9).contains(seconds));
                let seconds: f64 = seconds.ok_or_else(|| format!("{text:?} is not a number of seconds"))?;
                self.timeout = (seconds > 0.0).then(|| Duration::from_secs_f64(seconds));
            }
            Action::UniverseSize => self.universe_size = Some(count(text)?),
            Action::NoOversubscribe => self.no_oversubscribe = true,
            Action::Parameter => match text {
                "plm_rsh_agent" | "plm_ssh_agent" | "orte_rsh_agent" => {
                    self.remote_shell = values[1].to_str().map(Into::into)
                }
                "plm_rsh_args" | "plm_ssh_args" => self.remote_shell_args = values[1].to_str().map(Into::into),
                "orte_default_hostfile" | "prte_default_hostfile" => {
                    self.hosts.extend(hostfile::read(values[1].as_ref())?)
                }
                _ => {}
            },
            Action::Launcher => {
                self.reach = Some(match text {
                    "ssh" | "rsh" => Reach::Ssh,
                    "slurm" => Reach::Slurm,
                    "fork" => Reach::Fork,
                    _ => return Err(format!("{text:?} is not ssh, slurm or fork")),
                });
            }
            Action::RemoteShell => self.remote_shell = Some(text.into()),
            Action::Prefix => self.prefix = Some(value.into()),
            Action::ProgramFile if std::mem::replace(&mut self.read_program_file, true) => {
                return Err("give only one".into());
            }
            Action::ProgramFile => insert(program_file(value.as_ref())?),
            Action::Means(words) => insert(words.iter().map(Into::into).collect()),
            Action::Ignore | Action::Help | Action::Version => {}
        }
        Ok(())
    }
}

pub fn count(text: &str) -> Result<u32, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_RANKS).contains(count));
    count.ok_or_else(|| format!("{text:?} is not a whole number from 1 to {MAX_RANKS}"))
}

fn split_assignment(word: &OsStr) -> (&OsStr, Option<&OsStr>) {
    let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    (halves.next().unwrap_or_default(), halves.next())
}

/// The variables that `NAME`, `NAME*` or `NAME=VALUE` stands for.
fn exported(word: &OsStr, warnings: &mut Vec<String>) -> Result<Vec<(OsString, OsString)>, String> {
    let (name, value) = split_assignment(word);
    let Some(value) = value else {
        let start = name.as_bytes().strip_suffix(b"*");
        let chosen = |known: &OsStr| start.map_or(known == name, |start| known.as_bytes().starts_with(start));
        return Ok(std::env::vars_os().filter(|(known, _)| chosen(known)).collect());
    };
    let text = name.to_string_lossy();
    if text.is_empty() {
        return Err(format!("{word:?} names no variable"));
    }
    if text.starts_with("RANKWIRE_") && !text.starts_with(INTERNAL_PREFIX) && !value.is_empty() {
        match Settings::default().set(&text, &value.to_string_lossy()) {
            Err(error) if TABLE.iter().any(|row| row.name == text) => return Err(error.to_string()),
            misspelt => warnings.extend(misspelt.err().map(|warning| warning.to_string())),
        }
    }
    Ok(vec![(name.into(), value.into())])
}

fn program_file(file: &std::path::Path) -> Result<Vec<OsString>, String> {
    let text = hostfile::read_text(file)?;
    let lines = text.lines().enumerate().map(|(index, line)| {
        shlex::split(line).ok_or_else(|| format!("{}, line {}: a quote is not closed", file.display(), index + 1))
    });
    let mut lines: Vec<_> = lines.collect::<Result<_, _>>()?;
    lines.retain(|words| !words.is_empty());
    Ok(lines.join(&":".to_owned()).into_iter().map(Into::into).collect())
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn options(line: &str) -> Result<Options, String> {
        match parse(line.split(' ').map(Into::into).collect())? {
            Request::Run(options) => Ok(*options),
            _ => panic!("{line} runs nothing"),
        }
    }

    #[test]
    fn flags_stop_at_the_program_and_start_again_after_a_colon() {
        let options =
            options("--np=2 -genv A=1=2 --mca btl ^tcp -env B -x a -n 9 : -c 3 -wdir /x -x C=3 -- -b").unwrap();
        let [first, second] = &options.parts[..] else { panic!("{options:?}") };
        assert_eq!((first.count, second.count), (Some(2), Some(3)));
        assert_eq!(
            (&first.program.words[..], &second.program.words[..]),
            (&["a", "-n", "9"].map(Into::into)[..], &["-b".into()][..])
        );
        assert_eq!(options.variables, [("A".into(), "1=2".into())]);
        assert_eq!(first.program.variables, [("B".into(), "-x".into())]);
        assert_eq!((second.program.variables.len(), &second.program.folder), (1, &Some("/x".into())));
    }

    #[test]
    fn mapping_implies_binding_unless_told_otherwise() {
        let binding = |line| options(line).map(|options| (options.binding.to, options.binding.width)).unwrap();
        assert_eq!(binding("--map-by slot a"), (None, None));
        assert_eq!(binding("--map-by socket a"), (Some(Unit::Package), None));
        assert_eq!(binding("--map-by ppr:2:node:PE=4 a"), (Some(Unit::Core), Some(4)));
        assert_eq!(binding("-bind-to none --map-by core:OVERSUBSCRIBE a"), (None, None));
        assert_eq!(binding("-bind-to core:2 a"), (Some(Unit::Core), Some(2)));
    }

    #[test]
    fn bad_values_are_quoted() {
        for (line, message) in [
            ("-n 0 a", "-n: \"0\" is not a whole number from 1 to 16777216"),
            ("-n a.out", "-n: \"a.out\" is not a whole number"),
            ("--bind-to cpu a", "--bind-to: \"cpu\" is not none"),
            ("--timeout inf a", "--timeout: \"inf\" is not a number of seconds"),
            ("--cpu-set 0-99999999 a", "--cpu-set: \"0-99999999\" is not a list of CPUs"),
            ("-x RANKWIRE_GPU=maybe a", "-x: RANKWIRE_GPU=\"maybe\" is not valid"),
            ("--mca btl", "--mca needs KEY and VALUE"),
            ("--explain=yes a", "--explain takes no value"),
            ("-n 2", "no program was given"),
            ("-n 2 : a", "a program is missing"),
        ] {
            let error = options(line).unwrap_err();
            assert!(error.starts_with(message), "{line}: {error}");
        }
    }
}
