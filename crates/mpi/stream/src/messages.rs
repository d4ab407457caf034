//! Sends and receives. A nonblocking one launches nothing: it is pending until a call that waits takes it along.
//!
//! So an exchange with any number of neighbours is one kernel. A kernel that waits for only some of the pending messages
//! also completes those others that it can, and keeps their states for the next. Where none comes soon enough, the
//! pending messages are flushed: handed to the proxy, which needs no kernel to match them.

use std::cell::RefCell;
use std::collections::HashMap;

use rankwire_engine::{Buffer, Engine, Error, ErrorClass, Result, Status, Tag};

use crate::abi::{EAGER_BYTES, MAX_TRANSFERS, SAVED_STATES, Transfer};
use crate::jobs::{Action, Job, Message, StatusSink};
use crate::lanes;
use crate::mappings::Mappings;
use crate::queue::Queue;

pub struct Pending {
    pub message: Message,
    pub buffer: Buffer,
    pub transfer: Transfer,
    pub is_captured: bool,
}

#[derive(Default)]
pub struct Messages {
    /// In the program's order.
    pub pending: RefCell<Vec<Pending>>,
    /// By job.
    flushed: RefCell<HashMap<u32, Pending>>,
    mappings: Mappings,
    /// Graphs have places of their own, since a replay may come while other messages are pending.
    places: [RefCell<Places>; 2],
}

/// Hands out the places in which kernels keep states.
#[derive(Default)]
struct Places {
    made: u16,
    free: Vec<u16>,
}

impl Messages {
    /// Gives the message's job.
    pub fn add(
        &self,
        engine: &mut Engine,
        queue: &Queue,
        message: Message,
        buffer: Buffer,
        is_captured: bool,
    ) -> Result<u32> {
        queue.check_place(&buffer)?;
        // Those of a capture that has been abandoned will never run.
        self.pending.borrow_mut().retain(|pending| is_captured || !pending.is_captured);
        if self.pending.borrow().len() >= MAX_TRANSFERS {
            self.flush(engine, queue, is_captured)?;
        }
        let (sends, tag) = match message {
            Message::Send(_, tag) => (true, tag),
            Message::Receive(pattern) => (false, pattern.tag().unwrap_or(Tag(-1))),
        };
        let job = Job::new(Action::Message(message), buffer.clone(), !sends && !buffer.is_on_host());
        let mut transfer = queue.transfer(engine, job, &buffer, if sends { Transfer::SENDS } else { 0 })?;
        transfer.tag = tag.0;
        let is_for_kernels = tag.0 >= 0 && (!buffer.is_on_host() || buffer.is_empty());
        match message.rank().and_then(|rank| queue.group().peer_index(rank)).filter(|_| is_for_kernels) {
            Some(peer) => (transfer.peer, transfer.lane) = (peer as u8, lanes::of_tag(tag)),
            None => transfer.flags |= Transfer::BY_PROXY,
        }
        if transfer.len > EAGER_BYTES && !transfer.is(Transfer::BY_PROXY) {
            self.mappings.prepare(engine, queue, &mut transfer, is_captured);
        }
        self.pending.borrow_mut().push(Pending { message, buffer, transfer, is_captured });
        Ok(transfer.job)
    }

    pub fn has_pending(&self, is_captured: bool) -> bool {
        self.pending.borrow().iter().any(|pending| pending.is_captured == is_captured)
    }

    fn take_pending(&self, is_captured: bool) -> Vec<Pending> {
        self.pending.borrow_mut().extract_if(.., |pending| pending.is_captured == is_captured).collect()
    }

    pub fn flush(&self, engine: &mut Engine, queue: &Queue, is_captured: bool) -> Result<()> {
        let mut all = self.take_pending(is_captured);
        if all.is_empty() {
            return Ok(());
        }
        all.iter_mut().for_each(|pending| pending.transfer.flags |= Transfer::BY_PROXY);
        self.launch(engine, queue, all, is_captured)
    }

    /// For a flushed message that nobody will wait for.
    pub fn forget(&self, job: u32) {
        self.flushed.borrow_mut().remove(&job);
    }

