//! The node's rank processes: what an exit means, and how they and all that they started are ended.

use crate::link::Failure;
use crate::system::{send_signal, signal_name};
use rankwire_pmi::process_tree::descendants;
use rustix::io::Errno;
use rustix::process::{WaitId, WaitIdOptions, WaitOptions, WaitStatus, wait, waitid};
use std::time::{Duration, Instant};

/// How long to wait for killed processes. One that is stuck in a driver may never go.
const REAP_TIMEOUT: Duration = Duration::from_secs(5);

/// How far a rank's latest MPI program has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    NotStarted,
    Running,
    Finalized,
}

/// What went wrong, if anything, when a rank exited, and whether that must end the job.
pub fn judge(who: &str, status: WaitStatus, stage: Stage) -> (Option<Failure>, bool) {
    let code = status.exit_status().unwrap_or(0) as u8;
    let (code, what, fatal) = match (status.terminating_signal(), code, stage) {
        (Some(libc::SIGKILL), ..) => {
            (128 + 9, "was killed by SIGKILL (by another process, or for lack of memory)".into(), true)
        }
        (Some(signal), ..) => (128 + signal as u8, format!("was killed by {}", signal_name(signal)), true),
        (None, 0, Stage::Running) => (1, "exited without calling MPI_Finalize".into(), true),
        (None, 0, _) => return (None, false),
        // A shell reports its child's signal in this way.
        (None, 129..=159, _) => (
            code,
            format!("exited with code {code}, which a shell gives for {}", signal_name(i32::from(code) - 128)),
            true,
        ),
        (None, _, Stage::Running) => (code, format!("exited with code {code} without calling MPI_Finalize"), true),
        (None, _, stage) => (code, format!("exited with code {code}"), stage == Stage::NotStarted),
    };
    (Some(Failure { code, message: format!("{who} {what}") }), fatal)
}

/// Signals `ranks` and every other process below this one.
pub fn signal_descendants(ranks: impl IntoIterator<Item = u32>, signal: i32) {
    let mut all = descendants(std::process::id());
    all.extend(ranks);
    all.sort_unstable();
    all.dedup();
    all.into_iter().for_each(|pid| send_signal(pid, signal));
}

/// Kills and reaps everything below this process, which must be adopting orphans.
pub fn kill_descendants() {
    let deadline = Instant::now() + REAP_TIMEOUT;
    while Instant::now() < deadline {
        match wait(WaitOptions::NOHANG) {
            Err(Errno::CHILD) => return,
            Ok(Some(_)) => continue,
            _ => {}
        }
        // Again each time: a process may have forked while the list was being read.
        signal_descendants([], libc::SIGKILL);
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Whether anything is left below this process, which must be adopting orphans.
pub fn has_children() -> bool {
    waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok()
}

/// Whether a launcher that a rank started, as `MPI_Comm_spawn` does, is still running.
pub fn has_nested_launcher() -> bool {
    let name = |pid| std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    descendants(std::process::id())
        .into_iter()
        .any(|pid| name(pid).trim_end().as_bytes() == super::daemon::PROCESS_NAME.to_bytes())
}
