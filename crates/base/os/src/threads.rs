//! Whether anything in this process can still act while the calling thread is blocked: another thread, or a timer.
//!
//! Where `/proc` does not say, the answer is that it can.

use std::collections::BTreeSet;
use std::fs::read_to_string;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The end of a mask in `/proc` that blocks signals 1 to 28, but for the two that cannot be.
const STANDARD_SIGNALS: &str = "ffbfeff";

/// The threads that never run the program's code by their own accord.
fn library_threads() -> MutexGuard<'static, BTreeSet<u32>> {
    static THREADS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
    THREADS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn own_id() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get() as u32
}

fn all_threads() -> Option<BTreeSet<u32>> {
    std::fs::read_dir("/proc/self/task").ok()?.map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}

/// The folder has a link for each thread, and two more.
pub(crate) fn is_only_thread() -> bool {
    rustix::fs::stat("/proc/self/task").is_ok_and(|folder| folder.st_nlink == 3)
}

/// The values of the fields of a thread's status whose names end so.
fn status(thread: u32, name: &str) -> Option<String> {
    let status = read_to_string(format!("/proc/self/task/{thread}/status")).ok()?;
    let fields = status.lines().filter_map(|line| line.split_once(':'));
    Some(fields.filter(|(key, _)| key.ends_with(name)).map(|(_, value)| value).collect())
}

/// Runs the whole life of one of the library's own threads.
pub(crate) fn as_library_thread(body: impl FnOnce()) {
    library_threads().insert(own_id());
    body();
    library_threads().remove(&own_id());
}

/// Runs `start` with every signal blocked. The threads that it leaves running inherit that, and count as the library's.
pub fn starting_library_threads<T>(start: impl FnOnce() -> T) -> T {
    crate::process::without_signals(|| {
        let (before, result) = (all_threads(), start());
        if let Some((before, after)) = before.zip(all_threads()) {
            library_threads().extend(after.difference(&before));
        }
        result
    })
}

/// False only if every other thread of the program's sleeps until another of them wakes it.
pub fn another_may_run() -> bool {
    // One thread could wake a second and fall asleep between our looks at the two, but not without being scheduled.
    sleepers().is_none_or(|first| !first.is_empty() && sleepers() != Some(first))
}

/// The program's other threads, with how often each has been scheduled; `None` unless they all sleep.
fn sleepers() -> Option<Vec<(u32, String)>> {
    let (all, me, library) = (all_threads()?, own_id(), library_threads().clone());
    if all.len() == 1 {
        return Some(Vec::new());
    }
    // The program may have started a thread of its own while a library did, but hardly one that takes no signal.
    let takes_no_signal = |id| status(id, "SigBlk").is_some_and(|mask| mask.ends_with(STANDARD_SIGNALS));
    let is_the_programs = |&&id: &&u32| id != me && !(library.contains(&id) && takes_no_signal(id));
    let sleeper = |&id: &u32| {
        let call = read_to_string(format!("/proc/self/task/{id}/syscall")).ok()?;
        Some((id, status(id, "ctxt_switches").filter(|_| waits_for_a_thread(&call, &all))?))
    };
    all.iter().filter(is_the_programs).map(sleeper).collect()
}

/// Whether a line of `/proc/PID/syscall` is a futex wait, with no time limit, that no other process can end.
fn waits_for_a_thread(call: &str, threads: &BTreeSet<u32>) -> bool {
    let mut words = call.split_ascii_whitespace();
    let is_futex = words.next().and_then(|number| number.parse().ok()) == Some(libc::SYS_futex);
    let arguments: Vec<_> = words.map_while(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect();
    let [_, operation, expected, 0, ..] = arguments[..] else { return false };
    let command = operation as i32 & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
    // `pthread_join` does not say that its word is private, but the word holds the other thread's id.
    let is_private = operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0 || threads.contains(&(expected as u32));
    is_futex && [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&command) && is_private
}

/// Whether a timer may yet run code of the program's, such as a watchdog's handler.
pub fn a_timer_may_fire() -> bool {
    let counts_real_time = |line: &str| {
        let clock = line.strip_prefix("ClockID:").and_then(|clock| clock.trim().parse().ok());
        matches!(clock, Some(libc::CLOCK_REALTIME | libc::CLOCK_MONOTONIC | libc::CLOCK_BOOTTIME))
    };
    crate::process::has_handled_alarm()
        || read_to_string("/proc/self/timers").is_ok_and(|timers| timers.lines().any(counts_real_time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_untimed_wait_inside_the_process_counts_as_sleep() {
        let sleeps = |arguments: &str| {
            waits_for_a_thread(&format!("{} 0x7f00 {arguments} 0x0 0x0", libc::SYS_futex), &BTreeSet::from([0x4d2]))
        };
        assert!(sleeps("0x189 0x0 0x0") && sleeps("0x80 0x2 0x0") && sleeps("0x109 0x4d2 0x0"));
        assert!(!sleeps("0x189 0x0 0x7ffc10") && !sleeps("0x109 0x0 0x0"));
        assert!(!waits_for_a_thread("running", &BTreeSet::new()));
    }
}
