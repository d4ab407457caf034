//! Keeps our own threads out of the driver once the process has begun to exit, when the driver destroys its state.

use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// A call that takes longer is waiting for a kernel, which must not keep the process alive.
const LONGEST_WAIT: Duration = Duration::from_millis(200);

static EXITING: AtomicBool = AtomicBool::new(false);
static IN_DRIVER: AtomicUsize = AtomicUsize::new(0);

/// Starts a thread that calls the driver only through [`unless_exiting`].
pub fn spawn_driver_thread(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler is a plain function. The driver has started, so its own handlers run after this one.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(at_exit) });
    rankwire_os::process::spawn_quiet_thread(name, body)
}

pub fn unless_exiting<T>(work: impl FnOnce() -> T) -> Option<T> {
    IN_DRIVER.fetch_add(1, SeqCst);
    let result = (!EXITING.load(SeqCst)).then(work);
    IN_DRIVER.fetch_sub(1, SeqCst);
    result
}

extern "C" fn at_exit() {
    EXITING.store(true, SeqCst);
    let start = Instant::now();
    while IN_DRIVER.load(SeqCst) > 0 && start.elapsed() < LONGEST_WAIT {
        std::thread::sleep(Duration::from_micros(100));
    }
}
