//! Passing a long message through cells that the sender fills and the receiver empties, both at once.
//!
//! Host cells are shared memory, pinned by whichever end has a GPU. Device cells are exported scratch memory of the
//! sender's, for buffers that cannot be exported themselves. Each pair has its own, so no peer holds up another.

use super::Then;
use crate::memory::{Buffer, SharedAddress, SharedMemory};
use crate::naming::Peer;
use crate::p2p::RequestId;
use crate::p2p::request::Request;
use crate::p2p::wire::{Block, Note, kind, method};
use crate::report::Path;
use crate::{Engine, Result};
use rankwire_gpu::{Place, Scratch};
use std::ops::Range;

/// Long enough to hide the cost of starting a copy.
const HOST_CELL: u64 = 512 << 10;
const SHORTEST_BLOCK: u64 = 128 << 10;
const DEVICE_CELL: u64 = 64 << 20;
/// Device cells are numbered from here.
const FIRST_DEVICE_CELL: u32 = 32;

pub(crate) struct RelayFlow {
    request: RequestId,
    range: Range<u64>,
    on_device: bool,
}

#[derive(Default)]
pub(crate) struct Relay {
    ours: Option<SharedMemory>,
    theirs: Option<SharedMemory>,
    /// A bit for each host cell in use.
    filled: u32,
    device_cells: [Option<Scratch>; 2],
}

impl Relay {
    pub fn free(&mut self, cell: u32) {
        match cell.checked_sub(FIRST_DEVICE_CELL) {
            None => self.filled &= !(1 << cell),
            Some(cell) => self.device_cells[cell as usize & 1] = None,
        }
    }
}

fn host_cell(area: &SharedMemory, cell: u64, len: u64) -> Buffer {
    assert!(len <= HOST_CELL && (cell + 1) * HOST_CELL <= area.address().size());
    // SAFETY: the area stays mapped while the engine lives, and the protocol gives a cell to one end at a time.
    unsafe { Buffer::bytes(area.start() as usize + (cell * HOST_CELL) as usize, len, Place::Host) }
}

impl Engine {
    pub(crate) fn relay(&mut self, request: RequestId, range: Range<u64>, on_device: bool) {
        let peer = self.p2p.requests[request].peer;
        self.outbox(peer).relays.push_back(RelayFlow { request, range, on_device });
    }

    pub(crate) fn fill_relay(&mut self, peer: Peer) -> Result<()> {
        while let Some(mut flow) = self.outbox(peer).relays.pop_front() {
            while !flow.range.is_empty() && self.p2p.requests.pending(flow.request).is_some() {
                let filled = if flow.on_device {
                    self.fill_device_cell(peer, &mut flow)
                } else {
                    self.fill_host_cell(peer, &mut flow)
                };
                match filled {
                    Ok(true) => self.events += 1,
                    Ok(false) => {
                        self.outbox(peer).relays.push_front(flow);
                        return Ok(());
                    }
                    Err(error) => self.fail(flow.request, error)?,
                }
            }
        }
        Ok(())
    }

    /// False if no cell is free.
    fn fill_host_cell(&mut self, peer: Peer, flow: &mut RelayFlow) -> Result<bool> {
        if self.p2p.conversations.entry(peer).relay.ours.is_none() {
            let mut area = self.share(HOST_CELL * if self.neighbours().len() <= 16 { 8 } else { 2 })?;
            area.outlive_owner();
            self.p2p.conversations.entry(peer).relay.ours = Some(area);
        }
        let Request { partner, ref buffer, .. } = self.p2p.requests[flow.request];
        let Relay { ours: Some(area), filled, .. } = &mut self.p2p.conversations.entry(peer).relay else {
            return Ok(false);
        };
        let cell = u64::from(filled.trailing_ones());
        if cell * HOST_CELL == area.address().size() {
            return Ok(false);
        }
        let len = (buffer.len() / 4)
            .next_power_of_two()
            .clamp(SHORTEST_BLOCK, HOST_CELL)
            .min(flow.range.end - flow.range.start);
        let (to, from) = (host_cell(area, cell, len), buffer.part(flow.range.start..flow.range.start + len));
        let note =
            Note::about(kind::BLOCK, partner, &Block { start: flow.range.start, len, area: area.address(), cell });
        pin(&mut self.gpus, area, from.place());
        let ticket = self.copy_buffer(&to, &from)?;
        self.p2p.conversations.entry(peer).relay.filled |= 1 << cell;
        flow.range.start += len;
        self.count_sent(peer, Path::GpuHostStaging, len);
        match ticket {
            Some(ticket) => self.after(ticket, flow.request, Then::Advance(len, Some((peer, note))), None),
            None => self.tell(peer, note).map(|()| self.advance(flow.request, len))?,
        }
        Ok(true)
    }

