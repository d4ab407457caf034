//! The cache of other processes' allocations that are mapped here.
//!
//! It is never stale: a mapping is found by its allocation's id. A mapping of live memory costs nothing, whatever its
//! size, so it stays. One of freed memory keeps that allocated, so it is handed to the unmapper as soon as the owner says
//! so. Nothing is kept of an owner that cannot be heard.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeBounds;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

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

/// ProcessState with the monitor's thread.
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
        let below = self.entries.range(keys(key.0, 0, region.base)).next_back().map_or(0, |(&(_, base, _), _)| base);
        self.forget(keys(key.0, below, region.base.saturating_add(region.size.max(1) - 1)), |_, entry| {
            let old = &entry.mapping.region;
            region.base < old.base + old.size && old.id != region.id
        });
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
            self.forget(.., |_, entry| entry.idle_since.is_some());
            import_after_closes()
        })?;
        let mapping = Arc::new(Mapping { address, region: *region, unmapper: guard.unmapper.clone() });
        self.entries.insert(key, Entry { mapping: mapping.clone(), idle_since: None });
        Ok(mapping)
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
        while self.idle_bytes > self.idle_limit || self.idle_count > MOST_IDLE {
            let oldest = self.entries.values().filter_map(|entry| entry.idle_since).min();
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
