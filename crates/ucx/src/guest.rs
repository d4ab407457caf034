//! Keeping UCX a guest in the user's process: no signal handlers, no allocator hooks, and nothing on standard output.
//!
//! UCX reads these choices from the environment while it loads, and offers no other way to make them. They are set
//! only for that moment, and only where the user has not chosen.

const DEFAULTS: &[(&str, &str)] = &[
    ("UCX_HANDLE_ERRORS", "none"),
    ("UCX_DEBUG_SIGNO", "0"),
    ("UCX_MEM_EVENTS", "n"),
    ("UCX_MEMTYPE_CACHE", "n"),
    ("UCX_LOG_FILE", "stderr"),
    ("UCX_WARN_UNUSED_ENV_VARS", "n"),
    // Within a node the engine uses its own shared memory.
    ("UCX_TLS", "^sm"),
    // A whole packet in one system call.
    ("UCX_TCP_TX_SEG_SIZE", "72K"),
    ("UCX_TCP_RX_SEG_SIZE", "72K"),
    // A blocking connect to a silent host would hold the whole rank.
    ("UCX_TCP_CONN_NB", "y"),
    // A rank that computes for hours answers no probe; the launcher is what notices a lost host.
    ("UCX_KEEPALIVE_INTERVAL", "inf"),
];

/// Runs `start`, which loads and starts UCX. The threads that it makes take none of the program's signals.
pub fn as_guest<T>(start: impl FnOnce() -> T) -> T {
    let is_chosen = |name: &str| std::env::var_os(name).is_some();
    // UCX refuses a receive segment that is smaller than the send segment, so the user has both or neither.
    let sizes_chosen = DEFAULTS.iter().any(|(name, _)| name.ends_with("SEG_SIZE") && is_chosen(name));
    let ours: Vec<_> = DEFAULTS
        .iter()
        .filter(|(name, _)| if name.ends_with("SEG_SIZE") { !sizes_chosen } else { !is_chosen(name) })
        .collect();
    // SAFETY: the signal sets are plain data, and the caller's mask is put back. Changing the environment races with
    // another thread that reads it in C; MPI programs allow for that, as every MPI does it while it starts.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        ours.iter().for_each(|(name, value)| std::env::set_var(name, value));
        let result = start();
        ours.iter().for_each(|(name, _)| std::env::remove_var(name));
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}
