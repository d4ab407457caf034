//! Runs a transfer. It is polled by hand: each time it stops, it has left a [`Wish`] for the driver to grant.

use std::cell::{Cell, OnceCell};
use std::io;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};

use rankwire_engine::{Awaited, Call, Engine, RequestId, Result, Status, Step};
use rankwire_os::process::spawn_quiet_thread;

use super::Site;
use crate::disk::Disk;

type Job = Box<dyn FnOnce() + Send>;
type Starter = Box<dyn FnOnce(&mut Engine, &mut Vec<RequestId>) -> Result<()>>;

enum Wish {
    /// Start these requests, and resume when all that did start have finished.
    Requests(Starter),
    /// Do this outside the gate.
    Disk(Job),
    /// Resume when the collective transfers before this ticket have finished.
    Turn(u64),
}

/// A transfer's way to ask for things.
pub struct Driver {
    pub site: Rc<Site>,
    slot: Rc<Slot>,
}

#[derive(Default)]
struct Slot {
    wish: Cell<Option<Wish>>,
    answer: Cell<Option<Result<()>>>,
}

impl Driver {
    async fn ask(&self, wish: Wish) -> Result<()> {
        self.slot.wish.set(Some(wish));
        std::future::poll_fn(|_| self.slot.answer.take().map_or(Poll::Pending, Poll::Ready)).await
    }

    pub async fn requests(
        &self,
        start: impl FnOnce(&mut Engine, &mut Vec<RequestId>) -> Result<()> + 'static,
    ) -> Result<()> {
        self.ask(Wish::Requests(Box::new(start))).await
    }

    pub async fn request(&self, start: impl FnOnce(&mut Engine) -> Result<RequestId> + 'static) -> Result<()> {
        self.requests(|engine, started| start(engine).map(|id| started.push(id))).await
    }

    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Disk) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (disk, (answer, outcome)) = (self.site.disk.clone(), mpsc::sync_channel(1));
        let granted = self.ask(Wish::Disk(Box::new(move || drop(answer.send(work(&disk)))))).await;
        granted.map_err(|error| io::Error::other(error.to_string()))?;
        outcome.try_recv().map_err(io::Error::other)?
    }

    pub async fn wait_for_turn(&self, ticket: u64) {
        // A turn has no way to fail.
        let _ = self.ask(Wish::Turn(ticket)).await;
    }
}

/// A transfer in progress. It is dropped only once it has ended, since requests and jobs point into it.
struct Running {
    future: ManuallyDrop<Pin<Box<dyn Future<Output = Result<u64>>>>>,
    slot: Rc<Slot>,
}

enum Next {
    Wants(Running, Wish),
    Ended(Result<u64>),
}

impl Running {
    fn begin<F: Future<Output = Result<u64>> + 'static>(site: Rc<Site>, transfer: impl FnOnce(Driver) -> F) -> Next {
        let slot = Rc::<Slot>::default();
        Running { future: ManuallyDrop::new(Box::pin(transfer(Driver { site, slot: slot.clone() }))), slot }.poll()
    }

    fn resume(self, answer: Result<()>) -> Next {
        self.slot.answer.set(Some(answer));
        self.poll()
    }

    fn poll(mut self) -> Next {
        match self.future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => {
                drop(ManuallyDrop::into_inner(self.future));
                Next::Ended(outcome)
            }
            Poll::Pending => {
                let wish = self.slot.wish.take().expect("a transfer waits only through its driver");
                Next::Wants(self, wish)
            }
        }
    }
}

fn finish_all(engine: &mut Engine, requests: &[RequestId], started: Result<()>) -> Result<()> {
    requests.iter().fold(started, |outcome, &id| outcome.and(engine.finish(id).into_result().map(drop)))
}

