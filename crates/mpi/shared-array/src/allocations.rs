//! Turning a layout into memory, and filling it.
//!
//! A holder allocates and the others map. A process that cannot map its holder's copy, or reads the wrong bytes
//! through the mapping, keeps a copy of its own instead. Mappings are always closed before the holder frees.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rankwire_engine::{Error, ErrorClass, Result, SharedMemory};
use rankwire_gpu::Driver;
use rankwire_gpu::driver::{IpcHandle, Stream};

use crate::device::{Device, Memory};
use crate::inventory::Inventory;
use crate::layout::Part;
use crate::participants::Participants;

/// An exported allocation shares no block with the program's own if it is a multiple of this.
const EXPORT_BLOCK: usize = 2 << 20;
const BROADCAST_BYTES: usize = 16 << 20;

/// One process's memory for one array. The fields drop in a safe order.
#[derive(Default)]
pub struct Allocations {
    /// Where each local GPU reads its part.
    pub addresses: Vec<usize>,
    /// How many participants had to keep a copy of their own.
    pub private_copies: usize,
    to_fill: Vec<Target>,
    mapped: Vec<Memory>,
    owned: Vec<Memory>,
    exported: bool,
}

struct Target {
    device: usize,
    address: usize,
    bytes: Range<usize>,
    on_host: bool,
}

/// What a holder tells its readers. The last word of the allocation is `check`, which is 0 if there is no handle.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SharedHandle {
    handle: IpcHandle,
    size: usize,
    check: u64,
}

impl Allocations {
    pub fn take_gpu_memory(
        &mut self,
        participants: &mut Participants,
        inventory: &Inventory,
        parts: &[Part],
    ) -> Result<()> {
        self.addresses = vec![0; inventory.devices.len()];
        let exports =
            inventory.own_sites().map(|(local, at)| self.hold(inventory, parts, local, at)).collect::<Result<Vec<_>>>();
        let exports = participants.agree(exports)?;
        let exports = participants.gather(&exports)?;
        self.exported = inventory.own_sites().any(|(_, at)| exports[at].check != 0);

        let held = self.owned.len();
        let mut readers = inventory.own_sites().filter(|&(_, at)| parts[at].holder != at);
        let outcome =
            readers.try_for_each(|(local, at)| self.reach(inventory, local, &parts[at], &exports[parts[at].holder]));
        participants.agree(outcome)?;
        self.count_private_copies(participants, self.owned.len() > held)
    }

    fn hold(&mut self, inventory: &Inventory, parts: &[Part], local: usize, at: usize) -> Result<SharedHandle> {
        let mut export = SharedHandle::zeroed();
        if parts[at].holder != at {
            return Ok(export);
        }
        let bytes = inventory.byte_range(&parts[at]);
        let read_elsewhere = |(reader, part): (usize, &Part)| part.holder == at && inventory.local(reader).is_none();
        if !inventory.settings.gpu_ipc || !parts.iter().enumerate().any(read_elsewhere) {
            return self.allocate(inventory, local, bytes.len(), bytes).map(|_| export);
        }
        export.size = (bytes.len() + size_of::<u64>()).next_multiple_of(EXPORT_BLOCK);
        let (device, check) = (&inventory.devices[local], rankwire_os::process::random() | 1);
        let memory = self.allocate(inventory, local, export.size, bytes)?;
        memory.write(export.size - size_of::<u64>(), &check.to_ne_bytes())?;
        if let Ok(handle) = device.driver().export(device.context(), memory.address()) {
            (export.handle, export.check) = (handle, check);
        }
        Ok(export)
    }

    fn reach(&mut self, inventory: &Inventory, local: usize, part: &Part, export: &SharedHandle) -> Result<()> {
        let device = &inventory.devices[local];
        if let Some(holder) = inventory.local(part.holder) {
            device.driver().enable_peer(device.context(), inventory.devices[holder].context())?;
            self.addresses[local] = self.addresses[holder];
            return Ok(());
        }
        let reads_right = |memory: &Memory| {
            let mut word = [0; size_of::<u64>()];
            memory.read(export.size - word.len(), &mut word).is_ok() && word == export.check.to_ne_bytes()
        };
        let is_exported = export.check != 0 && inventory.settings.gpu_ipc;
        if let Some(memory) =
            is_exported.then(|| device.import(&export.handle, export.size).ok()).flatten().filter(reads_right)
        {
            self.addresses[local] = memory.address();
            self.mapped.push(memory);
            return Ok(());
        }
        let bytes = inventory.byte_range(part);
        self.allocate(inventory, local, bytes.len(), bytes).map(drop)
    }

    fn allocate(
        &mut self,
        inventory: &Inventory,
        device: usize,
        size: usize,
        bytes: Range<usize>,
    ) -> Result<&mut Memory> {
        let memory = inventory.devices[device].allocate(size.max(1)).map_err(allocation_error)?;
        self.addresses[device] = memory.address();
        self.to_fill.push(Target { device, address: memory.address(), bytes, on_host: false });
        self.owned.push(memory);
        Ok(self.owned.last_mut().expect("it was just pushed"))
    }

