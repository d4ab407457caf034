//! Loading an array: take an inventory, choose a placement, take the memory, fill it.

use std::time::Duration;

use rankwire_engine::{Error, ErrorClass, Result, SharedMemory};

use crate::allocations::Allocations;
use crate::array::{Array, Reader};
use crate::inventory::{Inventory, Request};
use crate::layout::{NoLayout, Part, size};
use crate::{Placement, participants::Participants};

/// Enough to show a link's bandwidth, and small enough to fit beside the program's data.
const SAMPLE_BYTES: usize = 8 << 20;
/// Host memory is shared by every GPU and the CPU, so it must win clearly.
const HOST_MARGIN: f64 = 1.25;

/// Memory that has been taken but not filled. The fields drop in a safe order.
struct Placed {
    placement: Placement,
    parts: Vec<Part>,
    allocations: Allocations,
    node_memory: Option<SharedMemory>,
}

struct Loader<'a, 'b> {
    participants: &'a mut Participants<'b>,
    inventory: &'a Inventory,
    choosing: bool,
    /// What was ruled out, and what was measured.
    remarks: Vec<String>,
}

/// Collective. The array may point into the node memory, which must outlive it.
///
/// # Safety
/// At the root, `source` is the address of the whole array, on the host or on a GPU.
pub unsafe fn load(
    participants: &mut Participants,
    request: Result<Request>,
    source: usize,
) -> Result<(Array, Option<SharedMemory>)> {
    let wanted = request.as_ref().map_or(Placement::Auto, |request| request.placement);
    let inventory = Inventory::take(participants, request)?;
    let mut loader =
        Loader { participants, inventory: &inventory, choosing: wanted == Placement::Auto, remarks: Vec::new() };
    let placed = if loader.choosing { loader.choose()? } else { loader.attempt(wanted)? };
    let Some(mut placed) = placed else { return Err(loader.fits_nowhere()) };
    let reason = loader.reason(&placed);
    // SAFETY: the root's `source` holds the whole array.
    if let Err(error) = unsafe { placed.allocations.fill(participants, &inventory, source) } {
        return placed.allocations.release(participants).and(Err(error));
    }
    let Placed { placement, parts, allocations, node_memory } = placed;
    let reader = |(local, at): (usize, usize)| Reader {
        device: inventory.devices[local].clone(),
        address: allocations.addresses[local],
        elements: parts[at].elements.clone(),
    };
    let (readers, count) = (inventory.own_sites().map(reader).collect(), inventory.planner(false).count);
    Ok((Array { placement, reason, count, readers, allocations }, node_memory))
}

impl Loader<'_, '_> {
    fn choose(&mut self) -> Result<Option<Placed>> {
        if let Some(replicated) = self.attempt(Placement::Replicated)? {
            return Ok(Some(replicated));
        }
        let Some(mut peer) = self.attempt(Placement::Peer)? else { return self.attempt(Placement::HostMapped) };
        if self.host_is_faster(&peer)?
            && let Some(host) = self.attempt(Placement::HostMapped)?
        {
            peer.allocations.release(self.participants)?;
            return Ok(Some(host));
        }
        Ok(Some(peer))
    }

    /// `None`, with a remark, if this placement cannot be had.
    fn attempt(&mut self, placement: Placement) -> Result<Option<Placed>> {
        let planner = self.inventory.planner(self.choosing);
        let layout = match placement {
            Placement::Auto | Placement::Replicated => planner.replicated(),
            Placement::Sharded => planner.sharded(),
            Placement::Peer => self.inventory.peer_layout(self.participants, &planner)?,
            Placement::HostMapped => planner.host_mapped(),
        };
        let why = match layout {
            Err(NoLayout(why)) => why,
            Ok(parts) => {
                let mut placed = Placed { placement, parts, allocations: Allocations::default(), node_memory: None };
                let Err(error) = self.take_memory(&mut placed) else { return Ok(Some(placed)) };
                placed.allocations.release(self.participants)?;
                if error.class() != ErrorClass::NoMem {
                    return Err(error);
                }
                error.message().into()
            }
        };
        self.remarks.push(format!("not {placement}, since {why}"));
        Ok(None)
    }

