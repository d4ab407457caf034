//! The thread that gets freed memory unmapped while neither its owner nor its importer is in MPI.
//!
//! It starts with the first export or import. It publishes what this process has freed, and drops the mappings of what
//! others have.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::context::background::{spawn_driver_thread, unless_exiting};
use crate::driver::{Allocation, Driver};
use crate::handle::AllocationKey;
use crate::ipc::freed::Publisher;
use crate::ipc::mappings::Cache;

/// Between two searches for freed allocations.
const PERIOD: Duration = Duration::from_millis(10);
/// Polling this many takes about as long as one export. With more, searches are made that much rarer.
const QUICK_SEARCH: usize = 1024;

pub struct Monitor {
    watched: Arc<Watched>,
    port: u32,
    wake: UnixStream,
    thread: Option<JoinHandle<()>>,
}

struct Watched {
    publisher: Mutex<Publisher>,
    cache: Cache,
    stopped: AtomicBool,
}

impl Monitor {
    pub fn start(cache: Cache) -> io::Result<Self> {
        let (publisher, (wake, woken)) = (Publisher::new()?, UnixStream::pair()?);
        [&wake, &woken].into_iter().try_for_each(|socket| socket.set_nonblocking(true))?;
        let port = publisher.port();
        let watched = Arc::new(Watched { publisher: Mutex::new(publisher), cache, stopped: false.into() });
        let theirs = watched.clone();
        let thread = Some(spawn_driver_thread("rankwire-gpu", move || theirs.run(&woken))?);
        Ok(Self { watched, port, wake, thread })
    }

    /// Where importers learn what this process has freed.
    pub fn port(&self) -> u32 {
        self.port
    }

    /// Watches exported allocations. A new one may replace freed ones, which importers had best close first.
    pub fn watch(&self, exported: [(AllocationKey, Allocation); 2], driver: &'static dyn Driver) {
        let mut publisher = self.watched.publisher();
        if exported.iter().all(|(name, _)| publisher.has(name)) {
            return;
        }
        if publisher.is_idle() {
            self.wake();
        } else if publisher.exported_count() <= QUICK_SEARCH {
            publisher.publish();
        }
        exported.into_iter().for_each(|(name, allocation)| publisher.add(name, driver, allocation));
    }

    /// Makes the thread look again at what it has to watch.
    pub fn wake(&self) {
        let _ = (&self.wake).write(&[0]);
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.watched.stopped.store(true, SeqCst);
        self.wake();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Watched {
    fn publisher(&self) -> MutexGuard<'_, Publisher> {
        self.publisher.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, mut woken: &UnixStream) {
        let mut last_search = Instant::now();
        while !self.stopped.load(SeqCst) {
            let timeout = self.search_if_due(&mut last_search).and_then(|left| Timespec::try_from(left).ok());
            let owners = self.cache.owners_sockets();
            let sockets = owners.iter().map(|socket| &**socket).chain([woken]);
            let mut sockets: Vec<_> = sockets.map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
            if rustix::event::poll(&mut sockets, timeout.as_ref()) != Ok(0) {
                let _ = woken.read(&mut [0; 64]);
                self.cache.drop_freed();
            }
        }
    }

    /// Gives the time until the next search, if there is anything to search for.
    fn search_if_due(&self, last: &mut Instant) -> Option<Duration> {
        let mut publisher = self.publisher();
        let period = PERIOD * (1 + publisher.exported_count() / QUICK_SEARCH) as u32;
        if last.elapsed() >= period {
            unless_exiting(|| publisher.publish());
            *last = Instant::now();
        }
        (!publisher.is_idle()).then(|| period.saturating_sub(last.elapsed()))
    }
}
