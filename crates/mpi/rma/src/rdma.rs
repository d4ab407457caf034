//! A target on another node, reached by the network's put, get and atomics. Its CPU does nothing.
//!
//! `lock` says how the atomics are kept apart from those of the target's CPUs.

use crate::data::Data;
use crate::lock::{CpuWords, WindowLock, spin_until};
use crate::region::{Footprint, Region};
use crate::update::Update;
use bytemuck::{Pod, Zeroable};
use rankwire_datatype::{Basic, Op};
use rankwire_engine::{Atomic, Engine, Exposed, Import, Peer, RemoteAccess, RemoteKey, RequestId, Result};
use std::cell::{Cell, OnceCell};

/// What a rank tells the others. The two keys follow it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Addresses {
    lock: u64,
    memory: u64,
    lock_key_len: u32,
    is_on_host: u32,
}

/// Opens this rank's lock, and its memory if that is fixed, to other nodes for as long as the registrations are kept.
/// The record, which is for `Rdma::new`, is empty if there are none.
pub(crate) fn register(engine: &mut Engine, lock: &WindowLock, region: Option<Region>) -> (Vec<u8>, Vec<Exposed>) {
    let Some(network) = engine.remote_memory() else { return Default::default() };
    let Some(of_lock) = network.register(lock.address(), WindowLock::SIZE as usize) else { return Default::default() };
    let region = region.filter(|region| region.size() > 0 && network.reaches(region.place()));
    let of_memory = region.and_then(|region| network.register(region.start(), region.size() as usize));
    let region = region.filter(|_| of_memory.is_some());
    let addresses = Addresses {
        lock: lock.address() as u64,
        memory: region.map_or(0, |region| region.start() as u64),
        lock_key_len: of_lock.key.len() as u32,
        is_on_host: region.is_some_and(|region| region.is_on_host()).into(),
    };
    let registrations: Vec<_> = [of_lock].into_iter().chain(of_memory).collect();
    let keys = registrations.iter().flat_map(|registration| &registration.key);
    (bytemuck::bytes_of(&addresses).iter().chain(keys).copied().collect(), registrations)
}

pub(crate) struct Rdma {
    peer: Peer,
    /// Of the requests.
    owner: u32,
    addresses: Addresses,
    packed_keys: Box<[u8]>,
    lock_key: OnceCell<Option<RemoteKey>>,
    memory_key: OnceCell<Option<RemoteKey>>,
    /// The end of the last atomic operation, for which nothing has waited yet.
    leaving: Cell<RequestId>,
}

impl Rdma {
    pub fn new(peer: Peer, owner: u32, record: &[u8]) -> Option<Self> {
        let (addresses, keys) = record.split_at_checked(size_of::<Addresses>())?;
        let (addresses, packed_keys) = (bytemuck::pod_read_unaligned(addresses), keys.into());
        let (lock_key, memory_key, leaving) = (OnceCell::new(), OnceCell::new(), Cell::new(RequestId::DONE));
        Some(Self { peer, owner, addresses, packed_keys, lock_key, memory_key, leaving })
    }

    /// The key of the target's lock, if the adapter can take that.
    pub fn lock_key(&self, engine: &mut Engine) -> Option<&RemoteKey> {
        let packed = &self.packed_keys[..self.addresses.lock_key_len as usize];
        self.import(engine, &self.lock_key, packed).filter(|key| key.has_atomics)
    }

    fn memory_key(&self, engine: &mut Engine) -> Option<&RemoteKey> {
        let packed = &self.packed_keys[self.addresses.lock_key_len as usize..];
        (self.addresses.memory != 0).then(|| self.import(engine, &self.memory_key, packed))?
    }

