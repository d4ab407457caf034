//! A device's streams, and the tokens that follow work through them.
//!
//! Each piece of work gets a number. Polling the latest needs only a stream query. An event is recorded when earlier work
//! is polled, or before more is queued behind a long copy, so that a pipeline sees each stage end. A kernel within the
//! device writes its number to pinned memory, which is quicker than either.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::context::guard::ContextGuard;
use crate::context::pool::Pinned;
use crate::context::process::ProcessState;
use crate::driver::{Event, Stream};
use crate::error::Result;
use crate::kernels::Signal;
use crate::span::Device;

/// Copying this much takes several times as long as recording an event.
const WORTH_AN_EVENT: u64 = 128 << 10;

/// Uploads and downloads have a stream each, so that they overlap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Upload,
    Download,
    Within,
    /// Long copies to and from other GPUs take these in turn, so that several links are busy at once.
    Peer0,
    Peer1,
    Peer2,
    Peer3,
}

pub const DIRECTIONS: usize = 7;
pub const PEER_DIRECTIONS: [Direction; 4] = [Direction::Peer0, Direction::Peer1, Direction::Peer2, Direction::Peer3];
/// A kernel that faults gives no signal, so the driver is still asked this often.
pub const BETWEEN_QUERIES: Duration = Duration::from_micros(100);

/// The word to which kernels write their numbers.
struct SignalWord {
    block: Pinned,
    arguments: Signal,
    /// Since the last signal or query, if it has been polled in vain.
    silent_since: Option<Instant>,
}

/// Names GPU work that has been started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct WorkToken {
    device: Option<Device>,
    /// A number for each stream, and last one of the resident kernel's jobs.
    until: [u64; DIRECTIONS + 1],
}

impl WorkToken {
    /// Work that has already finished.
    pub const DONE: Self = Self { device: None, until: [0; DIRECTIONS + 1] };

    #[inline]
    pub(crate) fn device(self) -> Option<Device> {
        self.device
    }

    pub(crate) fn resident_job(self) -> u64 {
        self.until[DIRECTIONS]
    }

    pub(crate) fn includes(self, other: Self) -> bool {
        self.merge(other) == Some(self)
    }

    pub(crate) fn merge(self, other: Self) -> Option<Self> {
        let agree = self.device.zip(other.device).is_none_or(|(a, b)| a == b);
        let until = std::array::from_fn(|direction| self.until[direction].max(other.until[direction]));
        agree.then_some(Self { device: self.device.or(other.device), until })
    }
}

struct Queue {
    stream: Stream,
    issued: u64,
    /// The last number given out, which is past `issued` while work is promised.
    promised: u64,
    finished: u64,
    /// Bytes queued since the last event.
    unmarked: u64,
    marks: VecDeque<(u64, Event)>,
    /// What to do, or just to let go of, once a number has finished.
    afterwards: VecDeque<(u64, Box<dyn FnOnce()>)>,
}

impl SignalWord {
    fn word(&self) -> &AtomicU64 {
        // SAFETY: the block is aligned, and kernels write the word whole.
        unsafe { AtomicU64::from_ptr(self.block.address() as *mut u64) }
    }

    /// The number that has been reached, if that is past `finished`. `None` if the driver must be asked.
    fn poll(&mut self, finished: u64, until: u64) -> Option<Option<u64>> {
        let reached = (self.arguments.value > finished).then(|| self.word().load(Ordering::Acquire))?;
        if reached > finished {
            self.silent_since = None;
            return Some(Some(reached));
        }
        let since = self.silent_since.take().unwrap_or_else(Instant::now);
        self.silent_since = (since.elapsed() < BETWEEN_QUERIES).then_some(since);
        (self.arguments.value >= until && self.silent_since.is_some()).then_some(None)
    }
}

pub struct CopyStreams {
    device: Device,
    queues: Vec<Queue>,
    signal: Option<SignalWord>,
    spare: Vec<Event>,
    guard: Rc<ContextGuard>,
    process: Rc<ProcessState>,
}

impl CopyStreams {
    pub fn new(device: Device, guard: Rc<ContextGuard>, process: Rc<ProcessState>) -> Result<Self> {
        let mut streams = Self { device, queues: Vec::new(), signal: None, spare: Vec::new(), guard, process };
        streams.make_streams(Direction::Within).map(|()| streams)
    }

    /// Makes those up to `last` that have not been made yet.
    pub fn make_streams(&mut self, last: Direction) -> Result<()> {
        while !self.has(last) {
            let (stream, now) = (self.guard.driver.create_stream(self.guard.context)?, self.process.clock.get());
            let (marks, afterwards) = Default::default();
            self.queues.push(Queue {
                stream,
                issued: now,
                promised: now,
                finished: now,
                unmarked: 0,
                marks,
                afterwards,
            });
        }
        Ok(())
    }

    pub fn has(&self, direction: Direction) -> bool {
        self.queues.len() > direction as usize
    }

    /// Kernels reach `block` at `mapped`, and count their blocks at `counter`.
    pub fn use_signal(&mut self, block: Pinned, mapped: usize, counter: usize) {
        let arguments = Signal { word: mapped as u64, counter: counter as u64, ..Signal::default() };
        self.signal.insert(SignalWord { block, arguments, silent_since: None }).word().store(0, Ordering::Relaxed);
    }

    pub fn has_signal(&self) -> bool {
        self.signal.is_some()
    }

