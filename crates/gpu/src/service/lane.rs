//! A device's three streams, and the tickets that follow work through them.
//!
//! Each piece of work gets a number. Asking after the latest needs only the stream; an event is recorded when someone
//! asks after earlier work, or before more is queued behind a long copy, so that a pipeline sees each stage end.

use std::collections::VecDeque;
use std::rc::Rc;

use super::Device;
use super::gpu::Shared;
use super::lease::Lease;
use super::sign::Sign;
use crate::Result;
use crate::driver::{Event, Stream};

/// Copying this much takes several times as long as recording an event.
const WORTH_AN_EVENT: u64 = 128 << 10;

/// Uploads and downloads have a stream each, so that they overlap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Up,
    Down,
    Within,
}

/// Names GPU work that has been started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Ticket {
    device: Option<Device>,
    until: [u64; 3],
}

impl Ticket {
    /// Work that has already finished.
    pub const DONE: Self = Self { device: None, until: [0; 3] };

    #[inline]
    pub(super) fn device(self) -> Option<Device> {
        self.device
    }

    pub(super) fn includes(self, other: Self) -> bool {
        self.merge(other) == Some(self)
    }

    pub(super) fn merge(self, other: Self) -> Option<Self> {
        let agree = self.device.zip(other.device).is_none_or(|(a, b)| a == b);
        let until = std::array::from_fn(|lane| self.until[lane].max(other.until[lane]));
        agree.then_some(Self { device: self.device.or(other.device), until })
    }
}

struct Queue {
    stream: Stream,
    issued: u64,
    /// The last number given out, which is past `issued` while work is promised.
    promised: u64,
    finished: u64,
    /// Whether the lane was idle when its last work was begun.
    began_idle: bool,
    /// Bytes queued since the last event.
    unmarked: u64,
    marks: VecDeque<(u64, Event)>,
    /// Of the oldest unfinished work, with its number.
    sign: Option<(u64, Sign)>,
    /// What to do, or just to let go of, once a number has finished.
    afterwards: VecDeque<(u64, Box<dyn FnOnce()>)>,
}

pub struct Lanes {
    device: Device,
    queues: Vec<Queue>,
    spare: Vec<Event>,
    lease: Rc<Lease>,
    shared: Rc<Shared>,
}

impl Lanes {
    pub fn new(device: Device, lease: Rc<Lease>, shared: Rc<Shared>) -> Result<Self> {
        let now = shared.clock.get();
        let mut lanes = Self { device, queues: Vec::new(), spare: Vec::new(), lease, shared };
        for _ in [Lane::Up, Lane::Down, Lane::Within] {
            let stream = lanes.lease.driver.create_stream(lanes.lease.context)?;
            let (marks, afterwards) = Default::default();
            lanes.queues.push(Queue {
                stream,
                issued: now,
                promised: now,
                finished: now,
                began_idle: false,
                unmarked: 0,
                marks,
                sign: None,
                afterwards,
            });
        }
        Ok(lanes)
    }

    /// The stream on which to queue `len` bytes of work, and the ticket that will follow it.
    pub fn begin(&mut self, lane: Lane, len: u64) -> Result<(Stream, Ticket)> {
        if self.queues[lane as usize].unmarked >= WORTH_AN_EVENT {
            self.mark(lane as usize)?;
        }
        let ticket = self.promise(lane);
        let queue = &mut self.queues[lane as usize];
        (queue.began_idle, queue.issued) = (queue.finished == queue.issued, queue.promised);
        queue.unmarked += len;
        Ok((queue.stream, ticket))
    }

    /// A ticket for whatever is next begun on the lane, which must happen before anyone asks after it.
    pub fn promise(&mut self, lane: Lane) -> Ticket {
        self.shared.clock.update(|clock| clock + 1);
        let mut until = [0; 3];
        until[lane as usize] = self.shared.clock.get();
        self.queues[lane as usize].promised = until[lane as usize];
        Ticket { device: Some(self.device), until }
    }

    /// Whether all that was begun on the lane is known to have finished.
    pub fn is_idle(&self, lane: Lane) -> bool {
        let queue = &self.queues[lane as usize];
        queue.finished == queue.issued
    }

    /// The same, with nothing promised either.
    pub fn is_empty(&self, lane: Lane) -> bool {
        let queue = &self.queues[lane as usize];
        queue.finished == queue.promised
    }

