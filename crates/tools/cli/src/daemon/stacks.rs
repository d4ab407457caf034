//! Reading the stacks of the node's ranks: those that they offer as they die, and those of ranks that go on.

use crate::crash::Crash;
use crate::survey::ThreadStack;
use rankwire_stack::ASKING_SIGNAL;
use rankwire_unwind::threads::{self, Thread};
use rankwire_unwind::{Images, Offer, Process, Purpose, Trace};
use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

const MOST_THREADS: usize = 256;
/// How long a running thread has to answer when it is asked for an offer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// A thread may go from running to sleeping and back between two looks at it.
const LOOKS: usize = 5;

#[derive(Default)]
pub struct Stacks {
    images: Images,
    /// By local rank. Only the one that is reported has its frames named.
    crashes: HashMap<usize, Crash>,
    /// From the thread that was last asked, and whether one is awaited.
    answer: Option<Option<Offer>>,
}

impl Stacks {
    /// `process` is the rank's MPI program, which has sent `socket`.
    pub fn take_offer(&mut self, index: usize, process: u32, socket: OwnedFd) {
        match Offer::accept(socket) {
            Some(offer) if offer.halt.signal == ASKING_SIGNAL => {
                _ = self.answer.as_mut().map(|slot| slot.replace(offer))
            }
            Some(mut offer) => {
                self.crashes.extend(Crash::read(&mut offer, process, &mut self.images).map(|crash| (index, crash)))
            }
            None => {}
        }
    }

    /// What to add to the report of a rank's failure, once.
    pub fn describe_crash(&mut self, index: usize) -> String {
        self.crashes.remove(&index).map_or(String::new(), |crash| crash.describe())
    }
}

/// The way to a rank's offers.
pub trait Rank {
    fn stacks(&mut self) -> &mut Stacks;
    /// Serves what it has sent. False unless it is running a program on our library.
    fn serve(&mut self) -> bool;
}

/// Those of the program's own threads.
pub fn of_live(process: u32, rank: &mut dyn Rank) -> Vec<ThreadStack> {
    let threads = threads::of(process).into_iter().filter(|thread| !thread.is_the_librarys()).take(MOST_THREADS);
    // Offers that come meanwhile need images too.
    let mut images = std::mem::take(&mut rank.stacks().images);
    let mut code = Process::open(process, &mut images);
    let mut read = |thread: Thread| {
        let trace = code.as_mut().map_err(|error| error.kind().into()).and_then(|code| trace(&thread, code, rank));
        let error = trace.as_ref().err().map(|error| match error.kind() {
            ErrorKind::TimedOut => "it is busy in the kernel, or has ended".into(),
            _ => format!("it is in a debugger, or this host forbids tracing it ({error})"),
        });
        let frames = trace.map_or(Vec::new(), |trace| trace.frames(Purpose::Place));
        ThreadStack { thread: (!thread.is_main()).then(|| thread.name().into()), frames, error }
    };
    let stacks = threads.map(&mut read).collect();
    drop(code);
    rank.stacks().images = images;
    stacks
}

/// By `ptrace`, or where that is forbidden by whichever way does not disturb the thread.
fn trace(thread: &Thread, code: &mut Process, rank: &mut dyn Rank) -> io::Result<Trace> {
    let mut memory = thread.memory();
    let stopped = memory.as_mut().map_err(|error| error.kind().into());
    let refusal = match stopped.and_then(|memory| thread.while_stopped(|registers| code.unwind(registers, memory))) {
        Ok(trace) => return Ok(trace),
        Err(error) => error,
    };
    for _ in 0..LOOKS {
        if let Some((registers, memory)) = thread.asleep_at().zip(memory.as_mut().ok()) {
            let trace = code.unwind(registers, memory);
            if thread.asleep_at().is_some_and(|now| (now.pc, now.sp) == (registers.pc, registers.sp)) {
                return Ok(trace);
            }
        } else if rank.serve() && thread.ask() {
            let mut offer = await_answer(rank).ok_or(ErrorKind::TimedOut)?;
            return Ok(code.unwind(offer.halt.registers, &mut offer));
        }
    }
    Err(refusal)
}

fn await_answer(rank: &mut dyn Rank) -> Option<Offer> {
    let start = Instant::now();
    rank.stacks().answer = Some(None);
    while rank.serve() && matches!(rank.stacks().answer, Some(None)) && start.elapsed() < ANSWER_TIMEOUT {
        std::thread::sleep(Duration::from_micros(200));
    }
    rank.stacks().answer.take().flatten()
}
