//! One UCP worker, with its callbacks turned into queues.
//!
//! UCX runs callbacks only inside our calls to it, on the calling thread, and no borrow of the queues spans a call.

use crate::api::{self, Api, Handle, RequestParameters, Status};
use crate::{failure, guest};
use bytemuck::{Pod, Zeroable};
use rankwire_engine::{Bulk, Header, Place, Result};
use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::rc::Rc;

const MESSAGE_ID: u32 = 0;
/// How many used buffers are kept for the next packets.
const SPARE_BUFFERS: usize = 64;
const LONGEST_COPIED: usize = 4 << 10;

/// What comes before each packet's payload.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Preamble {
    /// Part of the job's secret. A packet without it is dropped.
    pub key: u64,
    pub from: u32,
    pub sequence: u32,
    pub header: Header,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint(Handle);

/// Something that UCX has taken and not yet finished.
pub enum Operation {
    Packet { rank: u32, bytes: Vec<u8> },
    Bulk { rank: u32, token: u32 },
    Close,
}

#[derive(Default)]
struct Queues {
    arrivals: VecDeque<(Preamble, Vec<u8>)>,
    completions: Vec<(Handle, Status)>,
    failures: Vec<(Endpoint, Status)>,
    spare: Vec<Vec<u8>>,
}

pub struct Worker {
    api: Api,
    context: Handle,
    worker: Handle,
    memory_types: u64,
    carries_devices: bool,
    queues: Rc<RefCell<Queues>>,
    endpoints: Vec<Endpoint>,
    in_flight: HashMap<Handle, Operation>,
    finished: VecDeque<(Operation, Status)>,
}

impl Worker {
    pub fn open(peers: usize) -> Result<Self> {
        guest::as_guest(|| {
            let (api, (queues, endpoints, in_flight, finished)) = (Api::load()?, Default::default());
            let (context, worker) = (null_mut(), null_mut());
            let mut this = Self {
                api,
                context,
                worker,
                memory_types: 0,
                carries_devices: false,
                queues,
                endpoints,
                in_flight,
                finished,
            };
            let host = rankwire_os::process::host_name();
            let unusable =
                |reason| failure(format!("UCX cannot start on {host}: {reason}; `ucx_info -d` lists its devices"));
            this.start(peers).map_err(unusable).map(|()| this)
        })
    }

    fn start(&mut self, expected_endpoints: usize) -> Result<(), String> {
        let features = api::FEATURE_TAG | api::FEATURE_ACTIVE_MESSAGES;
        let context = api::ContextParameters {
            mask: api::ContextParameters::MASK,
            features,
            expected_endpoints,
            ..Default::default()
        };
        let worker = api::WorkerParameters { mask: api::WorkerParameters::MASK, threads: api::THREADS_SERIALIZED };
        let (mask, argument) = (api::HandlerParameters::MASK, self.argument());
        let handler = api::HandlerParameters { mask, id: MESSAGE_ID, flags: api::WHOLE_MESSAGE, on_message, argument };
        let mut attributes = api::ContextAttributes { mask: api::ContextAttributes::MASK, ..Default::default() };
        let (api, (major, minor)) = (&self.api, api::VERSION);
        // SAFETY: each structure holds what its mask names, and the queues outlive the worker.
        unsafe {
            api.check((api.ucp_init_version)(major, minor, &context, null_mut(), &mut self.context))?;
            api.check((api.ucp_context_query)(self.context, &mut attributes))?;
            api.check((api.ucp_worker_create)(self.context, &worker, &mut self.worker))?;
            api.check((api.ucp_worker_set_am_recv_handler)(self.worker, &handler))?;
        }
        self.memory_types = attributes.memory_types;
        // A buffer's place does not say whose GPU it is on, so UCX must know every kind that is here.
        let kinds = [(api::MEMORY_CUDA, "/dev/nvidiactl"), (api::MEMORY_ROCM, "/dev/kfd")];
        self.carries_devices = kinds.iter().any(|&(kind, _)| self.knows(kind))
            && kinds.iter().all(|&(kind, driver)| self.knows(kind) || !Path::new(driver).exists());
        Ok(())
    }

    fn knows(&self, memory_type: i32) -> bool {
        self.memory_types & 1 << memory_type != 0
    }

    pub fn carries(&self, place: Place) -> bool {
        place == Place::Host || self.carries_devices
    }

    pub fn describe(&self) -> String {
        let devices = if self.carries_devices {
            "it takes GPU buffers directly"
        } else {
            "GPU buffers are staged through the host"
        };
        format!("UCX {}; {devices}", self.api.version())
    }

