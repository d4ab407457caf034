//! The node's rank processes: what an exit means, and how they and all that they started are ended.

use crate::control::Failure;
use crate::system::{send_signal, signal_name};
use rankwire_pmi::process_tree::descendants;
use rustix::io::Errno;
use rustix::process::{WaitId, WaitIdOptions, WaitOptions, WaitStatus, wait, waitid};
use std::ffi::CStr;
use std::time::{Duration, Instant};

/// Not `mpirun`, so that killing the launcher by name leaves the daemon to clear up.
pub const PROCESS_NAME: &CStr = c"rankwire-node";
/// How long to wait for killed processes. One that is stuck in a driver may never go.
const REAP_TIMEOUT: Duration = Duration::from_secs(5);

/// How far a rank's latest MPI program has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MpiState {
    #[default]
    NotStarted,
    Running,
    Finalized,
}

/// What went wrong, if anything, when a rank exited, and whether that must end the job.
pub fn classify_exit(who: &str, status: WaitStatus, state: MpiState) -> (Option<Failure>, bool) {
    let code = status.exit_status().unwrap_or(0) as u8;
    let (code, what, fatal) = match (status.terminating_signal(), code, state) {
        (Some(libc::SIGKILL), ..) => {
            (128 + 9, "was killed by SIGKILL (by another process, or for lack of memory)".into(), true)
        }
        (Some(libc::SIGXFSZ), ..) => {
            (128 + libc::SIGXFSZ as u8, "was killed by SIGXFSZ, for a file longer than `ulimit -f` allows".into(), true)
        }
        (Some(signal), ..) => (128 + signal as u8, format!("was killed by {}", signal_name(signal)), true),
        (None, 0, MpiState::Running) => (1, "exited without calling MPI_Finalize".into(), true),
        (None, 0, _) => return (None, false),
        // A shell reports its child's signal in this way.
        (None, 129..=159, _) => (
            code,
            format!("exited with code {code}, which a shell gives for {}", signal_name(i32::from(code) - 128)),
            true,
        ),
        (None, _, MpiState::Running) => (code, format!("exited with code {code} without calling MPI_Finalize"), true),
        (None, _, state) => (code, format!("exited with code {code}"), state == MpiState::NotStarted),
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
    descendants(std::process::id()).into_iter().any(is_a_daemon)
}

/// Whether a process is the daemon of some job.
pub fn is_a_daemon(pid: u32) -> bool {
    let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    name.trim_end().as_bytes() == PROCESS_NAME.to_bytes()
}
