//! A long message whose send buffer lies in the node's shared memory, as `MPI_Alloc_mem`'s and `MPI_Win_allocate`'s do.
//!
//! The receiver maps it and makes one copy, with no system call and no help from the sender. That takes the place of
//! the cross-process copy, and is timed against two copies as that is.

use super::cma;
use super::control::send_fin;
use super::wire::{Rts, SharedRun, method};
use crate::engine::Engine;
use crate::memory::{Buffer, Piece};
use crate::naming::RequestId;
use crate::report::Path;
use rankwire_gpu::Place;
use rankwire_os::limits;
use rankwire_settings::Choice;

/// A mapping shows a range of the job's file, whatever lies there now. So none goes stale, or keeps freed memory.
const MOST_MAPPINGS: usize = 1024;

/// Other jobs' ranks are not offered the buffer, since their mappings would outlast this job.
pub(super) fn describe_send(engine: &Engine, id: RequestId) -> Option<SharedRun> {
    let (request, transport) = (&engine.requests[id], &engine.transport);
    let start = request.buffer.contiguous().filter(|_| request.buffer.is_on_host())?;
    let (memory, offset) = transport.shm.slice.find(start, request.buffer.len())?;
    (transport.is_local(request.peer) && transport.name_of(request.peer).job == memory.job)
        .then_some(SharedRun { memory, offset })
}

/// The first `len` bytes of the send buffer, until the next call. `None` leaves the message to the other paths.
pub(super) fn map(engine: &mut Engine, &SharedRun { memory, offset }: &SharedRun, len: u64) -> Option<Buffer> {
    if engine.settings().single_copy == Choice::Off || cma::is_in_background(engine) {
        return None;
    }
    let mappings = &mut engine.p2p.shared_buffers;
    let base = match mappings.get(&memory) {
        Some(mapping) => mapping.start(),
        None => {
            // The program may need all the address space that it is allowed.
            if mappings.len() == MOST_MAPPINGS || limits::address_space().is_some() {
                mappings.clear();
            }
            mappings.entry(memory).or_insert(engine.transport.map(memory).ok()?).start()
        }
    };
    // SAFETY: the sender has found the run inside that memory, and leaves it alone until the FIN.
    Some(unsafe { Buffer::bytes(base.expose_provenance() + offset as usize, len, Place::Host) })
}

/// Receive `id` is on the host, and wants all of `from`.
pub(super) fn receive(engine: &mut Engine, id: RequestId, rts: &Rts, from: &Buffer) {
    let (peer, len) = (engine.requests[id].peer, from.len());
    if !cma::is_one_copy_faster(engine, id) {
        return cma::ask_sender(engine, id, rts, method::STREAM, 0..len);
    }
    let start = engine.p2p.endpoints.entry(peer).tuner.start_copy();
    let piece = Piece::new(from.first_byte() as *const u8, len as usize);
    // SAFETY: both buffers are on the host, and have that many bytes.
    unsafe { engine.requests[id].buffer.write_piece(0, piece, engine.p2p.load.volume(len)) };
    start.into_iter().for_each(|start| engine.p2p.endpoints.entry(peer).tuner.end_copy(start, len));
    send_fin(engine, id, len, Path::SharedMemory)
}
