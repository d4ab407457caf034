//! The launcher's flags: those of Open MPI 4 and 5, Hydra and Intel MPI. Any of them may have one dash or two.
//!
//! Each is honoured, accepted because it is not needed, or refused. The manual's table is made from this one.

use clap::{Arg, ArgAction, Command, ValueHint};

/// Flags that decide where ranks run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placing {
    Count,
    PerHost { is_limit: bool },
    Hosts { keeps_order: bool },
    HostRanges,
    Hostfile { keeps_order: bool },
    DefaultHostfile,
    AddHosts,
    AddHostfile,
    ResourceManager,
    OrderHosts,
    OwnName,
    NoLocal,
    HostsDiffer,
    Oversubscribe,
    NoOversubscribe,
    MapBy,
    RankBy,
    BindTo,
    Width,
    CpuSet,
    Rankfile,
    RankMap,
    MemoryBinding,
}

/// Flags that decide a rank's variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variable {
    Export,
    Set { for_all: bool },
    Only { for_all: bool },
    Nothing { for_all: bool },
    Everything { for_all: bool },
    Unset { for_all: bool },
    Extend { at_front: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Place(Placing),
    Env(Variable),
    Folder,
    Path,
    Gpus,
    Mps,
    ExecAgent,
    Output,
    OutputFolder,
    OutputPattern {
        for_errors: bool,
    },
    LinePrefix,
    Input,
    Display,
    ReportStatuses,
    ReportPid,
    Timeout,
    RuntimeOptions,
    ErrorHandler,
    UniverseSize,
    Parameter,
    TuneFile,
    ProgramFile,
    Launcher,
    RemoteShell,
    RemoteShellArgs,
    X11(bool),
    Branches,
    Prefix,
    /// Stands for other flags, in which `{}` is its value.
    Means(&'static [&'static str]),
    Unneeded,
    Refused,
    Help,
    Version,
}

pub struct Flag {
    /// The first is the one that help shows.
    pub names: &'static [&'static str],
    pub values: &'static [&'static str],
    pub action: Action,
    /// What it does, why it is not needed, or what to use instead.
    pub help: &'static str,
}

macro_rules! flags {
    ($([$($name:literal)+] $($value:literal)* => $action:expr, $help:literal;)*) => {{
        #[allow(unused_imports)]
        use {Action::*, Placing::*, Variable::*};
        &[$(Flag { names: &[$($name),+], values: &[$($value),*], action: $action, help: $help }),*]
    }};
}