    /// For the kernel that has just been begun within the device.
    pub fn next_signal(&mut self) -> Option<Signal> {
        let signal = self.signal.as_mut()?;
        signal.arguments.value = self.queues[Direction::Within as usize].issued;
        Some(signal.arguments)
    }

    /// The stream on which to queue `len` bytes of work, and the token that will follow it.
    pub fn begin(&mut self, direction: Direction, len: u64) -> Result<(Stream, WorkToken)> {
        let queue = &self.queues[direction as usize];
        let is_signalled = self.signal.as_ref().is_some_and(|signal| signal.arguments.value == queue.issued);
        if queue.unmarked >= WORTH_AN_EVENT && !is_signalled {
            self.mark(direction as usize)?;
        }
        let token = self.promise(direction);
        let queue = &mut self.queues[direction as usize];
        queue.issued = queue.promised;
        queue.unmarked += len;
        Ok((queue.stream, token))
    }

    /// A token for whatever is next begun on the stream, which must happen before anyone polls it.
    pub fn promise(&mut self, direction: Direction) -> WorkToken {
        self.process.clock.update(|clock| clock + 1);
        let mut until = [0; DIRECTIONS + 1];
        until[direction as usize] = self.process.clock.get();
        self.queues[direction as usize].promised = until[direction as usize];
        WorkToken { device: Some(self.device), until }
    }

    /// Whether all that was begun on the stream is known to have finished.
    pub fn is_idle(&self, direction: Direction) -> bool {
        let queue = &self.queues[direction as usize];
        queue.finished == queue.issued
    }

    pub fn stream(&self, direction: Direction) -> Stream {
        self.queues[direction as usize].stream
    }

    /// Runs `then` when all the work now on or promised to a stream has finished, before any token for it reads as done.
    pub fn afterwards(&mut self, direction: Direction, then: impl FnOnce() + 'static) {
        let queue = &mut self.queues[direction as usize];
        if queue.finished == queue.promised {
            then()
        } else {
            queue.afterwards.push_back((queue.promised, Box::new(then)))
        }
    }

    /// A token for the resident kernel's jobs up to this number.
    pub fn resident_token(&self, number: u64) -> WorkToken {
        let mut token = WorkToken { device: Some(self.device), ..WorkToken::DONE };
        token.until[DIRECTIONS] = number;
        token
    }

    /// A token for those, and for all the work begun or promised so far.
    pub fn all_work(&self, resident_job: u64) -> WorkToken {
        let mut token = self.resident_token(resident_job);
        token.until.iter_mut().zip(&self.queues).for_each(|(until, queue)| *until = queue.promised);
        token
    }

    pub fn done(&mut self, token: WorkToken) -> Result<bool> {
        for (direction, &until) in token.until[..self.queues.len()].iter().enumerate() {
            if self.queues[direction].finished < until && !self.poll(direction, until)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Waits for everything, and drops what was to follow it: nobody wants the results.
    pub fn drain(&mut self) {
        let holds = self.guard.is_alive();
        for queue in &mut self.queues {
            if holds {
                let _ = self.guard.driver.synchronize(queue.stream);
            }
            queue.afterwards.clear();
        }
    }

    fn poll(&mut self, direction: usize, until: u64) -> Result<bool> {
        let driver = self.guard.driver;
        while self.queues[direction].finished < until {
            let queue = &mut self.queues[direction];
            let signal = self.signal.as_mut().filter(|_| direction == Direction::Within as usize);
            let shown = signal.and_then(|signal| signal.poll(queue.finished, until));
            let reached = match queue.marks.front() {
                _ if shown.is_some() => shown.flatten(),
                Some(&(number, event)) => driver.event_done(event)?.then_some(number),
                None if until >= queue.issued => driver.stream_done(queue.stream)?.then_some(queue.issued),
                None => {
                    self.mark(direction)?;
                    continue;
                }
            };
            let Some(reached) = reached else { return Ok(false) };
            while let Some((_, event)) = queue.marks.pop_front_if(|(number, _)| *number <= reached) {
                self.spare.push(event);
            }
            queue.finished = reached;
            if reached == queue.issued {
                queue.unmarked = 0;
            }
            while let Some((_, then)) = queue.afterwards.pop_front_if(|(number, _)| *number <= reached) {
                then();
            }
        }
        Ok(true)
    }

    fn mark(&mut self, direction: usize) -> Result<()> {
        let event = self.event()?;
        let queue = &mut self.queues[direction];
        self.guard.driver.record(event, queue.stream).inspect_err(|_| self.spare.push(event))?;
        queue.marks.push_back((queue.issued, event));
        queue.unmarked = 0;
        Ok(())
    }

    fn event(&mut self) -> Result<Event> {
        self.spare.pop().map_or_else(|| self.guard.driver.create_event(self.guard.context, false), Ok)
    }
}

impl Drop for CopyStreams {
    fn drop(&mut self) {
        self.drain();
        if self.guard.is_alive() {
            let marks = self.queues.iter().flat_map(|queue| &queue.marks).map(|(_, event)| event);
            // SAFETY: these are ours, and idle.
            unsafe {
                marks.chain(&self.spare).for_each(|&event| drop(self.guard.driver.destroy_event(event)));
                self.queues.iter().for_each(|queue| drop(self.guard.driver.destroy_stream(queue.stream)));
            }
        }
    }
}
