//! The cache of other processes' allocations that are mapped here.
//!
//! It is never stale: a mapping is found by its allocation's id. A mapping of live memory costs nothing, whatever its
//! size, so it stays. One of freed memory keeps that allocated, so it is handed to the unmapper as soon as the owner says
//! so. Nothing is kept of an owner that cannot be heard.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use crate::context::guard::ContextGuard;
use crate::context::unmapper::Unmapper;
use crate::error::Result;
use crate::handle::Region;
use crate::ipc::freed::Subscription;
use crate::span::Device;
use crate::verify::Refusal;

const MOST_IDLE: usize = 1024;

/// The owner, the allocation's address in the owner, and the device that it is mapped for.
type Key = (u64, u64, Device);

struct Mapping {
    address: usize,
    region: Region,
    unmapper: Arc<Unmapper>,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: we opened it, and nothing holds it now.
        unsafe { self.unmapper.close(self.address, &self.region) }
    }
}

struct Entry {
    mapping: Arc<Mapping>,
    /// The tick at which its last user let go, if none has come since.
    idle_since: Option<u64>,
    leases: Arc<()>,
}

impl Entry {
    /// Its `idle_since`, if it may be closed to make room.
    fn unwanted_since(&self) -> Option<u64> {
        self.idle_since.filter(|_| Arc::strong_count(&self.leases) == 1)
    }
}

/// Keeps another process's allocation mapped until its owner frees it.
pub struct Lease {
    /// Where the allocation starts in this process.
    pub base: usize,
    _count: Arc<()>,
}

#[derive(Default)]
struct Mappings {
    entries: BTreeMap<Key, Entry>,
    subscriptions: HashMap<u64, Subscription>,
    idle_count: usize,
    idle_bytes: u64,
    idle_limit: u64,
    tick: u64,
}

/// Keeps another process's buffer mapped. Hold it until the tokens that use it are done.
pub struct Imported {
    address: usize,
    key: Key,
    /// `None` only while this is dropped.
    mapping: Option<Arc<Mapping>>,
    cache: Cache,
    guard: Rc<ContextGuard>,
}

impl Imported {
    /// Where the exported address is in this process.
    pub fn address(&self) -> usize {
        self.address
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        // Whoever sets a low limit counts on the memory being unmapped when the message is complete.
        if self.mapping.take().is_some_and(|mapping| self.cache.lock().release(self.key, mapping)) {
            self.guard.unmapper.flush();
        }
    }
}

/// Shared with the monitor's thread.
#[derive(Clone)]
pub struct Cache(Arc<Mutex<Mappings>>);

impl Cache {
    pub fn new(idle_limit: u64) -> Self {
        Self(Arc::new(Mutex::new(Mappings { idle_limit, ..Mappings::default() })))
    }

    /// Listens for what an owner frees. True if that has only now begun.
    pub fn subscribe(&self, owner: u64, port: u32) -> bool {
        let mut this = self.lock();
        if this.subscriptions.get(&owner).is_some_and(|old| old.port == port) {
            return false;
        }
        this.forget_owner(owner);
        Subscription::new(port).map(|new| this.subscriptions.insert(owner, new)).is_ok()
    }

    pub fn owners_sockets(&self) -> Vec<Arc<UnixStream>> {
        self.lock().subscriptions.values().map(|subscription| subscription.socket.clone()).collect()
    }

    /// Drops the mappings of what owners have freed, and of owners that have left.
    pub fn drop_freed(&self) {
        self.lock().drop_freed();
    }

    pub fn forget_device(&self, device: Device) {
        self.lock().forget(.., |&(.., onto), _| onto == device);
    }

    pub fn has(&self, owner: u64, region: &Region, device: Device) -> bool {
        self.lock().entries.get(&(owner, region.base, device)).is_some_and(|entry| entry.mapping.region.id == region.id)
    }

    /// Maps a region, and gives the place in it of the owner's `address`.
    pub fn open(
        &self,
        (owner, device): (u64, Device),
        guard: &Rc<ContextGuard>,
        region: &Region,
        address: u64,
    ) -> Result<Imported, Refusal> {
        let (this, key) = (&mut *self.lock(), (owner, region.base, device));
        let mapping = match this.entries.get_mut(&key) {
            Some(entry) if entry.mapping.region.id == region.id => {
                if entry.idle_since.take().is_some() {
                    this.idle_count -= 1;
                    this.idle_bytes -= region.size;
                }
                entry.mapping.clone()
            }
            _ => this.map(key, guard, region)?,
        };
        let address = mapping.address.wrapping_add(address.wrapping_sub(region.base) as usize);
        Ok(Imported { address, key, mapping: Some(mapping), cache: self.clone(), guard: guard.clone() })
    }

