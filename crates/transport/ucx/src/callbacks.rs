//! UCX's callbacks, which fill queues, or show a packet to the caller of `Worker::progress_with`.
//!
//! UCX runs them inside our calls to it, on the calling thread, and no borrow of the queues spans a call.

use crate::api::{self, Handle, Status};
use bytemuck::{Pod, Zeroable};
use rankwire_engine::{Header, Payload};
use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::rc::Rc;

/// Payloads up to this long are copied out, which costs less than keeping UCX's buffer.
const LONGEST_COPIED: usize = 64;

/// The header of each active message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Preamble {
    /// Part of the secret of the receiver's job. A packet without it is dropped.
    pub key: u64,
    /// The sender.
    pub job: u64,
    pub rank: u32,
    pub sequence: u32,
    pub header: Header,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint(pub(crate) Handle);

/// Looks at a packet, and returns whether it has dealt with it.
pub type Taker<'a> = dyn FnMut(&Preamble, &[u8]) -> bool + 'a;

#[derive(Default)]
pub struct Queues {
    /// Only during `Worker::progress_with`.
    pub taker: Option<*mut Taker<'static>>,
    pub arrivals: VecDeque<(Preamble, Payload)>,
    pub completions: Vec<(Handle, Status)>,
    pub failures: Vec<(Endpoint, Status)>,
    /// Those whose `Owned` has been dropped.
    pub unneeded: Vec<Resource>,
    /// Used buffers, for the next packets.
    pub spare: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Resource {
    Registration(Handle),
    /// Another worker's key, unpacked.
    Key(Handle),
}

/// Keeps a resource until it is dropped, or its worker is.
pub struct Owned(pub Resource, pub Rc<RefCell<Queues>>);

impl Drop for Owned {
    fn drop(&mut self) {
        self.1.borrow_mut().unneeded.push(self.0);
    }
}

/// # Safety
/// `argument` points to a worker's queues.
unsafe fn queues<'a>(argument: Handle) -> RefMut<'a, Queues> {
    // SAFETY: the queues are dropped only after the worker's last callback.
    unsafe { &*argument.cast::<RefCell<Queues>>() }.borrow_mut()
}

pub unsafe extern "C" fn on_message(
    argument: Handle,
    header: *const u8,
    header_len: usize,
    start: *const u8,
    len: usize,
    how: *const u64,
) -> Status {
    // SAFETY: UCX passes our argument, the header, and unless the message is a rendezvous, which we never send, the data.
    unsafe {
        if *how & api::ARRIVED_AS_RENDEZVOUS != 0 || header_len != size_of::<Preamble>() {
            return 0;
        }
        let (mut queues, preamble) = (queues(argument), header.cast::<Preamble>().read_unaligned());
        let payload = if len == 0 { &[] } else { std::slice::from_raw_parts(start, len) };
        if let Some(take) = queues.taker.filter(|_| queues.arrivals.is_empty()) {
            // It may drop an `Owned`.
            drop(queues);
            if (*take)(&preamble, payload) {
                return 0;
            }
            queues = self::queues(argument);
        }
        if *how & api::MAY_KEEP_DATA != 0 && len > LONGEST_COPIED {
            queues.arrivals.push_back((preamble, Payload::Lent { start, len }));
            return api::IN_PROGRESS;
        }
        let mut bytes = queues.spare.pop().unwrap_or_default();
        bytes.extend_from_slice(payload);
        queues.arrivals.push_back((preamble, Payload::Owned(bytes)));
        0
    }
}

pub unsafe extern "C" fn on_done(request: Handle, status: Status, argument: Handle) {
    // SAFETY: UCX passes our argument.
    unsafe { queues(argument) }.completions.push((request, status));
}

pub unsafe extern "C" fn on_received(request: Handle, status: Status, _tag_and_length: Handle, argument: Handle) {
    // SAFETY: UCX passes our argument.
    unsafe { on_done(request, status, argument) }
}

pub unsafe extern "C" fn on_error(argument: Handle, endpoint: Handle, status: Status) {
    // SAFETY: UCX passes our argument.
    unsafe { queues(argument) }.failures.push((Endpoint(endpoint), status));
}
