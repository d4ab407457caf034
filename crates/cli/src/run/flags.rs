//! The launcher's flags, in the spellings of Open MPI and MPICH. Any of them may have one dash or two.

use clap::{Arg, ArgAction, Command, ValueHint};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Count,
    PerHost,
    Hosts,
    Hostfile,
    Export,
    Set,
    SetForAll,
    Folder,
    Path,
    BindTo,
    MapBy,
    RankBy,
    CpuSet,
    ReportBindings,
    Tag,
    Label,
    Output,
    MergeErrors,
    Input,
    Timeout,
    Explain,
    UniverseSize,
    NoOversubscribe,
    Parameter,
    Launcher,
    RemoteShell,
    Prefix,
    Interface,
    ProgramFile,
    Width,
    ExportList,
    /// Stands for other flags.
    Means(&'static [&'static str]),
    Ignore,
    Help,
    Version,
}

pub struct Flag {
    /// The first is the one that help shows.
    pub names: &'static [&'static str],
    pub values: &'static [&'static str],
    pub action: Action,
    /// Empty for flags that only other launchers' scripts have reason to use.
    help: &'static str,
}

macro_rules! flags {
    ($([$($name:literal)+] $($value:literal)* => $action:expr, $help:literal;)*) => {
        &[$(Flag { names: &[$($name),+], values: &[$($value),*], action: { use Action::*; $action }, help: $help }),*]
    };
}

static FLAGS: &[Flag] = flags! {
    ["np" "n" "c"] "COUNT" => Count, "How many ranks to start [default: one for each slot, or for each core]";
    ["ppn" "N" "npernode" "perhost"] "COUNT" => PerHost, "How many ranks to put on each host";
    ["host" "H" "hosts" "hostlist"] "HOST[:SLOTS],..." => Hosts, "The hosts to run on";
    ["hostfile" "f" "machinefile" "default-hostfile"] "FILE" => Hostfile, "A file of hosts, one a line";
    ["export" "x"] "NAME[=VALUE]" => Export, "Set or pass on a variable; NAME* passes on all that start so";
    ["env"] "NAME" "VALUE" => Set, "Set a variable for this program";
    ["genv"] "NAME" "VALUE" => SetForAll, "Set a variable for every program";
    ["wdir" "wd"] "FOLDER" => Folder, "The ranks' working folder";
    ["path"] "FOLDERS" => Path, "Look for the program here before PATH";
    ["bind-to"] "UNIT" => BindTo, "Confine each rank to a hwthread, core, numa node or socket [default: none]";
    ["map-by"] "UNIT[:PE=N]" => MapBy, "Deal ranks to each slot, node, core, numa node or socket; or ppr:N:UNIT";
    ["cpu-set" "cpu-list"] "CPUS" => CpuSet, "Use only these CPUs, as in 0-3,8";
    ["report-bindings" "display-map"] => ReportBindings, "Print each rank's host and CPUs";
    ["tag-output"] => Tag, "Start each line of output with [1,RANK]<stdout>: or <stderr>:";
    ["label" "l" "prepend-rank"] => Label, "Start each line of output with [RANK]";
    ["merge-stderr-to-stdout"] => MergeErrors, "Send the ranks' errors to standard output";
    ["stdin"] "RANK|none" => Input, "The rank that gets standard input [default: 0]";
    ["timeout"] "SECONDS" => Timeout, "End the job after this long, with status 124";
    ["explain"] => Explain, "At the end, print the path that each pair of ranks took, and why";
    ["usize"] "COUNT" => UniverseSize, "The value of MPI_UNIVERSE_SIZE";
    ["nooversubscribe" "no-oversubscribe"] => NoOversubscribe, "Refuse to start more ranks than there are slots";
    ["launcher" "bootstrap"] "ssh|slurm|fork" => Launcher, "How to reach other hosts; fork pretends to, on this one";
    ["launcher-exec" "bootstrap-exec"] "COMMAND" => RemoteShell, "The command to use in place of ssh";
    ["prefix"] "FOLDER" => Prefix, "Where Rankwire is installed on other hosts [default: where it is here]";
    ["iface"] "NAME" => Interface, "The network interface for traffic between hosts";
    ["configfile" "app"] "FILE" => ProgramFile, "Read programs and their flags from a file, one a line";
    ["mca" "gmca" "omca" "prtemca" "pmixmca"] "KEY" "VALUE" => Parameter, "Open MPI's tuning: accepted, and not needed";
    ["oversubscribe"] => Ignore, "Accepted: more ranks than cores just work";
    ["allow-run-as-root"] => Ignore, "Accepted: root just works";
    ["help" "h"] => Help, "Print help";
    ["version" "V" "info"] => Version, "Print the version";
    ["rank-by"] "UNIT" => RankBy, "";
    ["output"] "FORMAT" => Output, "";
    ["cpus-per-proc" "cpus-per-rank"] "COUNT" => Width, "";
    ["envlist" "genvlist"] "NAMES" => ExportList, "";
    ["pernode"] => Means(&["-ppn", "1"]), "";
    ["bynode" "rr"] => Means(&["--map-by", "node"]), "";
    ["bind-to-core"] => Means(&["--bind-to", "core"]), "";
    ["bind-to-socket"] => Means(&["--bind-to", "socket"]), "";
    ["bind-to-none"] => Means(&["--bind-to", "none"]), "";
    ["use-hwthread-cpus"] => Means(&["--map-by", ":HWTCPUS"]), "";
    ["quiet" "q" "verbose" "v" "byslot" "envall" "genvall" "enable-x" "disable-x" "noprefix" "display-allocation"
        "report-state-on-timeout" "get-stack-traces" "disable-hostname-propagation"] => Ignore, "";
    ["tune" "am" "demux" "rmk" "membind" "display"] "VALUE" => Ignore, "";
};

