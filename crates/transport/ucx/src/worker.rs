//! One UCP worker, with its context, its endpoints and its operations in flight.

use crate::api::{self, Api, Handle, RequestParameters, Status};
use crate::callbacks::{
    Endpoint, Owned, Preamble, Queues, Resource, Taker, on_done, on_error, on_message, on_received,
};
use crate::config::Chosen;
use crate::devices::{self, Adapters, Transports};
use rankwire_engine::{Bulk, Error, ErrorClass, Finding, Payload, Place, RequestId, Result};
use rankwire_settings::Choice;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::os::fd::{BorrowedFd, RawFd};
use std::path::Path;
use std::ptr::null_mut;
use std::rc::Rc;

const MESSAGE_ID: u32 = 0;
/// How many used buffers are kept for the next packets.
const SPARE_BUFFERS: usize = 64;
/// Longer payloads may go by a zero-copy protocol.
const LONGEST_COPIED: usize = 4 << 10;

/// A packet's payload.
pub enum Content<'a> {
    /// This many bytes, which the function writes.
    Filled(usize, &'a mut dyn FnMut(*mut u8)),
    /// Bytes that stay as they are until the packet has left.
    InPlace(*const u8, usize),
}

/// Something that UCX has taken and not yet finished. `peer` is the caller's number for the other end.
pub enum Operation {
    Packet { peer: u32, sequence: u32 },
    Bulk { peer: u32, token: u32 },
    Read { peer: u32, token: u32 },
    Access { peer: u32, request: RequestId },
    Close,
}

/// What an operation needs until it ends.
pub(crate) enum Held {
    Nothing,
    Bytes(Vec<u8>),
    Key { _key: Owned },
}

pub struct Worker {
    pub(crate) api: Api,
    pub(crate) context: Handle,
    pub(crate) worker: Handle,
    adapters: Adapters,
    transports: Transports,
    has_rdma: bool,
    /// Whether bulk transfers can use GPU memory, and whether an adapter reaches that itself.
    carries_gpus: bool,
    has_gpudirect: bool,
    pub(crate) rdma_windows: Choice,
    descriptor: Option<RawFd>,
    pub(crate) resources: HashSet<Resource>,
    queues: Rc<RefCell<Queues>>,
    /// Those that can be closed by force. The rest go with the worker.
    pub(crate) closable: Vec<Endpoint>,
    pub(crate) in_flight: HashMap<Handle, (Operation, Held)>,
    finished: VecDeque<(Operation, Status)>,
}

impl Worker {
    pub fn open(peers: usize, ranks_on_node: usize, rdma_windows: Choice) -> Result<Self> {
        rankwire_os::threads::starting_library_threads(|| {
            let mut this = Self {
                api: Api::load()?,
                context: null_mut(),
                worker: null_mut(),
                adapters: Adapters::find(),
                transports: Transports::default(),
                has_rdma: false,
                carries_gpus: false,
                has_gpudirect: false,
                rdma_windows,
                descriptor: None,
                resources: HashSet::new(),
                queues: Rc::default(),
                closable: Vec::new(),
                in_flight: HashMap::new(),
                finished: VecDeque::new(),
            };
            this.start(peers, ranks_on_node).map_err(|reason| {
                let host = rankwire_os::process::host_name();
                Error::new(
                    ErrorClass::Other,
                    format!("UCX cannot start on {host}: {reason}; `ucx_info -d` lists its devices"),
                )
            })?;
            Ok(this)
        })
    }

