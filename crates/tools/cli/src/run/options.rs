//! What the user asks of the launcher.

use super::hostfile::HostList;
use super::output_format::Format;
use super::rankfile::Rankfile;
use crate::control::{Inherit, OnFailure, Program};
use crate::topology::Unit;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// How ranks are dealt to hosts.
#[derive(Clone, Debug, Default)]
pub enum Mapping {
    /// Each host's slots are filled before the next one's.
    #[default]
    Fill,
    /// One rank to each host in turn.
    ByHost,
    /// One rank to each unit of every host in turn.
    Span,
    /// One rank to each entry of this list, or else of the usual one.
    Sequence(Option<HostList>),
    Rankfile(Option<Rankfile>),
    /// The index of each rank's host, in PMI's notation.
    RankMap(String),
}

/// How ranks are numbered once they have been dealt.
#[derive(Clone, Copy, Debug)]
pub enum Ranking {
    /// Host after host.
    Slot,
    /// One from each host in turn.
    Host,
    /// Unit after unit, of the kind that they were dealt to.
    Fill,
    FillUnit(Unit),
    /// One from each unit in turn, within each host or across all. With no unit, it is the one that they were dealt to.
    Unit {
        unit: Option<Unit>,
        spans: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub mapping: Mapping,
    pub ranking: Option<Ranking>,
    /// Replaces each host's slots. So does the binding's `run`, for each unit that ranks are dealt to.
    pub per_host: Option<u32>,
    /// Whether that number is a limit, as in Open MPI, or ranks go round the hosts again, as in Hydra.
    pub is_limit: bool,
}

/// One program with the flags that are its own.
#[derive(Debug, Default)]
pub struct Part {
    pub count: Option<u32>,
    /// From `--host`.
    pub hosts: HostList,
    pub hostfile: HostList,
    pub policy: Policy,
    pub program: Program,
}

/// What becomes of ranks for which there are no slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Excess {
    /// They go round the hosts again.
    #[default]
    Wrap,
    /// Each host gets as many more.
    Spread,
    Refuse,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RemoteStart {
    #[default]
    Ssh,
    Slurm,
    Fork,
}

#[derive(Debug, Default)]
pub struct Options {
    pub parts: Vec<Part>,
    /// The first hostfile or the allocation, for parts that have no list of their own.
    pub hosts: HostList,
    /// For when neither names any.
    pub default_hosts: HostList,
    pub added_hosts: HostList,
    pub ignores_allocation: bool,
    /// For a job that one on several hosts has spawned.
    pub shares_parents_slots: bool,
    /// Whether hosts are sorted by their slots, with the most first or last.
    pub most_slots_first: Option<bool>,
    pub excess: Excess,
    pub avoids_this_host: bool,
    /// Another name for this host.
    pub own_name: Option<String>,
    /// Whether each host is asked for its topology, and not only the first.
    pub hosts_differ: bool,
    pub variables: Vec<(OsString, Option<OsString>)>,
    pub inherit: Option<Inherit>,
    pub gpus_per_rank: Option<u32>,
    pub uses_mps: bool,
    /// Words to put before each program.
    pub exec_agent: Vec<OsString>,
    pub output: Format,
    pub input_rank: Option<u32>,
    pub timeout: Option<Duration>,
    pub on_failure: OnFailure,
    pub universe_size: Option<u32>,
    pub remote_start: Option<RemoteStart>,
    pub remote_shell: Option<String>,
    pub remote_shell_args: Option<String>,
    pub forwards_x11: bool,
    /// The most hosts that one process starts.
    pub branches: Option<u32>,
    pub prefix: Option<PathBuf>,
    pub reports_bindings: bool,
    pub reports_hosts: bool,
    pub reports_statuses: bool,
    pub pid_file: Option<PathBuf>,
    pub is_dry_run: bool,
    pub warnings: Vec<String>,
}