/// These are in `--help`.
static COMMON: &[Flag] = flags! {
    ["np" "n" "c"] "COUNT" => Place(Count), "How many ranks to start [default: one for each slot, or for each core]";
    ["ppn" "perhost" "grr"] "COUNT" => Place(PerHost { is_limit: false }), "Put this many ranks on each host in turn";
    ["npernode" "N"] "COUNT" => Place(PerHost { is_limit: true }), "Put at most this many ranks on each host";
    ["host" "H"] "HOST[:SLOTS],..." => Place(Hosts { keeps_order: false }), "The hosts to run on";
    ["hostfile"] "FILE" => Place(Hostfile { keeps_order: false }), "A file of hosts, one a line";
    ["export" "x" "set-env"] "NAME[=VALUE]" => Env(Export), "Set or pass on a variable; NAME* passes on all that start so";
    ["env"] "NAME" "VALUE" => Env(Set { for_all: false }), "Set a variable for this program";
    ["genv"] "NAME" "VALUE" => Env(Set { for_all: true }), "Set a variable for every program";
    ["wdir" "wd" "gwdir"] "FOLDER" => Folder, "The ranks' working folder";
    ["path"] "FOLDERS" => Path, "Look for the program here before PATH";
    ["map-by"] "UNIT[:PE=N]" => Place(MapBy), "Deal ranks to each slot, node, core, cache, numa node or socket; or ppr:N:UNIT, or seq";
    ["rank-by"] "UNIT" => Place(RankBy), "Number the ranks by slot, node, fill, span or a unit";
    ["bind-to" "binding"] "UNIT" => Place(BindTo), "Confine each rank to a hwthread, core, cache, numa node or socket [default: none]";
    ["cpu-set" "cpu-list"] "CORES" => Place(CpuSet), "Use only these cores, by logical number, as in 0-3,8";
    ["rankfile" "rf"] "FILE" => Place(Rankfile), "Take each rank's host and cores from a file";
    ["report-bindings" "display-map" "display-devel-map" "display-diffable-map" "print-rank-map" "output-proctable"]
        => Means(&["--display", "map"]), "Print each rank's host and CPUs";
    ["do-not-launch"] => Means(&["--runtime-options", "donotlaunch"]), "Print each rank's host and CPUs, and start nothing";
    ["tag-output"] => Means(&["--output", "tag"]), "Start each line of output with [1,RANK]<stdout>: or <stderr>:";
    ["label" "l" "prepend-rank"] => Means(&["-prepend-pattern", "[%r] "]), "Start each line of output with [RANK]";
    ["timestamp-output" "prepend-timestamp"] => Means(&["--output", "timestamp"]), "Start each line of output with the time";
    ["merge-stderr-to-stdout"] => Means(&["--output", "merge"]), "Send the ranks' errors to standard output";
    ["output-filename" "output-directory"] "FOLDER" => OutputFolder, "Also save each rank's output in FOLDER/1/rank.RANK/; takes :nocopy and :nojobid";
    ["stdin" "s"] "RANK|none" => Input, "The rank that gets standard input [default: 0]";
    ["timeout"] "SECONDS" => Timeout, "After this long, print the ranks' states and stacks, and end the job with status 124";
    ["profile"] => Means(&["-genv", "RANKWIRE_PROFILE=on"]), "At the end, print where the time in MPI went, and which rank the others waited for";
    ["profile-json"] "FILE" => Means(&["-genv", "RANKWIRE_PROFILE_JSON={}"]), "Write the profile as JSON";
    ["profile-html"] "FILE" => Means(&["-genv", "RANKWIRE_PROFILE_HTML={}"]), "Write the profile as a web page";
    ["trace"] "FILE" => Means(&["-genv", "RANKWIRE_TRACE={}"]), "Write every call and message in the Chrome trace format, which Perfetto opens";
    ["explain"] => Means(&["-genv", "RANKWIRE_EXPLAIN=on"]), "At the end, print the path that each pair of ranks took, and why";
    ["mps"] => Mps, "Run NVIDIA's MPS for the job, so that ranks that share a GPU do not take turns on it";
    ["usize"] "COUNT" => UniverseSize, "The value of MPI_UNIVERSE_SIZE";
    ["oversubscribe"] => Place(Oversubscribe), "Spread the ranks that have no slot evenly over the hosts; they run without it too";
    ["nooversubscribe" "no-oversubscribe"] => Place(NoOversubscribe), "Refuse to start more ranks than there are slots";
    ["launcher" "bootstrap"] "ssh|slurm|fork" => Launcher, "How to reach other hosts; fork pretends to, on this one";
    ["launcher-exec" "bootstrap-exec"] "COMMAND" => RemoteShell, "The command to use in place of ssh";
    ["prefix"] "FOLDER" => Prefix, "Where Rankwire is installed on other hosts [default: where it is here]";
    ["iface"] "NAME" => Means(&["-genv", "UCX_NET_DEVICES={}"]), "The network interface for traffic between hosts";
    ["configfile" "app"] "FILE" => ProgramFile, "Read programs and their flags from a file, one a line";
    ["mca" "gmca" "omca" "gomca" "prtemca" "pmixmca" "gpmixmca"] "KEY" "VALUE" => Parameter, "Open MPI's parameters: those that stand for a flag act as it, and tuning is not needed";
    ["help" "h"] => Help, "Print help";
    ["version" "V" "info"] => Version, "Print the version";
};

