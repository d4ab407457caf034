//! What a signal handler may do on its way to ending the process. Nothing here allocates or waits for a lock.

use rustix::io::retry_on_intr;
use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

unsafe extern "C" {
    static mut stdout: *mut libc::FILE;
    static mut stderr: *mut libc::FILE;
    fn ftrylockfile(stream: *mut libc::FILE) -> libc::c_int;
    fn funlockfile(stream: *mut libc::FILE);
}

/// A short line, formatted on the stack. What does not fit is left out.
pub struct ShortText {
    bytes: [u8; 128],
    len: usize,
}

impl ShortText {
    pub fn new(text: fmt::Arguments) -> Self {
        let mut made = Self { bytes: [0; _], len: 0 };
        let _ = fmt::write(&mut made, text);
        made
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len]).unwrap_or_default()
    }
}

impl fmt::Write for ShortText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let len = text.floor_char_boundary(self.bytes.len() - self.len);
        self.bytes[self.len..][..len].copy_from_slice(&text.as_bytes()[..len]);
        self.len += len;
        Ok(())
    }
}

/// Prints lines on standard error in one write, so that those of different processes do not mix.
pub fn say(lines: &str) {
    let mut parts = [lines.trim_end().as_bytes(), b"\n"].map(std::io::IoSlice::new);
    let mut rest = &mut parts[..];
    while !rest.is_empty()
        && let Ok(len @ 1..) = retry_on_intr(|| rustix::io::writev(rustix::stdio::stderr(), rest))
    {
        std::io::IoSlice::advance_slices(&mut rest, len);
    }
}

/// Writes out what `printf` has buffered, unless another thread keeps the stream locked.
pub fn flush_c_output() {
    const TRIES: u32 = 100;
    // SAFETY: the streams are the C library's, and each is flushed under its lock. That lock is recursive, so the
    // thread that a signal interrupted gets it too.
    unsafe {
        for stream in [stdout, stderr] {
            let is_locked = (0..TRIES).any(|_| {
                ftrylockfile(stream) == 0 || {
                    std::thread::sleep(Duration::from_millis(1));
                    false
                }
            });
            if is_locked {
                libc::fflush(stream);
                funlockfile(stream);
            }
        }
    }
}

/// Exits without running the program's exit handlers, which may call MPI and wait for ever.
pub fn exit_now(code: u8) -> ! {
    // SAFETY: `_exit` is always safe to call.
    unsafe { libc::_exit(code.into()) }
}

/// Has the process exit after this long, before a last call that might never return. It takes over `SIGALRM`.
pub fn exit_after(seconds: u32, code: u8) {
    static CODE: AtomicU8 = AtomicU8::new(0);
    extern "C" fn on_alarm(_: libc::c_int) {
        exit_now(CODE.load(Relaxed))
    }
    CODE.store(code, Relaxed);
    // SAFETY: the handler only exits, and the set is plain data.
    unsafe {
        let mut alarm = std::mem::zeroed();
        libc::signal(libc::SIGALRM, on_alarm as *const () as libc::sighandler_t);
        libc::sigaddset(&mut alarm, libc::SIGALRM);
        libc::alarm(seconds);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &alarm, std::ptr::null_mut());
    }
}

/// The name of this host. Nothing is resolved.
pub fn host_name() -> ShortText {
    ShortText::new(format_args!("{}", rustix::system::uname().nodename().to_string_lossy()))
}