    /// Maps a region that its owner may have freed already, if that needs no wait and is within the limit.
    pub fn lease(&self, (owner, device): (u64, Device), guard: &Rc<ContextGuard>, region: &Region) -> Option<Lease> {
        let (this, key) = (&mut *self.lock(), (owner, region.base, device));
        this.drop_freed();
        if !this.subscriptions.contains_key(&owner) || this.idle_bytes.saturating_add(region.size) > this.idle_limit {
            return None;
        }
        if this.entries.get(&key).is_none_or(|entry| entry.mapping.region.id != region.id) {
            if this.overlapping(key, region).next().is_some() || guard.unmapper.is_closing(region.name()) {
                return None;
            }
            let mapping = this.insert(key, guard, region, guard.driver.import(guard.context, &region.handle).ok()?);
            let lease = Lease { base: mapping.address, _count: this.entries[&key].leases.clone() };
            this.release(key, mapping);
            return Some(lease);
        }
        this.entries.get(&key).map(|entry| Lease { base: entry.mapping.address, _count: entry.leases.clone() })
    }

    fn lock(&self) -> MutexGuard<'_, Mappings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn keys(owner: u64, first_base: u64, last_base: u64) -> impl RangeBounds<Key> {
    (owner, first_base, Device(0))..=(owner, last_base, Device(u32::MAX))
}

impl Mappings {
    #[cold]
    fn map(&mut self, key: Key, guard: &Rc<ContextGuard>, region: &Region) -> Result<Arc<Mapping>, Refusal> {
        // The owner's earlier memory is given back before it can allocate more. What this overlaps has been freed.
        self.drop_freed();
        for old in self.overlapping(key, region).collect::<Vec<_>>() {
            self.forget(old..=old, |_, _| true);
        }
        guard.unmapper.catch_up();
        if guard.unmapper.is_closing(region.name()) && !guard.unmapper.flush() {
            return Err(Refusal::Busy);
        }
        let import = || guard.driver.import(guard.context, &region.handle).map_err(Refusal::Buffer);
        let import_after_closes = || if guard.unmapper.flush() { import() } else { Err(Refusal::Busy) };
        // Some drivers refuse memory that lies where freed memory is still mapped. Idle mappings can be in the way too:
        // they hold address space, and small allocations share a block.
        let address = import().or_else(|_| import_after_closes()).or_else(|refusal| {
            if refusal == Refusal::Busy || guard.has_waiting_streams() {
                return Err(refusal);
            }
            self.forget(.., |_, entry| entry.unwanted_since().is_some());
            import_after_closes()
        })?;
        Ok(self.insert(key, guard, region, address))
    }

    /// The mappings of the owner's other allocations that have had any of this one's addresses.
    fn overlapping(&self, (owner, ..): Key, region: &Region) -> impl Iterator<Item = Key> {
        let below = self.entries.range(keys(owner, 0, region.base)).next_back().map_or(0, |(&(_, base, _), _)| base);
        let near = self.entries.range(keys(owner, below, region.base.saturating_add(region.size.max(1) - 1)));
        let overlaps = |old: &Region| region.base < old.base + old.size && old.id != region.id;
        near.filter(move |(_, entry)| overlaps(&entry.mapping.region)).map(|(&key, _)| key)
    }

    fn insert(&mut self, key: Key, guard: &Rc<ContextGuard>, region: &Region, address: usize) -> Arc<Mapping> {
        let mapping = Arc::new(Mapping { address, region: *region, unmapper: guard.unmapper.clone() });
        self.entries.insert(key, Entry { mapping: mapping.clone(), idle_since: None, leases: Arc::default() });
        mapping
    }

    /// Ends one use of a mapping. True if the limits have made that close any.
    fn release(&mut self, key: Key, mapping: Arc<Mapping>) -> bool {
        let is_last = |entry: &&mut Entry| Arc::ptr_eq(&entry.mapping, &mapping) && Arc::strong_count(&mapping) == 2;
        let Some(entry) = self.entries.get_mut(&key).filter(is_last) else { return false };
        self.tick += 1;
        entry.idle_since = Some(self.tick);
        self.idle_count += 1;
        self.idle_bytes += mapping.region.size;
        let count = self.entries.len();
        if !self.subscriptions.contains_key(&key.0) {
            self.forget(key..=key, |_, _| true);
        }
        while (self.idle_bytes > self.idle_limit || self.idle_count > MOST_IDLE)
            && let oldest @ Some(_) = self.entries.values().filter_map(Entry::unwanted_since).min()
        {
            self.forget(.., |_, entry| entry.idle_since == oldest);
        }
        self.entries.len() < count
    }

    fn drop_freed(&mut self) {
        let news: Vec<_> = self.subscriptions.iter_mut().map(|(&owner, it)| (owner, it.read())).collect();
        for (owner, freed) in news {
            let Some(freed) = freed else {
                self.forget_owner(owner);
                continue;
            };
            for name in freed {
                self.forget(keys(owner, name.base, name.base), |_, entry| entry.mapping.region.id == name.id);
            }
        }
    }

    fn forget_owner(&mut self, owner: u64) {
        self.subscriptions.remove(&owner);
        self.forget(keys(owner, 0, u64::MAX), |_, _| true);
    }

    /// A mapping that is in use closes when its last user lets go.
    fn forget(&mut self, keys: impl RangeBounds<Key>, unwanted: impl Fn(&Key, &Entry) -> bool) {
        for (_, entry) in self.entries.extract_if(keys, |key, entry| unwanted(key, entry)) {
            if entry.idle_since.is_some() {
                self.idle_count -= 1;
                self.idle_bytes -= entry.mapping.region.size;
            }
        }
    }
}
