//! The staging pipeline: the sender copies a message, a chunk at a time, to memory that it can leave from, while the
//! receiver copies earlier chunks to its buffer. This works on every GPU and transport.
//!
//! | A chunk lies in | It leaves as | For |
//! |---|---|---|
//! | Pinned memory | Packets | Eager messages, and the network |
//! | A *host cell*: shared memory, pinned by whichever end has a GPU | A `CHUNK` packet | Long messages on a node |
//! | A *device cell*: exported scratch memory | A `CHUNK` packet | Buffers that cannot be exported themselves |

use super::ipc;
use super::local::start_copy;
use crate::engine::Engine;
use crate::error::Result;
use crate::memory::{Buffer, Piece, SharedAddress, SharedMemory};
use crate::naming::{Peer, RequestId};
use crate::p2p::completion::advance;
use crate::p2p::control;
use crate::p2p::state::gpu::{Cells, Landing, Staged, Staging, Then};
use crate::p2p::state::outbox::{Flow, Via};
use crate::p2p::state::request::Request;
use crate::p2p::wire::{Chunk, Control, kind, method};
use crate::report::Path;
use rankwire_copy::copy_bytes;
use rankwire_gpu::{Gpus, Pinned, Place};

/// Long enough to hide the cost of starting a copy, and no shorter than an eager message, which is staged whole.
const HOST_CHUNK: u64 = 512 << 10;
const DEVICE_CHUNK: u64 = 64 << 20;
/// A message in host cells has four chunks if they can be this long, so that both ends copy at once. When both ends
/// are on devices, neither is slow enough to gain from the shorter ones.
const SHORTEST_CHUNK: u64 = 128 << 10;
const SHORTEST_CHUNK_BETWEEN_DEVICES: u64 = 256 << 10;
const PINNED_CHUNKS_AHEAD: usize = 3;

fn pinned_view(block: &Pinned, len: u64) -> Buffer {
    // SAFETY: each user of a view holds the block for as long, and asked for at least `len` bytes.
    unsafe { Buffer::bytes(block.address(), len, Place::Host) }
}

/// The start of a host cell, pinned for `user`. Where pinning fails, as on a Jetson, `Gpus` stages the copies itself.
fn host_cell(gpus: &mut Gpus, area: &SharedMemory, cell: u64, len: u64, user: Place) -> Buffer {
    assert!(len <= HOST_CHUNK && (cell + 1) * HOST_CHUNK <= area.address().size());
    // SAFETY: the area stays mapped while the engine lives, whose drop first releases the GPUs. The protocol gives a
    // cell to one end at a time.
    unsafe {
        if let Place::Device(device) = user {
            gpus.register(device, area.start() as usize, area.address().size() as usize);
        }
        Buffer::bytes(area.start() as usize + (cell * HOST_CHUNK) as usize, len, Place::Host)
    }
}

/// Starts copying the flow's next chunks, as far as there is memory for them.
#[inline]
pub fn stage_ahead(engine: &mut Engine, flow: &mut Flow) -> Result<()> {
    let most = match (flow.via, engine.requests[flow.request].buffer.is_on_host()) {
        (Via::Packets, true) => return Ok(()),
        (Via::Packets, false) => PINNED_CHUNKS_AHEAD,
        // This core makes the copy, so each chunk should leave before the next is begun.
        (_, true) => 1,
        (_, false) => usize::MAX,
    };
    flow.staged.pop_front_if(|chunk| chunk.range.end <= flow.range.start);
    while flow.staged.len() < most && !flow.unstaged().is_empty() && stage_chunk(engine, flow)? {}
    Ok(())
}