/// Only other launchers' scripts have reason to use these.
static RARE: &[Flag] = flags! {
    ["hosts" "hostlist"] "HOST[:SLOTS],..." => Place(Hosts { keeps_order: true }), "As --host, but a repeated host keeps its place in the order";
    ["f" "machinefile" "machine"] "FILE" => Place(Hostfile { keeps_order: true }), "As --hostfile, but a repeated host keeps its place in the order";
    ["default-hostfile"] "FILE" => Place(DefaultHostfile), "As --hostfile, but a host with no count has a slot for each core";
    ["hosts-group"] "RANGES" => Place(HostRanges), "Hosts as Slurm writes them: node[01-04]";
    ["add-host"] "HOST[:SLOTS],..." => Place(AddHosts), "Use these hosts as well";
    ["add-hostfile"] "FILE" => Place(AddHostfile), "Use this file's hosts as well";
    ["rmk"] "NAME" => Place(ResourceManager), "user ignores the scheduler's allocation; others are found unasked";
    ["order-nodes"] "ascending|descending" => Place(OrderHosts), "Sort the hosts by their slots";
    ["localhost"] "NAME" => Place(OwnName), "Another name for this host";
    ["nolocal" "skip-launch-node"] => Place(NoLocal), "Run no rank on this host";
    ["hetero-nodes"] => Place(HostsDiffer), "Ask each host for its sockets and cores, not only the first";
    ["rankmap"] "MAPPING" => Place(RankMap), "Each rank's host, as in (vector,(0,2,1))";
    ["ppr"] "N:UNIT" => Means(&["--map-by", "ppr:{}"]), "--map-by ppr:N:UNIT";
    ["npersocket"] "COUNT" => Means(&["--map-by", "ppr:{}:socket"]), "--map-by ppr:COUNT:socket";
    ["pernode"] => Means(&["--npernode", "1"]), "--npernode 1";
    ["bynode" "rr" "loadbalance"] => Means(&["--map-by", "node"]), "--map-by node";
    ["byslot"] => Means(&["--map-by", "slot"]), "--map-by slot";
    ["bycore"] => Means(&["--map-by", "core"]), "--map-by core";
    ["bysocket"] => Means(&["--map-by", "socket"]), "--map-by socket";
    ["bind-to-core"] => Means(&["--bind-to", "core"]), "--bind-to core";
    ["bind-to-socket"] => Means(&["--bind-to", "socket"]), "--bind-to socket";
    ["bind-to-none"] => Means(&["--bind-to", "none"]), "--bind-to none";
    ["use-hwthread-cpus"] => Means(&["--map-by", ":hwtcpus"]), "Count hardware threads as cores";
    ["cpus-per-proc" "cpus-per-rank"] "COUNT" => Place(Width), "Bind each rank to this many cores";
    ["membind"] "POLICY" => Place(MemoryBinding), "Take memory from these NUMA nodes: bind:LIST or interleave:LIST";
    ["gpus-per-proc"] "COUNT" => Gpus, "Show each rank of a host this many GPUs of its own";
    ["genvlist"] "NAMES" => Env(Only { for_all: true }), "Pass only these variables to other hosts";
    ["envlist"] "NAMES" => Env(Only { for_all: false }), "The same, for this program";
    ["genvnone"] => Env(Nothing { for_all: true }), "Pass on no variables, but for those of the login and the scheduler";
    ["envnone"] => Env(Nothing { for_all: false }), "The same, for this program";
    ["genvall" "genvuser"] => Env(Everything { for_all: true }), "Pass on all variables, which is the default";
    ["envall" "envuser"] => Env(Everything { for_all: false }), "The same, for this program";
    ["genvexcl" "unset-env"] "NAMES" => Env(Unset { for_all: true }), "Do not pass on these variables";
    ["envexcl"] "NAMES" => Env(Unset { for_all: false }), "The same, for this program";
    ["prepend-env"] "NAME[:]" "VALUE" => Env(Extend { at_front: true }), "Put VALUE and the separator before a variable's value";
    ["append-env"] "NAME[:]" "VALUE" => Env(Extend { at_front: false }), "Put the separator and VALUE after it";
    ["tune" "am"] "FILE,..." => TuneFile, "Read -x, --mca and KEY = VALUE lines from files";
    ["exec-agent"] "COMMAND" => ExecAgent, "Start each program through this command";
    ["output"] "WORD,..." => Output, "tag, tag-detailed, tag-fullname, timestamp, merge-stderr-to-stdout, dir=FOLDER or file=NAME; takes :nocopy";
    ["outfile-pattern" "outfile"] "PATTERN" => OutputPattern { for_errors: false }, "Send standard output to files: %r is the rank, %h the host, %p its index";
    ["errfile-pattern" "errfile"] "PATTERN" => OutputPattern { for_errors: true }, "The same, for standard error";
    ["prepend-pattern"] "PATTERN" => LinePrefix, "Start each line with this; %t is the time since the start";
    ["display"] "WORD,..." => Display, "map, bindings or allocation";
    ["display-allocation" "display-devel-allocation"] => Means(&["--display", "allocation"]), "Print the hosts and their slots";
    ["print-all-exitcodes"] => ReportStatuses, "At the end, print every rank's exit status";
    ["report-pid"] "FILE" => ReportPid, "Write the launcher's process id to a file, or to - or +, the standard streams";
    ["runtime-options" "rtos"] "WORD,..." => RuntimeOptions, "error-nonzero-status=false, recoverable, donotlaunch, exec-agent=COMMAND or timeout=SECONDS";
    ["disable-auto-cleanup" "enable-recovery"] => Means(&["--runtime-options", "recoverable"]), "Let the other ranks go on after one has failed";
    ["initial-errhandler"] "NAME" => ErrorHandler, "Only mpi_errors_are_fatal and mpi_errors_abort, which is how a job starts";
    ["bootstrap-exec-args"] "WORDS" => RemoteShellArgs, "More arguments for ssh";
    ["enable-x"] => X11(true), "Forward X11 through ssh";
    ["disable-x"] => X11(false), "Do not, which is the default";
    ["branch-count"] "COUNT" => Branches, "The most hosts that one process starts; 0 starts all from here [default: 32]";
    ["allow-run-as-root"] => Unneeded, "Root needs no flag";
    ["quiet" "q" "verbose" "v" "silent-abort" "show-progress" "prot" "display-topo" "d" "debug-devel" "debug-daemons"
        "debug-daemons-file" "leave-session-attached" "no-ready-msg"] => Unneeded, "The launcher prints only failures; see --explain";
    ["report-state-on-timeout" "get-stack-traces"] => Unneeded, "`--timeout` always prints the ranks' states and stacks";
    ["ordered-output"] => Unneeded, "Lines are always whole";
    ["noprefix" "no-app-prefix" "novm" "do-not-resolve" "use-regexp" "disable-recovery" "disable-hostname-propagation"
        "pmi-port" "pmi-aggregate" "pmi-noaggregate" "report-child-jobs-separately" "gpu" "tcp"]
        => Unneeded, "These tune parts of other launchers";
    ["demux" "topolib" "tmpdir" "personality" "max-vm-size" "spawn-timeout" "pmix-prefix" "app-pmix-prefix" "gpu-support"
        "memory-alloc-kinds"] "VALUE" => Unneeded, "So do these";
    ["xml" "xml-file" "xterm" "stream-buffering"] => Refused, "use --tag-output or --output-filename";
    ["debug" "debugger" "tv" "gdb" "gdb-args" "gtool" "gtoolfile" "aps" "stop-on-exec" "stop-in-init" "stop-in-app"]
        => Refused, "put the tool before the program, as in `mpirun -n 2 gdb -batch -ex run --args ./solver`";
    ["preload-binary" "preload-files" "set-cwd-to-session-dir" "hybrid-hosts"] => Refused, "every host needs the same paths; choose a folder with -wdir";
    ["continuous" "max-restarts" "with-ft"] => Refused, "a failed rank is never restarted; --enable-recovery lets the others go on";
    ["dvm" "hnp" "terminate" "system-server" "singleton" "keepalive" "report-uri" "report-events" "launch-agent"]
        => Refused, "each job starts daemons of its own; --prefix says where Rankwire is";
    ["ompi-server" "nameserver"] => Refused, "published names need no server";
    ["cartofile" "cf" "cpu-bind"] => Refused, "use --map-by, --bind-to or --rankfile";
    ["forward-signals" "set-sid"] => Refused, "the signals that reach the ranks are fixed";
    ["soft" "arch" "file" "pset" "umask" "index-argv-by-rank"] => Refused, "it has no equivalent";
};

