//! The cache of other processes' allocations that are mapped here.
//!
//! It is never stale: a mapping is found by its allocation's id, and one that a newer allocation overlaps has been
//! freed by its owner. It never hoards: a mapping keeps its memory alive, so idle ones are closed, oldest first.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::Device;
use super::export::Region;
use super::lease::Lease;
use crate::Result;

const MOST_IDLE: usize = 1024;

/// The owner, the device that it is mapped for, and the allocation's address in the owner.
type Key = (u64, Device, u64);

struct Mapping {
    address: usize,
    lease: Rc<Lease>,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let address = self.address;
        // SAFETY: we opened it, and nothing holds it now.
        self.lease.free(move |driver, context| unsafe { driver.close_import(context, address) });
    }
}

struct Entry {
    mapping: Rc<Mapping>,
    id: u64,
    size: u64,
    /// The tick at which its last user let go, if none has come since.
    idle_since: Option<u64>,
}

#[derive(Default)]
pub struct Mappings {
    entries: BTreeMap<Key, Entry>,
    idle_count: usize,
    idle_bytes: u64,
    idle_limit: u64,
    tick: u64,
}

/// Keeps another process's buffer mapped. Hold it until the tickets that use it are done.
pub struct Imported {
    address: usize,
    key: Key,
    mapping: Rc<Mapping>,
    cache: Rc<RefCell<Mappings>>,
}

impl Imported {
    /// Where the exported address is in this process.
    pub fn address(&self) -> usize {
        self.address
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        let cache = &mut *self.cache.borrow_mut();
        if let Some(entry) = cache.entries.get_mut(&self.key)
            && Rc::ptr_eq(&entry.mapping, &self.mapping)
            && Rc::strong_count(&self.mapping) == 2
        {
            cache.tick += 1;
            entry.idle_since = Some(cache.tick);
            cache.idle_count += 1;
            cache.idle_bytes += entry.size;
            cache.trim();
        }
    }
}

impl Mappings {
    pub fn new(idle_limit: u64) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self { idle_limit, ..Self::default() }))
    }

    /// Maps a region, and gives the place in it of the owner's `address`.
    pub fn open(
        cache: &Rc<RefCell<Self>>,
        (owner, device): (u64, Device),
        lease: &Rc<Lease>,
        region: &Region,
        address: u64,
    ) -> Result<Imported> {
        let (this, key) = (&mut *cache.borrow_mut(), (owner, device, region.base));
        let mapping = match this.entries.get_mut(&key) {
            Some(entry) if entry.id == region.id => {
                if entry.idle_since.take().is_some() {
                    this.idle_count -= 1;
                    this.idle_bytes -= entry.size;
                }
                entry.mapping.clone()
            }
            _ => this.map(key, lease, region)?,
        };
        let address = mapping.address.wrapping_add(address.wrapping_sub(region.base) as usize);
        Ok(Imported { address, key, mapping, cache: cache.clone() })
    }

    #[cold]
    fn map(&mut self, key: Key, lease: &Rc<Lease>, region: &Region) -> Result<Rc<Mapping>> {
        let end = region.base.saturating_add(region.size);
        self.forget(|&(owner, _, base), entry| {
            owner == key.0 && base < end && region.base < base + entry.size && entry.id != region.id
        });
        let import = || lease.driver.import(lease.context, &region.handle);
        // Idle mappings can be in the way: they hold address space, and small allocations share a block.
        let address = import().or_else(|_| {
            self.forget(|_, entry| entry.idle_since.is_some());
            import()
        })?;
        let mapping = Rc::new(Mapping { address, lease: lease.clone() });
        self.entries
            .insert(key, Entry { mapping: mapping.clone(), id: region.id, size: region.size, idle_since: None });
        Ok(mapping)
    }

    /// Drops the mappings of some owners or devices. One that is in use closes when its last user lets go.
    pub fn forget_where(&mut self, unwanted: impl Fn(u64, Device) -> bool) {
        self.forget(|&(owner, device, _), _| unwanted(owner, device));
    }

    fn forget(&mut self, unwanted: impl Fn(&Key, &Entry) -> bool) {
        for (_, entry) in self.entries.extract_if(.., |key, entry| unwanted(key, entry)) {
            if entry.idle_since.is_some() {
                self.idle_count -= 1;
                self.idle_bytes -= entry.size;
            }
        }
    }

    fn trim(&mut self) {
        while self.idle_bytes > self.idle_limit || self.idle_count > MOST_IDLE {
            let oldest = self.entries.values().filter_map(|entry| entry.idle_since).min();
            self.forget(|_, entry| entry.idle_since == oldest);
        }
    }
}
