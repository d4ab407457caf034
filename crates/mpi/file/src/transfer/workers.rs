//! The threads that make the system calls of nonblocking accesses. All files share them, and each file keeps to one.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::mpsc;

use rankwire_engine::{Engine, RequestId, Result, Status, Step};
use rankwire_os::process::spawn_quiet_thread;

const THREADS: usize = 8;

pub type DiskJob = Box<dyn FnOnce() + Send>;

/// One engine's threads. Each starts on first use and ends with the engine.
struct WorkerPool {
    threads: [OnceCell<mpsc::Sender<DiskJob>>; THREADS],
    files: Cell<usize>,
    /// The requests of finished jobs. One task completes them, so that the waiting transfers cost nothing.
    finished: (mpsc::Sender<RequestId>, mpsc::Receiver<RequestId>),
    unfinished: Cell<usize>,
}

impl Default for WorkerPool {
    fn default() -> WorkerPool {
        WorkerPool {
            threads: Default::default(),
            files: Cell::new(0),
            finished: mpsc::channel(),
            unfinished: Cell::new(0),
        }
    }
}

impl WorkerPool {
    fn complete_finished(&self, engine: &mut Engine) -> Step {
        let mut step = Step::Waiting;
        for request in self.finished.1.try_iter() {
            engine.complete(request, Ok(Status::default()));
            self.unfinished.set(self.unfinished.get() - 1);
            step = Step::Moved;
        }
        if self.unfinished.get() == 0 { Step::Finished } else { step }
    }
}

/// A file's thread, which is chosen on first use.
#[derive(Default)]
pub struct DiskWorker(OnceCell<usize>);

impl DiskWorker {
    /// A request that completes when `job` is done. Jobs run in the order of their calls.
    pub fn run(&self, engine: &mut Engine, owner: u32, job: DiskJob) -> Result<RequestId> {
        let (pool, waker): (Rc<WorkerPool>, _) = (engine.extension(), engine.waker()?);
        let request = engine.requests.manual(owner)?;
        let thread = *self.0.get_or_init(|| pool.files.replace(pool.files.get() + 1) % THREADS);
        let jobs = pool.threads[thread].get_or_init(|| {
            let (sender, jobs) = mpsc::channel::<DiskJob>();
            drop(spawn_quiet_thread("rankwire-file", || jobs.into_iter().for_each(|job| job())));
            sender
        });
        let finished = pool.finished.0.clone();
        let sent = jobs.send(Box::new(move || {
            job();
            // Nobody listens once the engine has gone.
            let _ = finished.send(request);
            waker.wake();
        }));
        // Where no thread can be started, the job is done here.
        if let Err(mpsc::SendError(job)) = sent {
            job();
        }
        if pool.unfinished.replace(pool.unfinished.get() + 1) == 0 {
            let working = engine.begin_work();
            engine.tasks.spawn(move |engine, _| {
                let _until_the_task_ends = &working;
                pool.complete_finished(engine)
            });
        }
        Ok(request)
    }
}