    /// # Safety
    /// `node_memory` is at least as long as the array, and outlives these allocations.
    pub unsafe fn take_host_memory(
        &mut self,
        participants: &mut Participants,
        inventory: &Inventory,
        parts: &[Part],
        node_memory: Option<&SharedMemory>,
    ) -> Result<()> {
        let (first, at) = (&inventory.devices[0], inventory.first_site);
        let (bytes, holds) = (inventory.byte_range(&parts[at]), parts[at].holder == at);
        let shared = node_memory.map(|memory| (memory.start() as usize, memory.address().size() as usize));
        let mut fill = |address| self.to_fill.push(Target { device: 0, address, bytes: bytes.clone(), on_host: true });
        // Others may read the node's copy even if its holder cannot pin it.
        shared.filter(|_| holds).into_iter().for_each(|(address, _)| fill(address));
        // SAFETY: `node_memory` outlives `self`, which holds the registration.
        let register = |(address, size)| unsafe { first.register(address, size) }.ok();
        let registered = shared.filter(|_| inventory.settings.gpu_register).and_then(register);
        let private = registered.is_none();
        let memory =
            registered.map_or_else(|| first.allocate_host(bytes.len().max(1)).inspect(|own| fill(own.address())), Ok);

        let outcome = memory.map_err(allocation_error).and_then(|memory| {
            let host = memory.address();
            self.mapped.push(memory);
            let address = |device: &Device| Ok(device.driver().mapped_address(device.context(), host)?);
            inventory.devices.iter().map(|device| address(device)).collect::<Result<_>>()
        });
        self.addresses = participants.agree(outcome)?;
        self.count_private_copies(participants, private && !holds)
    }

    fn count_private_copies(&mut self, participants: &mut Participants, mine: bool) -> Result<()> {
        self.private_copies = participants.gather(&[usize::from(mine)])?.iter().sum();
        Ok(())
    }

    /// Gives every copy its bytes, once.
    ///
    /// # Safety
    /// At the inventory's root, `source` is the address of the whole array, on the host or on a GPU.
    pub unsafe fn fill(&self, participants: &mut Participants, inventory: &Inventory, source: usize) -> Result<()> {
        let total = inventory.planner(false).bytes();
        let is_root = participants.rank() == inventory.root;
        let owner =
            participants.agree(if is_root { idle_owner(inventory.devices[0].driver(), source) } else { Ok(None) })?;
        if participants.size() == 1 && owner.is_none() {
            // SAFETY: this process is the root, and its source is the whole array on the host.
            return unsafe { self.store(inventory, source, 0..total) };
        }
        // GPU sources pass through the host too, since only a probe could vouch for a direct copy.
        let mut buffer = vec![0_u8; total.min(BROADCAST_BYTES)];
        let mut outcome = Ok(());
        for start in (0..total).step_by(BROADCAST_BYTES) {
            let piece = &mut buffer[..BROADCAST_BYTES.min(total - start)];
            if is_root {
                // SAFETY: the root's source is the whole array; the piece lies within the array.
                outcome = outcome.and_then(|()| unsafe { fetch(owner.as_deref(), piece, source + start) });
            }
            participants.broadcast(piece, inventory.root)?;
            // SAFETY: the piece holds that range of the array.
            outcome = outcome
                .and_then(|()| unsafe { self.store(inventory, piece.as_ptr() as usize, start..start + piece.len()) });
        }
        participants.agree(outcome)
    }

    /// # Safety
    /// The array's bytes in `range` are in host memory at `from`.
    unsafe fn store(&self, inventory: &Inventory, from: usize, range: Range<usize>) -> Result<()> {
        for target in &self.to_fill {
            let overlap = range.start.max(target.bytes.start)..range.end.min(target.bytes.end);
            let (to, from) =
                (target.address + (overlap.start - target.bytes.start), from + (overlap.start - range.start));
            // SAFETY: the overlap lies within both, and nobody reads a target before the array is complete.
            unsafe {
                match overlap.len() {
                    0 => {}
                    len if target.on_host => std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, len),
                    len => inventory.devices[target.device].copy(to, from, len)?,
                }
            }
        }
        Ok(())
    }

    /// Frees everything, once all have closed their mappings.
    pub fn release(&mut self, participants: &mut Participants) -> Result<()> {
        self.mapped.clear();
        participants.wait_for_all()?;
        self.owned.clear();
        Ok(())
    }
}

impl Drop for Allocations {
    /// Without [`release`](Self::release), other processes may still be reading: their copy stays until we exit.
    fn drop(&mut self) {
        if self.exported {
            std::mem::forget(std::mem::take(&mut self.owned));
        }
    }
}

/// The GPU whose memory `source` is, once its default stream is idle: a `cudaMemcpy` may return before it has finished.
fn idle_owner(driver: &'static dyn Driver, source: usize) -> Result<Option<Arc<Device>>> {
    let Some(allocation) = driver.allocation(source) else { return Ok(None) };
    let owner = Device::open(driver, allocation.ordinal)?;
    driver.synchronize(Stream::default_of(allocation.context.unwrap_or(owner.context())))?;
    Ok(Some(owner))
}

/// # Safety
/// `from` is the address of at least as many bytes as `piece` has, in `owner`'s memory or else on the host.
unsafe fn fetch(owner: Option<&Device>, piece: &mut [u8], from: usize) -> Result<()> {
    // SAFETY: `from` has as many bytes as the piece, in the place that `owner` says.
    unsafe {
        match owner {
            Some(device) => device.copy(piece.as_mut_ptr() as usize, from, piece.len())?,
            None => std::ptr::copy_nonoverlapping(from as *const u8, piece.as_mut_ptr(), piece.len()),
        }
    }
    Ok(())
}

fn allocation_error(error: rankwire_gpu::Error) -> Error {
    Error::new(if error.is_out_of_memory() { ErrorClass::NoMem } else { ErrorClass::Other }, error.to_string())
}