/// False if no cell is free.
fn stage_chunk(engine: &mut Engine, flow: &mut Flow) -> Result<bool> {
    let Request { peer, partner, ref buffer, .. } = engine.requests[flow.request];
    let (rest, gpus, cells) = (flow.unstaged(), &mut engine.gpus, &mut engine.p2p.endpoints.entry(peer).cells);
    let first = |most: u64| buffer.part(rest.start..rest.end.min(rest.start + most));
    let in_cell = |cell: u32, len, area, handle: &[u8]| {
        let chunk = Chunk { start: rest.start, len, area, cell: cell.into() };
        Staging::Cell(cell, Control::about(kind::CHUNK, partner, &chunk).with_tail(handle))
    };
    let (len, token, memory) = match (flow.via, buffer.place()) {
        (Via::Packets, Place::Device(device)) => {
            let from = first(HOST_CHUNK);
            let block = gpus.pinned(device, from.len() as usize)?;
            (from.len(), start_copy(gpus, &pinned_view(&block, from.len()), &from)?, Staging::Pinned(block))
        }
        (Via::DeviceCells, place @ Place::Device(device)) => {
            let Some(cell) = cells.on_device.iter().position(Option::is_none) else { return Ok(false) };
            let from = first(DEVICE_CHUNK);
            let exported = gpus.scratch(device, from.len() as usize).ok().and_then(|scratch| {
                // SAFETY: the scratch is kept until the cell is freed.
                let to = unsafe { Buffer::bytes(scratch.address(), from.len(), place) };
                Some((ipc::export(gpus, &to)?, to, scratch))
            });
            let Some((handle, to, scratch)) = exported else {
                flow.via = Via::HostCells { to_device: true };
                return Ok(true);
            };
            let token = start_copy(gpus, &to, &from)?;
            cells.on_device[cell] = Some(scratch);
            let number = Cells::FIRST_ON_DEVICE + cell as u32;
            (from.len(), token, in_cell(number, from.len(), SharedAddress::default(), &handle))
        }
        (via, place) => {
            if cells.own_area.is_none() {
                let count = if engine.transport.neighbours().len() <= 16 { 8 } else { 2 };
                cells.own_area.insert(engine.transport.share(count * HOST_CHUNK)?).outlive_owner();
            }
            let cell = cells.filled.trailing_ones();
            let has_cell = |area: &&SharedMemory| u64::from(cell) * HOST_CHUNK < area.address().size();
            let Some(area) = cells.own_area.as_ref().filter(has_cell) else { return Ok(false) };
            let is_between_devices = via == Via::HostCells { to_device: true } && place != Place::Host;
            let shortest = if is_between_devices { SHORTEST_CHUNK_BETWEEN_DEVICES } else { SHORTEST_CHUNK };
            let from = first((buffer.len() / 4).next_power_of_two().clamp(shortest, HOST_CHUNK));
            let to = host_cell(gpus, area, cell.into(), from.len(), place);
            let token = start_copy(gpus, &to, &from)?;
            cells.filled |= 1 << cell;
            (from.len(), token, in_cell(cell, from.len(), area.address(), &[]))
        }
    };
    flow.staged.push_back(Staged { range: rest.start..rest.start + len, token, memory });
    engine.events += 1;
    Ok(true)
}

/// Fills free cells for the flows behind the first, so that the copies of a stream of messages follow each other
/// closely. A flow gets none while an earlier one still needs some.
pub fn stage_later_flows(engine: &mut Engine, peer: Peer) {
    let mut flows = std::mem::take(&mut engine.p2p.outbox(peer).flows);
    for flow in flows.iter_mut().take_while(|flow| flow.via != Via::Packets) {
        if engine.requests.pending(flow.request).is_some()
            && let Err(error) = stage_ahead(engine, flow)
        {
            control::fail(engine, flow.request, error);
        }
        if !flow.unstaged().is_empty() {
            break;
        }
    }
    engine.p2p.outbox(peer).flows = flows;
}

/// Whether the flow's next bytes can leave.
#[inline]
pub fn is_ready(engine: &mut Engine, flow: &mut Flow) -> Result<bool> {
    stage_ahead(engine, flow)?;
    let Some(chunk) = flow.staged.front_mut() else { return Ok(flow.via == Via::Packets) };
    if let Some(token) = chunk.token
        && engine.gpus.done(token)?
    {
        chunk.token = None;
    }
    Ok(chunk.token.is_none())
}

/// The flow's first chunk if that is in pinned memory, and where in the message it starts.
#[inline]
pub fn pinned_front(flow: &Flow) -> Option<(Buffer, u64)> {
    let Staged { range, memory: Staging::Pinned(block), .. } = flow.staged.front()? else { return None };
    Some((pinned_view(block, range.end - range.start), range.start))
}

/// Tells the peer of the flow's first chunk, which is ready in a cell. False for lack of room.
pub fn push_chunk(engine: &mut Engine, peer: Peer, flow: &mut Flow) -> bool {
    let is_sent =
        |it: &mut Staged| matches!(&it.memory, Staging::Cell(_, packet) if control::push(engine, peer, packet));
    let Some(Staged { range, memory, .. }) = flow.staged.pop_front_if(is_sent) else { return false };
    flow.range.start = range.end;
    // The receiver may be unable to map a device cell, so its bytes count only when the FIN comes.
    if let Staging::Cell(..Cells::FIRST_ON_DEVICE, _) = memory {
        engine.transport.count_sent(peer, Path::GpuHostStaging, range.end - range.start);
        advance(engine, flow.request, range.end - range.start);
    }
    true
}

