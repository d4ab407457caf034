//! Registering memory, and reading and writing what other workers have registered.

use crate::api::{self, Handle, RequestParameters};
use crate::callbacks::{Endpoint, Owned, Resource, on_done};
use crate::worker::{Held, Operation, Worker};
use rankwire_engine::{Atomic, Bulk, Exposed, Place, RemoteAccess, RequestId};
use rankwire_settings::Choice;
use std::ffi::c_uint;
use std::ptr::null_mut;

/// Another worker's registered memory.
pub struct Key {
    endpoint: Endpoint,
    handle: Handle,
    owned: Owned,
}

/// What windows should ask of an endpoint. What UCX would only emulate is slower than a window's own messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Nothing,
    PutAndGet,
    AtomicsToo,
}

impl Worker {
    /// Whether windows may use `access` on such memory.
    pub fn serves_windows(&self, place: Place) -> bool {
        match self.rdma_windows {
            Choice::On => place == Place::Host || self.reads(place),
            Choice::Auto => self.reads(place),
            Choice::Off => false,
        }
    }

    /// For an endpoint that is connected.
    pub fn reach_of(&self, endpoint: Endpoint) -> Reach {
        let lanes = self.transports_to(endpoint);
        let may_emulate = self.rdma_windows == Choice::On;
        // UCX emulates no atomics in the mode for peers that fail, which connections without RDMA use.
        match lanes.has_rdma() {
            true if lanes.has_atomics || may_emulate => Reach::AtomicsToo,
            false if !may_emulate => Reach::Nothing,
            _ => Reach::PutAndGet,
        }
    }

    /// Registers a send's bytes for another worker's `read`.
    pub fn expose(&mut self, Bulk { address, len, .. }: Bulk) -> Option<Exposed> {
        self.map(address, len, api::MapParameters::READING)
    }

    /// Registers a window's bytes for other workers' `access`.
    pub fn register(&mut self, address: usize, len: usize) -> Option<Exposed> {
        self.map(address, len, api::MapParameters::READING_AND_WRITING)
    }

    /// It goes through UCX's cache.
    fn map(&mut self, address: usize, len: usize, access: c_uint) -> Option<Exposed> {
        let parameters = api::MapParameters { mask: api::MapParameters::MASK, address, len, flags: 0, access };
        let (mut memory, mut start, mut key_len) = (null_mut(), null_mut(), 0);
        // SAFETY: registering touches no bytes. On success the key has the length given, until it is released.
        unsafe {
            self.api.check((self.api.ucp_mem_map)(self.context, &parameters, &mut memory)).ok()?;
            let registration = Box::new(self.own(Resource::Registration(memory)));
            self.api.check((self.api.ucp_rkey_pack)(self.context, memory, &mut start, &mut key_len)).ok()?;
            let key = std::slice::from_raw_parts(start, key_len).to_vec();
            (self.api.ucp_rkey_buffer_release)(start);
            Some(Exposed { key, registration })
        }
    }

    /// `packed` must be a key that the worker at `endpoint` gave. `None` if it cannot be used from here.
    pub fn import(&mut self, endpoint: Endpoint, packed: &[u8]) -> Option<Key> {
        let mut handle = null_mut();
        // SAFETY: endpoints live as long as the worker, and a packed key says how long it is.
        self.api.check(unsafe { (self.api.ucp_ep_rkey_unpack)(endpoint.0, packed.as_ptr(), &mut handle) }).ok()?;
        Some(Key { endpoint, handle, owned: self.own(Resource::Key(handle)) })
    }

    /// Starts reading a long message.
    pub fn read(&mut self, key: Key, peer: u32, into: Bulk, remote: u64) {
        let get = RemoteAccess::Get { local: into.address, len: into.len, place: into.place, remote };
        // SAFETY: the engine keeps the buffer valid until the read is finished, and the key is kept as long.
        let request = unsafe { self.post(&key, get) };
        self.track(request, Operation::Read { peer, token: into.token }, Held::Key { _key: key.owned });
    }

    /// # Safety
    /// The key and the local bytes stay valid until the operation comes out of `next_finished`.
    pub unsafe fn access(&mut self, key: &Key, peer: u32, access: RemoteAccess, request: RequestId) {
        // SAFETY: the caller vouches for both.
        let posted = unsafe { self.post(key, access) };
        self.track(posted, Operation::Access { peer, request }, Held::Nothing);
    }

    /// # Safety
    /// As for `access`.
    unsafe fn post(&self, &Key { endpoint: Endpoint(to), handle: key, .. }: &Key, access: RemoteAccess) -> Handle {
        let (api, parameters) = (&self.api, |place| self.parameters(on_done as *const (), place, 0));
        // SAFETY: each structure holds what its mask names, and the caller vouches for the rest.
        unsafe {
            match access {
                RemoteAccess::Put { local, len, place, remote } => {
                    (api.ucp_put_nbx)(to, local, len, remote, key, &parameters(place))
                }
                RemoteAccess::Get { local, len, place, remote } => {
                    (api.ucp_get_nbx)(to, local, len, remote, key, &parameters(place))
                }
                RemoteAccess::Atomic { op, operand, result, len, remote } => {
                    let plain = parameters(Place::Host);
                    // That is how UCX names a contiguous type of this many bytes.
                    let (mask, datatype) = (plain.mask | RequestParameters::ATOMIC, (len as u64) << 3);
                    let parameters = RequestParameters { mask, datatype, reply: result, ..plain };
                    (api.ucp_atomic_op_nbx)(to, opcode(op), operand, 1, remote, key, &parameters)
                }
                RemoteAccess::Flush => (api.ucp_ep_flush_nbx)(to, &parameters(Place::Host)),
            }
        }
    }
}

/// UCP's `ucp_atomic_op_t`.
fn opcode(op: Atomic) -> i32 {
    match op {
        Atomic::Add => 0,
        Atomic::Swap => 1,
        Atomic::CompareAndSwap => 2,
        Atomic::And => 3,
        Atomic::Or => 4,
        Atomic::Xor => 5,
    }
}
