//! Passing a long message through cells that the sender fills and the receiver empties, both at once.
//!
//! Host cells are shared memory, pinned by whichever end has a GPU. Device cells are exported scratch memory of the
//! sender's, for buffers that cannot be exported themselves. Each pair has its own, so no peer holds up another.
//!
//! Where the last message of about the same length went through host cells, a send from a device has a *head start*:
//! its first block is fetched while the offer and the answer travel.

use super::Then;
use crate::memory::{Buffer, Piece, SharedAddress, SharedMemory};
use crate::naming::Peer;
use crate::p2p::RequestId;
use crate::p2p::request::Request;
use crate::p2p::wire::{Ask, Block, Note, kind, method};
use crate::report::Path;
use crate::{Engine, Result};
use rankwire_gpu::{Place, Scratch, Ticket};
use std::ops::Range;

/// Long enough to hide the cost of starting a copy.
const HOST_CELL: u64 = 512 << 10;
const SHORTEST_BLOCK: u64 = 128 << 10;
/// When both ends are on devices, neither is slow enough to gain from shorter blocks.
const SHORTEST_BLOCK_BETWEEN_DEVICES: u64 = 256 << 10;
const DEVICE_CELL: u64 = 64 << 20;
/// Device cells are numbered from here.
const FIRST_DEVICE_CELL: u32 = 32;

pub(crate) struct RelayFlow {
    request: RequestId,
    range: Range<u64>,
    on_device: bool,
}

/// A host cell that is being filled from a send buffer.
struct Filling {
    request: RequestId,
    block: Block,
    /// `None` if the buffer is on the host.
    ticket: Option<Ticket>,
}

#[derive(Default)]
pub(crate) struct Relay {
    ours: Option<SharedMemory>,
    theirs: Option<SharedMemory>,
    /// A bit for each host cell in use.
    filled: u32,
    device_cells: [Option<Scratch>; 2],
    head_start: Option<Filling>,
    /// A bit for each power of two: whether messages of that length are expected to go through host cells.
    expected: u64,
    /// As of its last ask.
    reader_is_on_device: bool,
}

fn length_bit(len: u64) -> u64 {
    1 << len.max(1).ilog2()
}

impl Relay {
    pub fn note_ask(&mut self, ask: &Ask) {
        self.reader_is_on_device = ask.detail & Ask::ON_DEVICE != 0;
        // A head start would bias a contest, in which only the receiver keeps time.
        if ask.method == method::HOST_RELAY && ask.detail & Ask::CONTESTED == 0 {
            self.expected |= length_bit(ask.end);
        }
    }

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
    pub(super) fn ask_for_relay(&mut self, id: RequestId, method: u32, range: Range<u64>) -> Result<()> {
        let Request { peer, ref buffer, .. } = self.p2p.requests[id];
        self.tell(peer, self.question(id, method, range, if buffer.is_on_host() { 0 } else { Ask::ON_DEVICE }))
    }

    /// It takes a cell only while all are free, so that a send which is never matched holds up no other.
    pub(super) fn give_head_start(&mut self, id: RequestId) -> Result<()> {
        let Request { peer, ref buffer, .. } = self.p2p.requests[id];
        let (len, place, relay) = (buffer.len(), buffer.place(), &self.p2p.conversations.entry(peer).relay);
        if relay.expected & length_bit(len) != 0 && relay.filled == 0 && self.settle(place)?.is_none() {
            self.p2p.conversations.entry(peer).relay.head_start = self.start_filling(peer, id, 0..len)?;
            self.p2p.requests[id].extra().has_head_start = true;
        }
        Ok(())
    }

    /// For a send that has ended. If its head start went unused, that must stop reading the buffer first.
    pub(crate) fn drop_head_start(&mut self, peer: Peer, id: RequestId) {
        let relay = &mut self.p2p.conversations.entry(peer).relay;
        let Some(Filling { block, ticket, .. }) = relay.head_start.take_if(|it| it.request == id) else { return };
        // A GPU that has failed reads nothing more, and the next call on it reports that.
        let _ = self.gpus.wait(ticket.unwrap_or(Ticket::DONE));
        relay.free(block.cell as u32);
        relay.expected = 0;
    }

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
        let fits =
            |it: &mut Filling| it.request == flow.request && flow.range.start == 0 && it.block.len <= flow.range.end;
        let filling = match self.p2p.conversations.entry(peer).relay.head_start.take_if(fits) {
            None => self.start_filling(peer, flow.request, flow.range.clone())?,
            head_start => head_start,
        };
        let Some(Filling { request, block, ticket }) = filling else { return Ok(false) };
        let note = Note::about(kind::BLOCK, self.p2p.requests[request].partner, &block);
        flow.range.start += block.len;
        self.count_sent(peer, Path::GpuHostStaging, block.len);
        match ticket {
            Some(ticket) => self.after(ticket, request, Then::Advance(block.len, Some((peer, note))), None),
            None => self.tell(peer, note).map(|()| self.advance(request, block.len))?,
        }
        Ok(true)
    }

    /// Copies the first block of `range` to a host cell, if one is free.
    fn start_filling(&mut self, peer: Peer, request: RequestId, range: Range<u64>) -> Result<Option<Filling>> {
        if self.p2p.conversations.entry(peer).relay.ours.is_none() {
            let mut area = self.share(HOST_CELL * if self.neighbours().len() <= 16 { 8 } else { 2 })?;
            area.outlive_owner();
            self.p2p.conversations.entry(peer).relay.ours = Some(area);
        }
        let (buffer, relay) = (&self.p2p.requests[request].buffer, &self.p2p.conversations.entry(peer).relay);
        let cell = u64::from(relay.filled.trailing_ones());
        let Some(area) = relay.ours.as_ref().filter(|area| cell * HOST_CELL < area.address().size()) else {
            return Ok(None);
        };
        let is_between_devices = relay.reader_is_on_device && !buffer.is_on_host();
        let shortest = if is_between_devices { SHORTEST_BLOCK_BETWEEN_DEVICES } else { SHORTEST_BLOCK };
        let len = (buffer.len() / 4).next_power_of_two().clamp(shortest, HOST_CELL).min(range.end - range.start);
        let (to, from) = (host_cell(area, cell, len), buffer.part(range.start..range.start + len));
        let block = Block { start: range.start, len, area: area.address(), cell };
        pin(&mut self.gpus, area, from.place());
        let ticket = self.stage(&to, &from)?;
        self.p2p.conversations.entry(peer).relay.filled |= 1 << cell;
        Ok(Some(Filling { request, block, ticket }))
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
                None => {
                    self.ask_for_relay(id, method::HOST_RELAY, block.start..block.start + block.len).map(|()| false)
                }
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
            return unsafe {
                self.land(id, block.start, Piece::new(from.first_byte() as *const u8, block.len as usize))
            }
            .map(|()| false);
        }
        let Some(ticket) = self.stage(to, &from)? else { return Ok(false) };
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