    /// Whether the ticket's work, of at most `longest` bytes and with no sign yet, is all that is unfinished on the lane.
    pub fn holds_only(&self, lane: Lane, ticket: Ticket, longest: u64) -> bool {
        let queue = &self.queues[lane as usize];
        let is_alone = queue.began_idle && queue.finished < queue.issued && ticket.until[lane as usize] == queue.issued;
        is_alone && queue.unmarked <= longest && queue.sign.is_none()
    }

    pub fn stream(&self, lane: Lane) -> Stream {
        self.queues[lane as usize].stream
    }

    /// Gives a sign for the work just begun on a lane that was idle.
    pub fn expect(&mut self, lane: Lane, sign: Sign) {
        let queue = &mut self.queues[lane as usize];
        queue.sign = Some((queue.issued, sign));
    }

    /// Runs `then` when all the work now on or promised to a lane has finished, before any ticket for it reads as done.
    pub fn afterwards(&mut self, lane: Lane, then: impl FnOnce() + 'static) {
        let queue = &mut self.queues[lane as usize];
        if queue.finished == queue.promised {
            then()
        } else {
            queue.afterwards.push_back((queue.promised, Box::new(then)))
        }
    }

    /// Makes all later work wait for what `other` holds now.
    pub fn follow(&mut self, other: Stream) -> Result<Ticket> {
        let (driver, event) = (self.lease.driver, self.event()?);
        // A wait keeps the event as it was at the time, so the event is free again at once.
        self.spare.push(event);
        driver.record(event, other)?;
        self.queues.iter().try_for_each(|queue| driver.wait_for_event(queue.stream, event))?;
        let (_, ticket) = self.begin(Lane::Down, 0)?;
        // A stream that holds nothing but a wait may read as idle.
        self.mark(Lane::Down as usize).map(|()| ticket)
    }

    pub fn done(&mut self, ticket: Ticket) -> Result<bool> {
        for (lane, until) in ticket.until.into_iter().enumerate() {
            if self.queues[lane].finished < until && !self.poll(lane, until)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Waits for everything, and drops what was to follow it: nobody wants the results.
    pub fn drain(&mut self) {
        let holds = self.lease.holds();
        for queue in &mut self.queues {
            // Even a lane whose work has finished may have a sign's word to write.
            if holds {
                let _ = self.lease.driver.synchronize(queue.stream);
            }
            queue.sign = None;
            queue.afterwards.clear();
        }
    }

    fn poll(&mut self, lane: usize, until: u64) -> Result<bool> {
        let driver = self.lease.driver;
        while self.queues[lane].finished < until {
            let queue = &mut self.queues[lane];
            // After a failure the sign is gone, as its memory may soon be.
            let sign = queue.sign.take();
            let shown = sign.as_ref().and_then(|(number, sign)| Some(sign.is_done()?.then_some(*number)));
            let reached = match (shown, queue.marks.front()) {
                (Some(reached), _) => reached,
                (_, Some(&(number, event))) => driver.event_done(event)?.then_some(number),
                _ if until >= queue.issued => driver.stream_done(queue.stream)?.then_some(queue.issued),
                _ => {
                    self.mark(lane)?;
                    continue;
                }
            };
            let Some(reached) = reached else {
                queue.sign = sign;
                return Ok(false);
            };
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

    fn mark(&mut self, lane: usize) -> Result<()> {
        let event = self.event()?;
        let queue = &mut self.queues[lane];
        self.lease.driver.record(event, queue.stream).inspect_err(|_| self.spare.push(event))?;
        queue.marks.push_back((queue.issued, event));
        queue.unmarked = 0;
        Ok(())
    }

    fn event(&mut self) -> Result<Event> {
        self.spare.pop().map_or_else(|| self.lease.driver.create_event(self.lease.context, false), Ok)
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        self.drain();
        if self.lease.holds() {
            let marks = self.queues.iter().flat_map(|queue| &queue.marks).map(|(_, event)| event);
            // SAFETY: these are ours, and idle.
            unsafe {
                marks.chain(&self.spare).for_each(|&event| drop(self.lease.driver.destroy_event(event)));
                self.queues.iter().for_each(|queue| drop(self.lease.driver.destroy_stream(queue.stream)));
            }
        }
    }
}