    fn start(&mut self, expected_endpoints: usize, ranks_on_node: usize) -> Result<(), String> {
        let (has_adapter, can_wake) = (self.adapters.are_usable(), self.adapters.can_wake());
        let has_windows = self.rdma_windows == Choice::On || has_adapter && self.rdma_windows == Choice::Auto;
        let features = api::FEATURE_TAG
            | api::FEATURE_ACTIVE_MESSAGES
            | if has_adapter { api::FEATURE_RMA } else { 0 }
            | if has_windows { api::FEATURE_RMA | api::FEATURE_ATOMICS } else { 0 }
            | if can_wake { api::FEATURE_WAKEUP } else { 0 };
        let mask = api::ContextParameters::MASK;
        let context = api::ContextParameters { mask, features, unused: [0; 5], expected_endpoints, ranks_on_node };
        let worker = api::WorkerParameters { mask: api::WorkerParameters::MASK, threads: api::THREADS_SERIALIZED };
        let (mask, argument) = (api::HandlerParameters::MASK, self.argument());
        let handler = api::HandlerParameters { mask, id: MESSAGE_ID, flags: api::WHOLE_MESSAGE, on_message, argument };
        let mut attributes = api::ContextAttributes { mask: api::ContextAttributes::MASK, ..Default::default() };
        let (api, (major, minor), mut descriptor) = (&self.api, api::VERSION, -1);
        let chosen = Chosen::read(&api.file());
        chosen.set_global_defaults(api);
        // SAFETY: each structure holds what its mask names, and the queues outlive the worker.
        unsafe {
            let init = |config| api.check((api.ucp_init_version)(major, minor, &context, config, &mut self.context));
            chosen.with_config(api, has_adapter, init)?;
            api.check((api.ucp_context_query)(self.context, &mut attributes))?;
            api.check((api.ucp_worker_create)(self.context, &worker, &mut self.worker))?;
            api.check((api.ucp_worker_set_am_recv_handler)(self.worker, &handler))?;
            self.descriptor =
                (can_wake && (api.ucp_worker_get_efd)(self.worker, &mut descriptor) == 0).then_some(descriptor);
            self.transports = Transports::printed_by(api.ucp_context_print_info, self.context);
        }
        self.has_rdma = has_adapter && self.transports.has_rdma();
        // A buffer's place does not say whose GPU it is on, so UCX must know every kind that is here. Over TCP the
        // engine's own staging is as good.
        let kinds = [(api::MEMORY_CUDA, "/dev/nvidiactl"), (api::MEMORY_ROCM, "/dev/kfd")];
        let mut present = kinds.iter().filter(|(_, driver)| Path::new(driver).exists()).peekable();
        self.carries_gpus = self.has_rdma
            && present.peek().is_some()
            && present.all(|(kind, _)| attributes.memory_types & 1 << kind != 0);
        self.has_gpudirect = self.carries_gpus && devices::has_gpudirect();
        Ok(())
    }

    pub fn has_rdma(&self) -> bool {
        self.has_rdma
    }

    pub fn carries(&self, place: Place) -> bool {
        place == Place::Host || self.carries_gpus
    }

    pub fn reads(&self, place: Place) -> bool {
        if place == Place::Host { self.has_rdma } else { self.has_gpudirect }
    }

    /// What this UCX is and can use, under the name `capability`; and a faster network that it leaves unused.
    pub fn findings(&self, capability: &'static str) -> Vec<Finding> {
        let gpus = match (self.has_gpudirect, self.carries_gpus) {
            (true, _) => "go by GPUDirect",
            (false, true) => "go to UCX if they are long",
            (false, false) => "are staged through the host",
        };
        let reason = format!("UCX {} with {}; GPU buffers {gpus}", self.api.version(), self.transports);
        [Finding::works(capability, None, reason)].into_iter().chain(self.adapters.unused(&self.transports)).collect()
    }

    /// What UCX has chosen for an endpoint that is connected.
    pub fn transports_to(&self, endpoint: Endpoint) -> Transports {
        // SAFETY: endpoints live as long as the worker.
        unsafe { Transports::printed_by(self.api.ucp_ep_print_info, endpoint.0) }
    }

    /// What another worker needs to connect to this one.
    pub fn address(&self) -> Result<Vec<u8>, String> {
        let (mask, address_flags) = (api::WorkerAttributes::MASK, api::WorkerAttributes::NETWORK_ONLY);
        let mut attributes = api::WorkerAttributes { mask, address_flags, ..Default::default() };
        // SAFETY: on success the address has the length given, until it is released.
        unsafe {
            self.api.check((self.api.ucp_worker_query)(self.worker, &mut attributes))?;
            let address = std::slice::from_raw_parts(attributes.address, attributes.address_len).to_vec();
            (self.api.ucp_worker_release_address)(self.worker, attributes.address);
            Ok(address)
        }
    }