/// Lets go of a flow. If it has ended early, a GPU may still be writing its chunks.
#[inline]
pub fn drop_flow(engine: &mut Engine, peer: Peer, flow: Flow) {
    for Staged { token, memory, .. } in flow.staged {
        match (token, memory) {
            (Some(token), Staging::Pinned(block)) => {
                engine.p2p.gpu.after(token, RequestId::DONE, Then::Advance(0)).holds = Some(Box::new(block));
            }
            (Some(token), Staging::Cell(cell, _)) => {
                _ = engine.p2p.gpu.after(token, RequestId::DONE, Then::Reuse(peer, cell))
            }
            (None, Staging::Cell(cell, _)) => engine.p2p.endpoints.entry(peer).cells.free(cell),
            (None, Staging::Pinned(_)) => {}
        }
    }
}

pub fn free_peers_cell(engine: &mut Engine, peer: Peer, cell: u32) {
    control::send(engine, peer, Control::bare(kind::CELL_FREED, cell));
}

/// `handle` is that of a device cell, or empty.
pub fn on_chunk(engine: &mut Engine, peer: Peer, id: RequestId, chunk: &Chunk, handle: &[u8]) {
    let started = copy_from_cell(engine, peer, id, chunk, handle);
    if started != Ok(true) {
        free_peers_cell(engine, peer, chunk.cell as u32);
    }
    if let Err(error) = started {
        control::fail(engine, id, error);
    }
}

/// True if a GPU is still at it, and will free the cell.
fn copy_from_cell(engine: &mut Engine, peer: Peer, id: RequestId, chunk: &Chunk, handle: &[u8]) -> Result<bool> {
    let Some(request) = engine.requests.pending(id) else { return Ok(false) };
    let (range, total) = (chunk.start..chunk.start + chunk.len, request.status.len);
    let to = request.buffer.part(range.clone());
    let work = if handle.is_empty() {
        let area = match &mut engine.p2p.endpoints.entry(peer).cells.peers_area {
            Some(area) => area,
            unmapped => unmapped.insert(engine.transport.map(chunk.area)?),
        };
        let from = host_cell(&mut engine.gpus, area, chunk.cell, chunk.len, to.place());
        if to.is_on_host() {
            let piece = Piece::new(from.first_byte() as *const u8, chunk.len as usize);
            // SAFETY: the cell holds the chunk until it is freed, and `to` is on the host and as long.
            unsafe { to.write_piece(0, piece, engine.p2p.load.volume(total)) };
            advance(engine, id, chunk.len);
            return Ok(false);
        }
        let Some(token) = start_copy(&mut engine.gpus, &to, &from)? else { return Ok(false) };
        engine.p2p.gpu.after(token, id, Then::Advance(chunk.len))
    } else {
        let Some(cell) = ipc::import(engine, peer, handle, to.place()) else {
            control::send_cts(engine, id, method::HOST_CELLS, range);
            return Ok(false);
        };
        // SAFETY: the request stays pending, and the cell mapped and unfreed, until the token is done.
        let token = unsafe { engine.gpus.copy(to.span(0), cell.span(), chunk.len) }?;
        let work = engine.p2p.gpu.after(token, id, Then::Fin(chunk.len, Path::GpuDeviceBuffer));
        work.holds = Some(Box::new(cell));
        work
    };
    work.frees = Some((peer, chunk.cell as u32));
    Ok(true)
}

/// Takes the next bytes that packets bring for a device buffer. They come in order.
///
/// # Safety
/// The piece is readable.
#[inline(never)]
pub unsafe fn store_on_device(engine: &mut Engine, id: RequestId, mut at: u64, piece: Piece) -> Result<()> {
    let (mut bytes, end) = (piece.start, at + piece.len as u64);
    while at < end {
        let request = &mut engine.requests[id];
        let Place::Device(device) = request.buffer.place() else { break };
        let landing = match request.extra.as_mut().and_then(|extra| extra.landing.take()) {
            Some(landing) => landing,
            None => {
                let range = at..request.status.len.min(at + HOST_CHUNK);
                Landing { block: engine.gpus.pinned(device, (range.end - at) as usize)?, range }
            }
        };
        let fits = (landing.range.end.min(end) - at) as usize;
        let to = landing.block.address() + (at - landing.range.start) as usize;
        // SAFETY: the block holds its range, and `fits` bytes of the piece are left.
        unsafe { copy_bytes(bytes, to as *mut u8, fits) };
        (at, bytes) = (at + fits as u64, bytes.wrapping_add(fits));
        if at < landing.range.end {
            request.extra().landing = Some(landing);
            break;
        }
        let to = request.buffer.part(landing.range);
        if let Some(token) = start_copy(&mut engine.gpus, &to, &pinned_view(&landing.block, to.len()))? {
            engine.p2p.gpu.after(token, id, Then::Advance(to.len())).holds = Some(Box::new(landing.block));
        }
    }
    Ok(())
}