pub fn block_on<F>(call: &mut Call, site: Rc<Site>, transfer: impl FnOnce(Driver) -> F) -> Result<u64>
where
    F: Future<Output = Result<u64>> + 'static,
{
    let mut next = Running::begin(site.clone(), transfer);
    loop {
        next = match next {
            Next::Ended(outcome) => return outcome,
            Next::Wants(running, Wish::Requests(start)) => {
                let mut requests = Vec::new();
                let started = start(call, &mut requests);
                call.wait_for_all(&requests)?;
                running.resume(finish_all(call, &requests, started))
            }
            Next::Wants(running, Wish::Disk(job)) => {
                call.outside(job);
                running.resume(Ok(()))
            }
            Next::Wants(running, Wish::Turn(ticket)) => {
                call.wait_until(Awaited::Members(site.comm.channel(), None), |_| site.serving.get() == ticket)?;
                running.resume(Ok(()))
            }
        };
    }
}

/// A wish that a task has set going.
enum Granting {
    Requests(Vec<RequestId>, Result<()>),
    Disk(Arc<AtomicBool>),
    Turn(u64),
}

impl Granting {
    fn start(engine: &mut Engine, site: &Site, wish: Wish) -> Granting {
        let mut requests = Vec::new();
        match wish {
            Wish::Requests(start) => {
                let started = start(engine, &mut requests);
                Granting::Requests(requests, started)
            }
            Wish::Disk(job) => match engine.waker() {
                Ok(waker) => Granting::Disk(site.worker.run(job, waker)),
                Err(error) => Granting::Requests(requests, Err(error)),
            },
            Wish::Turn(ticket) => Granting::Turn(ticket),
        }
    }

    fn answer(&self, engine: &mut Engine, site: &Site) -> Option<Result<()>> {
        match self {
            Granting::Requests(requests, started) => {
                requests.iter().all(|&id| engine.is_complete(id)).then(|| finish_all(engine, requests, started.clone()))
            }
            Granting::Disk(done) => done.load(Ordering::Acquire).then_some(Ok(())),
            Granting::Turn(ticket) => (site.serving.get() == *ticket).then_some(Ok(())),
        }
    }
}

/// Takes the transfer as far as it goes at once, and leaves the rest to a task.
pub fn spawn<F>(
    engine: &mut Engine,
    owner: u32,
    site: Rc<Site>,
    transfer: impl FnOnce(Driver) -> F,
) -> Result<RequestId>
where
    F: Future<Output = Result<u64>> + 'static,
{
    let request = engine.manual_request(owner)?;
    let (mut next, mut waiting) = (Some(Running::begin(site.clone(), transfer)), None::<(Running, Granting)>);
    let mut advance = move |engine: &mut Engine| {
        let mut step = Step::Waiting;
        loop {
            match next.take() {
                Some(Next::Ended(outcome)) => {
                    engine.complete(request, outcome.map(|len| Status { len, ..Status::default() }));
                    return Step::Finished;
                }
                Some(Next::Wants(running, wish)) => waiting = Some((running, Granting::start(engine, &site, wish))),
                None => {}
            }
            let Some(answer) = waiting.as_ref().and_then(|(_, granting)| granting.answer(engine, &site)) else {
                return step;
            };
            (next, step) = (waiting.take().map(|(running, _)| running.resume(answer)), Step::Moved);
        }
    };
    if advance(engine) != Step::Finished {
        engine.spawn(move |engine, _| advance(engine));
    }
    Ok(request)
}

/// The thread that does a file's nonblocking system calls, in order. It starts on first use and ends with the file.
#[derive(Default)]
pub struct Worker(OnceCell<mpsc::Sender<Job>>);

impl Worker {
    /// The flag is set when the job is done.
    fn run(&self, job: Job, waker: rankwire_engine::Waker) -> Arc<AtomicBool> {
        let jobs = self.0.get_or_init(|| {
            let (sender, jobs) = mpsc::channel::<Job>();
            drop(spawn_quiet_thread("rankwire-file", || jobs.into_iter().for_each(|job| job())));
            sender
        });
        let done = Arc::new(AtomicBool::new(false));
        let flag = done.clone();
        let sent = jobs.send(Box::new(move || {
            job();
            flag.store(true, Ordering::Release);
            waker.wake();
        }));
        // Where no thread can be started, the job is done here.
        if let Err(mpsc::SendError(job)) = sent {
            job();
        }
        done
    }
}