    /// `address` must be what some worker's `address` gave. Both ends must give the same `by_rdma`.
    pub fn connect(&mut self, address: &[u8], by_rdma: bool) -> Result<Endpoint, String> {
        // In the mode for peers that fail, UCX leaves out the RDMA of adapters that cannot revoke a key.
        let error_mode = if by_rdma { 0 } else { api::HANDLE_PEER_FAILURE };
        let (mask, address, argument) = (api::EndpointParameters::MASK, address.as_ptr(), self.argument());
        let (parameters, mut endpoint) =
            (api::EndpointParameters { mask, address, error_mode, on_error, argument }, null_mut());
        // SAFETY: the structure holds what its mask names, and the queues outlive the endpoint.
        self.api.check(unsafe { (self.api.ucp_ep_create)(self.worker, &parameters, &mut endpoint) })?;
        self.closable.extend((!by_rdma).then_some(Endpoint(endpoint)));
        Ok(Endpoint(endpoint))
    }

    /// Returns whether the packet has left already. If not, the operation comes out of `next_finished` later.
    #[inline(always)]
    pub fn send_packet(&mut self, to: Endpoint, peer: u32, preamble: &Preamble, content: Content) -> bool {
        const HEADER: usize = size_of::<Preamble>();
        let mut bytes = self.queues.borrow_mut().spare.pop().unwrap_or_default();
        // The preamble, room for a list of one buffer, and then any payload that is written here.
        let list = HEADER.next_multiple_of(align_of::<api::Iov>());
        bytes.extend_from_slice(bytemuck::bytes_of(preamble));
        bytes.resize(list + size_of::<api::Iov>(), 0);
        let (mut start, mut len) = match content {
            Content::InPlace(start, len) => (start, len),
            Content::Filled(len, fill) => {
                bytes.reserve(len);
                let start = bytes.spare_capacity_mut().as_mut_ptr().cast();
                fill(start);
                (start.cast_const(), len)
            }
        };
        let mut parameters = self.parameters(on_done as *const (), Place::Host, api::SEND_EAGER);
        // Otherwise UCX takes its zero-copy protocol even for a few bytes.
        parameters.mask |= if len <= LONGEST_COPIED { RequestParameters::FAST_COMPLETION } else { 0 };
        // UCX packs a list for one `send`, which is 3% quicker than the `sendmsg` of four parts that plain bytes get.
        if (1..=LONGEST_COPIED).contains(&len) && !self.has_rdma {
            bytes[list..].copy_from_slice(bytemuck::bytes_of::<api::Iov>(&[start as usize, len]));
            (parameters.mask, parameters.datatype) = (parameters.mask | RequestParameters::DATATYPE, api::DATATYPE_IOV);
            (start, len) = (bytes[list..].as_ptr(), 1);
        }
        // SAFETY: the header and the payload have been written, and stay unchanged until the request ends.
        let request =
            unsafe { (self.api.ucp_am_send_nbx)(to.0, MESSAGE_ID, bytes.as_ptr(), HEADER, start, len, &parameters) };
        if request.is_null() {
            self.recycle(Payload::Owned(bytes));
        } else {
            self.track(request, Operation::Packet { peer, sequence: preamble.sequence }, Held::Bytes(bytes));
        }
        request.is_null()
    }

    pub fn send_bulk(&mut self, to: Endpoint, peer: u32, tag: u64, bulk: Bulk) {
        let parameters = self.parameters(on_done as *const (), bulk.place, 0);
        // SAFETY: the engine keeps a bulk's bytes valid until it is finished.
        let request = unsafe { (self.api.ucp_tag_send_nbx)(to.0, bulk.address, bulk.len, tag, &parameters) };
        self.track(request, Operation::Bulk { peer, token: bulk.token }, Held::Nothing);
    }

    pub fn receive_bulk(&mut self, peer: u32, tag: u64, bulk: Bulk) {
        let mut parameters = self.parameters(on_received as *const (), bulk.place, 0);
        parameters.mask |= RequestParameters::NEVER_IMMEDIATE;
        // SAFETY: the engine keeps a bulk's bytes valid until it is finished.
        let request =
            unsafe { (self.api.ucp_tag_recv_nbx)(self.worker, bulk.address, bulk.len, tag, u64::MAX, &parameters) };
        self.track(request, Operation::Bulk { peer, token: bulk.token }, Held::Nothing);
    }