    /// What another worker needs to connect to this one.
    pub fn address(&self) -> Result<Vec<u8>, String> {
        let (mut start, mut len) = (null_mut(), 0);
        // SAFETY: on success the address is `len` bytes long, until it is released.
        unsafe {
            self.api.check((self.api.ucp_worker_get_address)(self.worker, &mut start, &mut len))?;
            let address = std::slice::from_raw_parts(start, len).to_vec();
            (self.api.ucp_worker_release_address)(self.worker, start);
            Ok(address)
        }
    }

    /// `address` must be what some worker's `address` gave.
    pub fn connect(&mut self, address: &[u8]) -> Result<Endpoint, String> {
        let (mask, error_mode, mut endpoint) = (api::EndpointParameters::MASK, api::HANDLE_PEER_FAILURE, null_mut());
        let parameters = api::EndpointParameters {
            mask,
            address: address.as_ptr(),
            error_mode,
            on_error,
            argument: self.argument(),
        };
        // SAFETY: the structure holds what its mask names, and the queues outlive the endpoint.
        self.api.check(unsafe { (self.api.ucp_ep_create)(self.worker, &parameters, &mut endpoint) })?;
        self.endpoints.push(Endpoint(endpoint));
        Ok(Endpoint(endpoint))
    }

    /// Sends a preamble and the `len` bytes that `fill` writes. Returns whether they have left already; if not, the
    /// operation comes out of `next_finished` later.
    #[inline(always)]
    pub fn send_packet(
        &mut self,
        to: Endpoint,
        rank: u32,
        preamble: &Preamble,
        len: usize,
        fill: &mut dyn FnMut(*mut u8),
    ) -> bool {
        let mut bytes = self.queues.borrow_mut().spare.pop().unwrap_or_default();
        bytes.reserve(size_of::<Preamble>() + len);
        bytes.extend_from_slice(bytemuck::bytes_of(preamble));
        fill(bytes.spare_capacity_mut().as_mut_ptr().cast());
        let mut parameters = self.parameters(on_sent as *const (), Place::Host, api::SEND_EAGER);
        // Otherwise UCX takes its zero-copy protocol even for a few bytes.
        parameters.mask |= if len <= LONGEST_COPIED { RequestParameters::FAST_COMPLETION } else { 0 };
        // SAFETY: `fill` has written the payload, and the buffer is kept, unchanged, until the request ends.
        let request = unsafe {
            (self.api.ucp_am_send_nbx)(
                to.0,
                MESSAGE_ID,
                null(),
                0,
                bytes.as_ptr(),
                size_of::<Preamble>() + len,
                &parameters,
            )
        };
        if request.is_null() {
            self.recycle(bytes);
        } else {
            self.track(request, Operation::Packet { rank, bytes });
        }
        request.is_null()
    }

    pub fn send_bulk(&mut self, to: Endpoint, tag: u64, bulk: Bulk) {
        let parameters = self.parameters(on_sent as *const (), bulk.place, 0);
        // SAFETY: the engine keeps a bulk's bytes valid until it is finished.
        let request = unsafe { (self.api.ucp_tag_send_nbx)(to.0, bulk.address, bulk.len, tag, &parameters) };
        self.track(request, Operation::Bulk { rank: bulk.process.rank as u32, token: bulk.token });
    }

    pub fn receive_bulk(&mut self, tag: u64, bulk: Bulk) {
        let mut parameters = self.parameters(on_received as *const (), bulk.place, 0);
        parameters.mask |= RequestParameters::NEVER_IMMEDIATE;
        // SAFETY: as in `send_bulk`.
        let request =
            unsafe { (self.api.ucp_tag_recv_nbx)(self.worker, bulk.address, bulk.len, tag, u64::MAX, &parameters) };
        self.track(request, Operation::Bulk { rank: bulk.process.rank as u32, token: bulk.token });
    }

