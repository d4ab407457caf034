//! Wakes a sleeping rank when its network's descriptor becomes readable.
//!
//! Ranks on one node wake each other through a futex, and no system call waits for a futex and a descriptor at once.
//! So this thread waits for the descriptor, and rings the bell.

use crate::transport::Waker;
use crate::transport::shm::Reason;
use rankwire_os::descriptors::wait_until_readable;
use rankwire_os::futex;
use rankwire_os::process::spawn_quiet_thread;
use std::io::{self, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::Duration;

const IDLE: u32 = 0;
const WATCHING: u32 = 1;
const STOPPING: u32 = 2;

pub(super) struct NetworkWatcher {
    state: Arc<AtomicU32>,
    /// A byte ends the thread.
    stop: PipeWriter,
    thread: JoinHandle<()>,
}

impl NetworkWatcher {
    pub fn start(descriptor: OwnedFd, waker: Waker) -> io::Result<Self> {
        let ((stopped, stop), state) = (io::pipe()?, Arc::new(AtomicU32::new(IDLE)));
        let word = state.clone();
        let thread = spawn_quiet_thread("rankwire-net", move || {
            loop {
                while word.load(SeqCst) == IDLE {
                    futex::wait(&word, IDLE, Duration::from_secs(3600));
                }
                if wait_until_readable([stopped.as_fd(), descriptor.as_fd()]) != [false, true] {
                    return;
                }
                let _ = word.compare_exchange(WATCHING, IDLE, SeqCst, SeqCst);
                match waker.control_block().bell.is_armed() {
                    true => waker.wake(),
                    false => waker.control_block().wake_progress_thread(Reason::Work),
                }
            }
        })?;
        Ok(Self { state, stop, thread })
    }

    /// For one event. The network must have been armed.
    pub fn watch(&self) {
        if self.state.swap(WATCHING, SeqCst) == IDLE {
            futex::wake_all(&self.state);
        }
    }

    pub fn stop(mut self) {
        let _ = self.stop.write(&[0]);
        self.state.store(STOPPING, SeqCst);
        futex::wake_all(&self.state);
        let _ = self.thread.join();
    }
}