fn all() -> impl Iterator<Item = &'static Flag> {
    COMMON.iter().chain(RARE)
}

fn with_dashes(name: &str) -> String {
    format!("{}{name}", if name.len() <= 2 { "-" } else { "--" })
}

/// The flag that `word` spells.
pub fn find(word: &str) -> Result<&'static Flag, String> {
    let name = word.strip_prefix("--").or(word.strip_prefix('-')).unwrap_or(word);
    all().find(|flag| flag.names.contains(&name)).ok_or_else(|| {
        let known = all().filter(|flag| flag.action != Action::Refused).flat_map(|flag| flag.names);
        let distances = known.map(|known| (strsim::osa_distance(name, known), known));
        match distances.min_by_key(|(distance, _)| *distance) {
            Some((distance, nearest)) if name.len() > 2 && distance <= (name.len() / 5).clamp(1, 2) => {
                format!("unknown flag {word}; did you mean {}? (--help lists them)", with_dashes(nearest))
            }
            _ => format!("unknown flag {word} (--help lists them)"),
        }
    })
}

/// The flags, for help, manual pages and completions.
pub fn describe(name: &'static str) -> Command {
    let flags = COMMON.iter().map(|flag| {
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
        for flag in all() {
            assert!(flag.names.iter().all(|name| std::ptr::eq(find(name).unwrap(), flag)), "{:?}", flag.names);
        }
    }

    #[test]
    fn an_unknown_flag_gets_a_suggestion_only_if_one_is_close() {
        let error = |typed| find(typed).err().unwrap();
        for (typed, meant) in [("--oversubscrib", "--oversubscribe"), ("--bindto", "--bind-to"), ("-npp", "-np")] {
            assert!(error(typed).contains(&format!("did you mean {meant}?")), "{typed}");
        }
        assert!(["--frobnicate", "-z", "--ntasks", "--gres"].iter().all(|typed| !error(typed).contains("did you")));
    }

    #[test]
    fn the_manual_lists_exactly_the_flags_that_there_are() {
        let row = |flag: &Flag| {
            let names: Vec<_> = flag.names.iter().map(|name| format!("`{}`", with_dashes(name))).collect();
            let values: String = flag.values.iter().map(|value| format!(" `{}`", value.replace('|', "\\|"))).collect();
            let status = match flag.action {
                Action::Unneeded => "not needed",
                Action::Refused => "refused",
                _ => "honoured",
            };
            format!("| {}{values} | {status} | {} |", names.join(", "), flag.help.replace('<', "\\<"))
        };
        let expected = all().map(row).collect::<Vec<_>>().join("\n");
        let manual = include_str!("../../../../../../docs/flags.md");
        assert!(manual.contains(&format!("|---|\n{expected}\n\n")), "the rows in docs/flags.md should be:\n{expected}");
    }
}