/// The flag that `word` spells, which may end in `=VALUE`.
pub fn find(word: &str) -> Result<&'static Flag, String> {
    let spelt = word.split('=').next().unwrap_or(word);
    let name = spelt.strip_prefix("--").or(spelt.strip_prefix('-')).unwrap_or(spelt);
    FLAGS.iter().find(|flag| flag.names.contains(&name)).ok_or_else(|| {
        let names = FLAGS.iter().flat_map(|flag| flag.names);
        let (nearest, _) = names
            .map(|known| (known, strsim::jaro_winkler(name, known)))
            .fold((&"help", 0.0), |best, next| if next.1 > best.1 { next } else { best });
        let dashes = if nearest.len() <= 2 { "-" } else { "--" };
        format!("unknown flag {spelt}; did you mean {dashes}{nearest}? (--help lists them)")
    })
}

/// The flags, for help, manual pages and completions.
pub fn describe(name: &'static str) -> Command {
    let flags = FLAGS.iter().filter(|flag| !flag.help.is_empty()).map(|flag| {
        let (mut shorts, longs): (Vec<&str>, Vec<&str>) = flag.names.iter().partition(|name| name.len() == 1);
        let arg = Arg::new(longs[0]).long(longs[0]).aliases(&longs[1..]).help(flag.help);
        let arg = arg.short(shorts.drain(..).find_map(|name| name.chars().next()));
        match flag.values {
            [] => arg.action(ArgAction::SetTrue),
            ["FILE" | "FOLDER"] => arg.value_names(flag.values).value_hint(ValueHint::AnyPath),
            values => arg.value_names(values).num_args(values.len()),
        }
    });
    let program = Arg::new("PROGRAM")
        .required(true)
        .num_args(1..)
        .trailing_var_arg(true)
        .value_hint(ValueHint::CommandWithArguments);
    Command::new(name)
        .about("Start the ranks of an MPI job")
        .disable_help_flag(true)
        .args(flags)
        .arg(program.help("The program and its arguments; a lone : starts another program's flags"))
        .after_help(
            "Any flag may have one dash or two. Examples:\n\n  mpirun -np 4 ./solver input.txt\n\n  \
             mpirun -H a:2,b:2 python train.py\n\n  mpirun -n 1 ./manager : -n 7 ./worker",
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_is_used_twice() {
        for (index, flag) in FLAGS.iter().enumerate() {
            assert!(flag.names.iter().all(|name| std::ptr::eq(find(name).unwrap(), &FLAGS[index])), "{:?}", flag.names);
        }
    }

    #[test]
    fn an_unknown_flag_gets_the_nearest() {
        for (typed, meant) in [("--oversubscrib", "--oversubscribe"), ("--bindto=core", "--bind-to"), ("-npp", "-np")] {
            assert!(find(typed).err().unwrap().contains(&format!("did you mean {meant}?")), "{typed}");
        }
    }
}