    fn take_memory(&mut self, Placed { placement, parts, allocations, node_memory }: &mut Placed) -> Result<()> {
        if *placement != Placement::HostMapped {
            return allocations.take_gpu_memory(self.participants, self.inventory, parts);
        }
        let holder = self.inventory.sites[parts[self.inventory.first_site].holder].rank;
        *node_memory = self.participants.node_memory(holder, self.inventory.planner(false).bytes())?;
        // SAFETY: the memory has the array's size. `Placed` drops it after the allocations, and so do `load`'s callers.
        unsafe { allocations.take_host_memory(self.participants, self.inventory, parts, node_memory.as_ref()) }
    }

    /// Compares the slowest reader's copy from the peer with the slowest copy from pinned memory.
    fn host_is_faster(&mut self, peer: &Placed) -> Result<bool> {
        let Inventory { sites, devices, .. } = self.inventory;
        let bytes = self.inventory.planner(false).bytes().min(SAMPLE_BYTES);
        let sample = |(local, at): (usize, usize)| {
            (sites[at].uuid != sites[peer.parts[at].holder].uuid).then_some(())?;
            let device = &devices[local];
            let (to, pinned) = (device.allocate(bytes).ok()?, device.allocate_host(bytes).ok()?);
            let time = |from| {
                // SAFETY: all three are at least `bytes` long, and nothing else uses them yet.
                device.best_time(|stream| unsafe { device.driver().copy(stream, to.address(), from, bytes) }).ok()
            };
            Some(
                [time(peer.allocations.addresses[local])?, time(pinned.address())?]
                    .map(|timing| timing.wall.as_nanos() as u64),
            )
        };
        let mine: Vec<_> = self.inventory.own_sites().map(|site| sample(site).unwrap_or_default()).collect();
        let all = self.participants.gather(&mine)?;
        let slowest = |side: usize| all.iter().map(|times| Duration::from_nanos(times[side])).max().unwrap_or_default();
        if slowest(0).is_zero() {
            self.remarks.push("bandwidth not measured, for lack of memory".into());
            return Ok(false);
        }
        let [from_peer, from_host] = [0, 1].map(|side| bytes as f64 / slowest(side).as_secs_f64() / 1e9);
        self.remarks.push(format!("measured {from_peer:.1} GB/s from the peer and {from_host:.1} GB/s from the host"));
        Ok(from_host > HOST_MARGIN * from_peer)
    }

    fn reason(&self, placed: &Placed) -> String {
        let planner = self.inventory.planner(false);
        let bytes = size(planner.bytes() as u64);
        let mut reason = match (placed.placement, self.choosing) {
            (placement, false) => format!("{placement}, as asked"),
            (Placement::Replicated, true) => format!("replicated, since {bytes} fits on every GPU"),
            (placement, true) => placement.to_string(),
        };
        if placed.placement == Placement::Peer {
            reason += &format!(", on {}", planner.name(placed.parts[self.inventory.first_site].holder));
        }
        let unshared = Some(placed.allocations.private_copies).filter(|&ranks| ranks > 0);
        let unshared =
            unshared.map(|ranks| format!("ranks that could not map the shared copy keep their own: {ranks}"));
        [reason].into_iter().chain(self.remarks.iter().cloned()).chain(unshared).collect::<Vec<_>>().join("; ")
    }

    fn fits_nowhere(&self) -> Error {
        let planner = self.inventory.planner(self.choosing);
        let remedy = match self.choosing {
            true if planner.sharded().is_ok() => "it would fit sharded",
            true => "free some memory, or load a smaller array",
            false => "free some memory, or try the placement auto",
        };
        let (bytes, remarks) = (size(planner.bytes() as u64), self.remarks.join("; "));
        Error::new(ErrorClass::NoMem, format!("there is no place for an array of {bytes}: {remarks}; {remedy}"))
    }
}