    /// Makes the stream wait for these jobs.
    pub fn wait(
        &self,
        engine: &mut Engine,
        queue: &Queue,
        awaited: Vec<(u32, Option<StatusSink>)>,
        is_captured: bool,
    ) -> Result<()> {
        let is_known = |job| match self.flushed.borrow().get(job) {
            Some(flushed) => flushed.is_captured == is_captured,
            None => self
                .pending
                .borrow()
                .iter()
                .any(|pending| pending.transfer.job == *job && pending.is_captured == is_captured),
        };
        if !awaited.iter().all(|(job, _)| is_known(job)) {
            let problem =
                "a request that starts inside a graph capture must be waited for inside it, and no other can be";
            return Err(Error::new(ErrorClass::Request, problem));
        }
        let mut all = self.take_pending(is_captured);
        for (job, sink) in awaited {
            all.extend(self.flushed.borrow_mut().remove(&job));
            let Some(pending) = all.iter_mut().rev().find(|pending| pending.transfer.job == job) else { continue };
            pending.transfer.flags |= Transfer::AWAITED;
            sink.into_iter().for_each(|sink| pending.expect_status(queue, sink));
        }
        // One kernel takes only so many, so the rest of the messages must be under way before it waits.
        if all.len() > MAX_TRANSFERS || !lanes::fit(queue.group(), all.iter().map(|pending| &pending.transfer)) {
            all.iter_mut().for_each(|pending| pending.transfer.flags |= Transfer::BY_PROXY);
        }
        self.launch(engine, queue, all, is_captured)
    }

    fn launch(&self, engine: &mut Engine, queue: &Queue, mut all: Vec<Pending>, is_captured: bool) -> Result<()> {
        keep_order(&mut all);
        let mut places = self.places[usize::from(is_captured)].borrow_mut();
        for transfer in all.iter_mut().map(|pending| &mut pending.transfer) {
            if !transfer.is(Transfer::AWAITED | Transfer::BY_PROXY | Transfer::KEEPS_STATE) {
                transfer.saved = places.take(is_captured)?;
                transfer.flags |= Transfer::KEEPS_STATE;
            }
        }
        let transfers: Vec<_> = all.iter().map(|pending| pending.transfer).collect();
        match transfers.iter().all(|transfer| transfer.is(Transfer::BY_PROXY)) {
            true => queue.launch_by_proxy(engine, &transfers, is_captured),
            false => queue.launch_transfers(engine, &transfers, is_captured),
        }?;
        for mut pending in all {
            let transfer = &mut pending.transfer;
            if transfer.is(Transfer::AWAITED) {
                places.free.extend(transfer.is(Transfer::KEEPS_STATE).then_some(transfer.saved));
                queue.retire(transfer.job, is_captured);
                continue;
            }
            transfer.flags |= if transfer.is(Transfer::KEEPS_STATE) { Transfer::HAS_STATE } else { 0 };
            if transfer.is(Transfer::BY_PROXY) {
                transfer.flags |= Transfer::STARTED;
                self.flushed.borrow_mut().insert(transfer.job, pending);
            } else {
                self.pending.borrow_mut().push(pending);
            }
        }
        Ok(())
    }
}

/// Two messages that could match the same partner must go the same way, or the later might overtake.
fn keep_order(all: &mut [Pending]) {
    let is_new_for_proxy =
        |pending: &&Pending| pending.transfer.is(Transfer::BY_PROXY) && !pending.transfer.is(Transfer::STARTED);
    let by_proxy: Vec<_> = all
        .iter()
        .filter(is_new_for_proxy)
        .map(|pending| (pending.transfer.is(Transfer::SENDS), pending.message.rank()))
        .collect();
    for Pending { message, transfer, .. } in all.iter_mut().filter(|pending| !pending.transfer.is(Transfer::BY_PROXY)) {
        if by_proxy
            .iter()
            .any(|&(sends, rank)| sends == transfer.is(Transfer::SENDS) && (rank.is_none() || rank == message.rank()))
        {
            transfer.flags |= Transfer::BY_PROXY;
        }
    }
}

impl Places {
    fn take(&mut self, is_captured: bool) -> Result<u16> {
        const EACH: u16 = SAVED_STATES / 2;
        if self.free.is_empty() && self.made < EACH {
            self.free.push(self.made + if is_captured { EACH } else { 0 });
            self.made += 1;
        }
        let problem = || format!("more than {EACH} enqueued requests have not been waited for: add MPIX_Wait_enqueue");
        self.free.pop().ok_or_else(|| Error::new(ErrorClass::Request, problem()))
    }
}

impl Pending {
    /// The status is written now wherever it can be foreseen, so that the kernel need not wait for the proxy.
    fn expect_status(&mut self, queue: &Queue, sink: StatusSink) {
        let Message::Receive(pattern) = self.message else { return sink(Status::default()) };
        let len = self.buffer.len();
        let foreseen = pattern.source().zip(pattern.tag()).filter(|_| !self.is_captured);
        let foreseen = foreseen.map(|(source, tag)| Status { source, tag, len, cancelled: false });
        foreseen.into_iter().for_each(&sink);
        self.transfer.flags |= if foreseen.is_some() { Transfer::REPORTS_IF_SHORT } else { Transfer::REPORTS };
        let job = queue.jobs().get(self.transfer.job);
        job.foreseen.set(foreseen);
        let _ = job.status.set(sink);
    }
}