    fn import<'a>(
        &self,
        engine: &mut Engine,
        key: &'a OnceCell<Option<RemoteKey>>,
        packed: &[u8],
    ) -> Option<&'a RemoteKey> {
        if key.get().is_none() {
            let owner = engine.transport.name_of(self.peer);
            match engine.remote_memory().map_or(Import::Never, |network| network.import(owner, packed)) {
                Import::Ready(imported) => _ = key.set(Some(imported)),
                Import::Never => _ = key.set(None),
                Import::NotYet => {}
            }
        }
        key.get()?.as_ref()
    }

    /// Starts an access on `local`, which is one run. The remote bytes must have been checked to lie under `key`.
    fn start(&self, engine: &mut Engine, key: &RemoteKey, access: RemoteAccess, local: &Data) -> Result<RequestId> {
        // SAFETY: the request keeps scratch space, and the program its own buffers until a flush. The window, which
        // keeps the key, is freed only after one.
        unsafe { engine.start_remote_access(key, access, self.owner) }.map(|id| local.lend(engine, id))
    }

    /// Whether `copy` can be used.
    pub fn can_copy(&self, engine: &mut Engine, at: &Footprint, local: &Data) -> bool {
        engine.remote_memory().is_some_and(|network| network.reaches(local.place()))
            && at.has_long_runs()
            && self.memory_key(engine).is_some()
    }

    /// Starts a put from `local`, or a get into it, with a request for each of the target's runs. `local` is one run.
    pub fn copy(
        &self,
        engine: &mut Engine,
        is_put: bool,
        at: &Footprint,
        local: &Data,
        mut keep: impl FnMut(RequestId),
    ) -> Result<()> {
        let (key, mut done) = (self.memory_key(engine).expect("`can_copy` found it"), 0);
        at.runs().try_for_each(|(offset, len)| {
            let part = local.part(done..done + len);
            done += len;
            let (local, len, place) = (address_of(&part), len as usize, part.place());
            let remote = self.addresses.memory.wrapping_add_signed(offset);
            let access = match is_put {
                true => RemoteAccess::Put { local, len, place, remote },
                false => RemoteAccess::Get { local, len, place, remote },
            };
            self.start(engine, key, access, &part).map(&mut keep)
        })
    }

    /// Completes once the puts of `copy` so far are in the target's memory.
    pub fn flush(&self, engine: &mut Engine) -> Result<RequestId> {
        let key = self.memory_key(engine).expect("the puts used it");
        self.start(engine, key, RemoteAccess::Flush, &Data::EMPTY)
    }

    /// Starts adding to a word of the target's lock. The data then holds the old value. It needs a `lock_key`.
    pub fn add(&self, engine: &mut Engine, word: u64, value: u64) -> Result<(RequestId, Data)> {
        let key = self.lock_key(engine).expect("the caller has found it");
        let operand = value.to_ne_bytes();
        self.start_atomic(engine, key, Atomic::Add, self.addresses.lock + word, [&operand, &operand])
    }

    /// Starts reading the `CpuWords` of the target's lock. It needs a `lock_key`.
    pub fn read_cpu_words(&self, engine: &mut Engine) -> Result<(RequestId, Data)> {
        let key = self.lock_key(engine).expect("the caller has found it");
        self.start_read(engine, key, self.addresses.lock, size_of::<CpuWords>())
    }

    fn start_read(&self, engine: &mut Engine, key: &RemoteKey, remote: u64, len: usize) -> Result<(RequestId, Data)> {
        let data = Data::scratch(len as u64);
        let get = RemoteAccess::Get { local: address_of(&data), len, place: data.place(), remote };
        Ok((self.start(engine, key, get, &data)?, data))
    }

    /// `words` are what the result holds at first, and the operand.
    fn start_atomic(
        &self,
        engine: &mut Engine,
        key: &RemoteKey,
        op: Atomic,
        remote: u64,
        words: [&[u8]; 2],
    ) -> Result<(RequestId, Data)> {
        // The allocator aligns a block of two words to at least one.
        let (data, len) = (Data::owning(words.concat()), words[0].len());
        let (result, operand) = (address_of(&data), address_of(&data) + len);
        let request = self.start(engine, key, RemoteAccess::Atomic { op, operand, result, len, remote }, &data)?;
        Ok((request, data.part(0..len as u64)))
    }

    /// Performs an update on host buffers before it returns. False if the adapter cannot, or a CPU is updating.
    pub fn update(
        &self,
        engine: &mut Engine,
        update: Update,
        at: &Footprint,
        [operand, result]: [&Data; 2],
    ) -> Result<bool> {
        let (remote, len) = (self.addresses.memory.wrapping_add_signed(at.offset), at.len as usize);
        let is_one_word = at.layout.is_none() && at.len == update.element.size() && matches!(len, 4 | 8);
        let is_integer = matches!(update.element.basic(), Basic::I32 | Basic::U32 | Basic::I64 | Basic::U64);
        let op = match update.op {
            None => Some(Atomic::CompareAndSwap),
            Some(Op::NoOp) => None,
            Some(Op::Replace) => Some(Atomic::Swap),
            Some(Op::Sum) if is_integer => Some(Atomic::Add),
            Some(Op::Band) if is_integer => Some(Atomic::And),
            Some(Op::Bor) if is_integer => Some(Atomic::Or),
            Some(Op::Bxor) if is_integer => Some(Atomic::Xor),
            _ => return Ok(false),
        };
        let is_suited = is_one_word && remote.is_multiple_of(at.len) && self.addresses.is_on_host != 0;
        let key = (is_suited && self.lock_key(engine).is_some()).then(|| self.memory_key(engine)).flatten();
        let Some(key) = key else { return Ok(false) };

        // The target's CPUs spin from here on, so nothing else may come between these steps.
        self.settle(engine)?;
        self.add(engine, WindowLock::ADAPTER_UPDATERS, 1).and_then(|it| finish(engine, it))?;
        let words: CpuWords = self.read_cpu_words(engine).and_then(|it| finish(engine, it))?.value();
        if words.updating == 0 {
            let operand = operand.to_vec();
            let started = match op {
                Some(op) => {
                    self.start_atomic(engine, key, op, remote, [&operand[..len], &operand[operand.len() - len..]])
                }
                None => self.start_read(engine, key, remote, len),
            };
            let old = finish(engine, started?)?;
            engine.copy(result, &old.part(0..result.len()))?;
        }
        self.leaving.set(self.add(engine, WindowLock::ADAPTER_UPDATERS, u64::MAX)?.0);
        Ok(words.updating == 0)
    }

    /// Waits until the target's lock has no trace of `update`.
    pub fn settle(&self, engine: &mut Engine) -> Result<()> {
        finish(engine, (self.leaving.replace(RequestId::DONE), Data::EMPTY)).map(drop)
    }
}

fn address_of(data: &Data) -> usize {
    data.contiguous().expect("it is one run")
}

fn finish(engine: &mut Engine, (request, data): (RequestId, Data)) -> Result<Data> {
    spin_until(engine, |engine| engine.requests.is_complete(request));
    engine.requests.finish(request).into_result().map(|_| data)
}