    /// As `progress`, showing `take` each packet that no other waits in front of.
    #[inline(always)]
    pub fn progress_with(&mut self, take: &mut Taker) -> bool {
        // SAFETY: only the lifetime changes, and the pointer is gone before this returns.
        self.queues.borrow_mut().taker = Some(unsafe { std::mem::transmute::<*mut Taker, *mut Taker<'static>>(take) });
        let moved = self.progress();
        self.queues.borrow_mut().taker = None;
        moved
    }

    /// Returns whether anything happened.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        // SAFETY: the worker is live, and only one thread is in it.
        let moved = unsafe { (self.api.ucp_worker_progress)(self.worker) } != 0;
        let queues = self.queues.borrow();
        if !queues.completions.is_empty() || !queues.unneeded.is_empty() {
            drop(queues);
            self.free_ended();
        }
        moved
    }

    #[inline(never)]
    fn free_ended(&mut self) {
        let queues = self.queues.clone();
        while let Some((request, status)) = { queues.borrow_mut().completions.pop() } {
            // SAFETY: the request has ended, and is freed once.
            unsafe { (self.api.ucp_request_free)(request) };
            self.in_flight.remove(&request).into_iter().for_each(|(operation, held)| self.end(operation, held, status));
        }
        while let Some(resource) = { queues.borrow_mut().unneeded.pop() } {
            self.release(resource);
        }
    }

    pub(crate) fn own(&mut self, resource: Resource) -> Owned {
        self.resources.insert(resource);
        Owned(resource, self.queues.clone())
    }

    pub(crate) fn release(&mut self, resource: Resource) {
        self.resources.remove(&resource);
        // SAFETY: this worker made it, and nothing uses it any more.
        unsafe {
            match resource {
                Resource::Registration(memory) => _ = (self.api.ucp_mem_unmap)(self.context, memory),
                Resource::Key(key) => (self.api.ucp_rkey_destroy)(key),
            }
        }
    }

    fn end(&mut self, operation: Operation, held: Held, status: Status) {
        if let Held::Bytes(bytes) = held {
            self.recycle(Payload::Owned(bytes));
        }
        self.finished.push_back((operation, status));
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the worker keeps it open.
        self.descriptor.map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) })
    }

    /// True if the descriptor will become readable at the next event. False if some have come already.
    pub fn arm(&mut self) -> bool {
        // SAFETY: the worker is live, and was made with wake-ups if it has a descriptor.
        self.descriptor.is_some() && !self.has_outcomes() && unsafe { (self.api.ucp_worker_arm)(self.worker) } == 0
    }

    #[inline(always)]
    pub fn next_arrival(&mut self) -> Option<(Preamble, Payload)> {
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

    /// Takes back a payload that `next_arrival` gave.
    #[inline(always)]
    pub fn recycle(&mut self, payload: Payload) {
        match payload {
            // SAFETY: UCX lent it to `on_message`, and a payload is given back once.
            Payload::Lent { start, .. } => unsafe { (self.api.ucp_am_data_release)(self.worker, start) },
            Payload::Owned(mut bytes) => {
                bytes.clear();
                let spare = &mut self.queues.borrow_mut().spare;
                spare.extend((spare.len() < SPARE_BUFFERS).then_some(bytes));
            }
        }
    }

    /// Recycles a payload, and gives its bytes.
    pub fn take_bytes(&mut self, payload: Payload) -> Vec<u8> {
        let (start, len) = payload.as_raw();
        // SAFETY: a payload is readable until it is recycled.
        let bytes = unsafe { std::slice::from_raw_parts(start, len) }.to_vec();
        self.recycle(payload);
        bytes
    }

    fn argument(&self) -> Handle {
        Rc::as_ptr(&self.queues).cast_mut().cast()
    }

    /// Saying that memory is the host's spares UCX a question to the GPU's driver.
    pub(crate) fn parameters(&self, on_done: *const (), place: Place, flags: u32) -> RequestParameters {
        let mask = RequestParameters::MASK | if place == Place::Host { RequestParameters::MEMORY_TYPE } else { 0 };
        let (on_done, argument) = (on_done as usize, self.argument() as usize);
        RequestParameters { mask, flags, on_done, argument, memory_type: api::MEMORY_HOST, ..Default::default() }
    }

    /// A call's result is null for done, a small negative number for failed, or else a request.
    pub(crate) fn track(&mut self, request: Handle, operation: Operation, held: Held) {
        match Status::try_from(request as isize) {
            Ok(status) => self.end(operation, held, status),
            Err(_) => drop(self.in_flight.insert(request, (operation, held))),
        }
    }
}