    /// Returns whether anything happened.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        // SAFETY: the worker is live, and only one thread is in it.
        let moved = unsafe { (self.api.ucp_worker_progress)(self.worker) } != 0;
        if !self.queues.borrow().completions.is_empty() {
            self.free_requests();
        }
        moved
    }

    #[inline(never)]
    fn free_requests(&mut self) {
        let next = || self.queues.borrow_mut().completions.pop();
        while let Some((request, status)) = next() {
            // SAFETY: the request has ended, and is freed once.
            unsafe { (self.api.ucp_request_free)(request) };
            self.finished.extend(self.in_flight.remove(&request).map(|operation| (operation, status)));
        }
    }

    #[inline(always)]
    pub fn next_arrival(&mut self) -> Option<(Preamble, Vec<u8>)> {
        self.queues.borrow_mut().arrivals.pop_front()
    }

    /// Whether `next_finished` or `next_failure` has anything.
    #[inline(always)]
    pub fn has_outcomes(&self) -> bool {
        !self.finished.is_empty() || !self.queues.borrow().failures.is_empty()
    }

    pub fn next_finished(&mut self) -> Option<(Operation, Result<(), String>)> {
        self.finished.pop_front().map(|(operation, status)| (operation, self.api.check(status)))
    }

    pub fn next_failure(&mut self) -> Option<(Endpoint, String)> {
        let (endpoint, status) = self.queues.borrow_mut().failures.pop()?;
        Some((endpoint, self.api.check(status).err().unwrap_or_default()))
    }

    #[inline(always)]
    pub fn recycle(&mut self, mut bytes: Vec<u8>) {
        bytes.clear();
        let spare = &mut self.queues.borrow_mut().spare;
        if spare.len() < SPARE_BUFFERS {
            spare.push(bytes);
        }
    }

    fn argument(&self) -> Handle {
        Rc::as_ptr(&self.queues).cast_mut().cast()
    }

    /// Saying that memory is the host's spares UCX a question to the GPU's driver.
    fn parameters(&self, on_done: *const (), place: Place, flags: u32) -> RequestParameters {
        let mask = RequestParameters::MASK | if place == Place::Host { RequestParameters::MEMORY_TYPE } else { 0 };
        let (on_done, argument) = (on_done as usize, self.argument() as usize);
        RequestParameters { mask, flags, on_done, argument, memory_type: api::MEMORY_HOST, ..Default::default() }
    }

    /// A call's result is null for done, a small negative number for failed, or else a request.
    fn track(&mut self, request: Handle, operation: Operation) {
        match Status::try_from(request as isize) {
            Ok(status) => self.finished.push_back((operation, status)),
            Err(_) => drop(self.in_flight.insert(request, operation)),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        /// Forced closes need no peer, so they end in a few rounds.
        const ROUNDS: usize = 10_000;
        if !self.worker.is_null() {
            let parameters = self.parameters(on_sent as *const (), Place::Host, api::CLOSE_BY_FORCE);
            // SAFETY: every handle is live, and none is used after it is closed.
            unsafe {
                self.in_flight.keys().for_each(|&request| (self.api.ucp_request_cancel)(self.worker, request));
                for endpoint in std::mem::take(&mut self.endpoints) {
                    let request = (self.api.ucp_ep_close_nbx)(endpoint.0, &parameters);
                    self.track(request, Operation::Close);
                }
                for _ in 0..ROUNDS {
                    if !self.progress() && self.in_flight.is_empty() {
                        break;
                    }
                }
                (self.api.ucp_worker_destroy)(self.worker);
            }
        }
        if !self.context.is_null() {
            // SAFETY: the context's only worker is gone.
            unsafe { (self.api.ucp_cleanup)(self.context) };
        }
    }
}

/// # Safety
/// `argument` must be what `Worker::argument` gave.
unsafe fn queues<'a>(argument: Handle) -> std::cell::RefMut<'a, Queues> {
    // SAFETY: the caller's promise; the worker, and so its callbacks, end before its queues.
    unsafe { &*argument.cast::<RefCell<Queues>>() }.borrow_mut()
}

unsafe extern "C" fn on_message(
    argument: Handle,
    _: *const u8,
    _: usize,
    data: *const u8,
    len: usize,
    how: *const u64,
) -> Status {
    // SAFETY: UCX passes our argument, and unless the message is a rendezvous, which we never send, `len` bytes.
    unsafe {
        if *how & api::ARRIVED_AS_RENDEZVOUS == 0 && len >= size_of::<Preamble>() {
            let (mut queues, (preamble, payload)) =
                (queues(argument), std::slice::from_raw_parts(data, len).split_at(size_of::<Preamble>()));
            let mut bytes = queues.spare.pop().unwrap_or_default();
            bytes.extend_from_slice(payload);
            queues.arrivals.push_back((bytemuck::pod_read_unaligned(preamble), bytes));
        }
    }
    0
}

unsafe extern "C" fn on_sent(request: Handle, status: Status, argument: Handle) {
    // SAFETY: UCX passes our argument.
    unsafe { queues(argument) }.completions.push((request, status));
}

unsafe extern "C" fn on_received(request: Handle, status: Status, _tag_and_length: Handle, argument: Handle) {
    // SAFETY: as for `on_sent`.
    unsafe { on_sent(request, status, argument) }
}

unsafe extern "C" fn on_error(argument: Handle, endpoint: Handle, status: Status) {
    // SAFETY: UCX passes our argument.
    unsafe { queues(argument) }.failures.push((Endpoint(endpoint), status));
}