    /// The send counts these bytes only when the receiver reports them, since it may be unable to map the cell.
    fn fill_device_cell(&mut self, peer: Peer, flow: &mut RelayFlow) -> Result<bool> {
        let cells = &self.p2p.conversations.entry(peer).relay.device_cells;
        let Some(cell) = cells.iter().position(Option::is_none) else { return Ok(false) };
        let (start, len) = (flow.range.start, DEVICE_CELL.min(flow.range.end - flow.range.start));
        let Request { partner, ref buffer, .. } = self.p2p.requests[flow.request];
        let from = buffer.part(start..start + len);
        let scratch =
            if let Place::Device(device) = from.place() { self.gpus.scratch(device, len as usize).ok() } else { None };
        let exposed = scratch.and_then(|scratch| {
            // SAFETY: the scratch is kept until the receiver frees the cell.
            let to = unsafe { Buffer::bytes(scratch.address(), len, from.place()) };
            Some((self.expose(&to)?, to, scratch))
        });
        let Some((exposure, to, scratch)) = exposed else {
            flow.on_device = false;
            return Ok(true);
        };
        let block =
            Block { start, len, area: SharedAddress::default(), cell: u64::from(FIRST_DEVICE_CELL) + cell as u64 };
        if let Some(ticket) = self.copy_buffer(&to, &from)? {
            let note = Note::about(kind::BLOCK, partner, &block).with_tail(&exposure);
            self.after(ticket, flow.request, Then::Advance(0, Some((peer, note))), None);
        }
        self.p2p.conversations.entry(peer).relay.device_cells[cell] = Some(scratch);
        flow.range.start += len;
        Ok(true)
    }

    pub(crate) fn on_block(&mut self, peer: Peer, id: RequestId, block: &Block, exposure: &[u8]) -> Result<()> {
        let freed = || Note::bare(kind::FREED, block.cell as u32);
        let Some(request) = self.p2p.requests.pending(id) else { return self.tell(peer, freed()) };
        let to = request.buffer.part(block.start..block.start + block.len);
        let emptying = match to.place() {
            Place::Device(device) if !exposure.is_empty() => match self.map_exposed(peer, exposure, device) {
                Some(cell) => {
                    // SAFETY: the request stays pending, and the cell the receiver's, until the ticket is done.
                    unsafe { self.gpus.copy(to.span(0), cell.span(), block.len) }.map_err(Into::into).map(|ticket| {
                        let then = Then::Report(block.len, Path::GpuDeviceBuffer, Some((peer, freed())));
                        self.after(ticket, id, then, Some(Box::new(cell)));
                        true
                    })
                }
                None => self.ask(id, method::HOST_RELAY, block.start..block.start + block.len).map(|()| false),
            },
            _ => self.empty_host_cell(peer, id, block, &to),
        };
        match emptying {
            Ok(true) => Ok(()),
            Ok(false) => self.tell(peer, freed()),
            Err(error) => self.tell(peer, freed()).and_then(|()| self.fail(id, error)),
        }
    }

    /// True if a GPU is still at it, and will free the cell.
    fn empty_host_cell(&mut self, peer: Peer, id: RequestId, block: &Block, to: &Buffer) -> Result<bool> {
        let area = match self.p2p.conversations.entry(peer).relay.theirs.take() {
            Some(area) => area,
            None => self.map(block.area)?,
        };
        let area = self.p2p.conversations.entry(peer).relay.theirs.insert(area);
        let from = host_cell(area, block.cell, block.len);
        pin(&mut self.gpus, area, to.place());
        if to.is_on_host() {
            // SAFETY: the cell holds the block, and is ours until it is freed.
            return unsafe { self.land(id, block.start, from.first_byte() as *const u8, block.len as usize) }
                .map(|()| false);
        }
        let Some(ticket) = self.copy_buffer(to, &from)? else { return Ok(false) };
        self.after(
            ticket,
            id,
            Then::Advance(block.len, Some((peer, Note::bare(kind::FREED, block.cell as u32)))),
            None,
        );
        Ok(true)
    }
}

/// Where pinning fails, as on a Jetson, the GPU service stages the copies itself.
fn pin(gpus: &mut rankwire_gpu::Gpus, area: &SharedMemory, user: Place) {
    if let Place::Device(device) = user {
        // SAFETY: the area lives as long as the engine, whose drop first rests the GPUs.
        unsafe { gpus.register(device, area.start() as usize, area.address().size() as usize) };
    }
}
