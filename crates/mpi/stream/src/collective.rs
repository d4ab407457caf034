//! Collectives: one kernel on each rank where all are on one node and reach each other, and else through the proxy.
//!
//! Both fold in the order that every other form of the call does. All ranks take the same way, so a buffer that the
//! kernel cannot use as it is, being on the host or having gaps, is staged by its own rank.

use std::any::Any;
use std::rc::Rc;

use bytemuck::Zeroable;
use rankwire_coll::{Blocks, Kind, Operation, Root};
use rankwire_comm::Communicator;
use rankwire_engine::{Buffer, Engine, Error, ErrorClass, Place, Result};
use rankwire_gpu::{Kernel, stream_operator};

use crate::abi::{Run, Transfer};
use crate::jobs::{Action, HostCopy, Job};
use crate::queue::Queue;
use crate::schedule::{Pattern, schedule};

/// What the kernel makes of an operation, and its operator; `None` at every rank if it cannot do it.
pub fn for_kernel(operation: &Operation) -> Option<(Pattern, u32)> {
    let pattern = match operation.kind {
        Kind::Barrier => Pattern::Barrier,
        Kind::Broadcast(Root::Rank(root)) => Pattern::Broadcast(root),
        Kind::Reduce(Root::Rank(root)) => Pattern::Reduce(Some(root)),
        Kind::Allreduce => Pattern::Reduce(None),
        Kind::ReduceScatter => Pattern::ReduceScatter,
        Kind::Allgather => Pattern::Allgather,
        Kind::Alltoall => Pattern::Alltoall { is_equal: matches!(operation.output, Blocks::Equal { .. }) },
        _ => return None,
    };
    let Some(operator) = &operation.operator else { return Some((pattern, 0)) };
    operator.reducer().and_then(|reducer| stream_operator(reducer.op(), reducer.basic())).map(|how| (pattern, how))
}

fn blocks_of(side: &Blocks, peers: usize) -> Vec<Buffer> {
    (0..if matches!(side, Blocks::One(_)) { 1 } else { peers }).map(|block| side.block(block)).collect()
}

/// Whether this rank reads the operation's output, as the root of a broadcast does, and does not write it.
fn is_broadcasting(operation: &Operation, ranks: &Communicator) -> bool {
    match operation.kind {
        Kind::Broadcast(Root::Rank(root)) => !ranks.is_inter() && root == ranks.collectives().me(),
        Kind::Broadcast(root) => root == Root::Me,
        _ => false,
    }
}

pub fn by_kernel(
    engine: &mut Engine,
    queue: &Queue,
    ranks: &Communicator,
    operation: &Operation,
    (pattern, how): (Pattern, u32),
    is_captured: bool,
) -> Result<()> {
    let (me, peers) = (ranks.collectives().me(), ranks.collectives().peers());
    let mut sides = [&operation.input, &operation.output].map(|side| blocks_of(side, peers));
    if is_broadcasting(operation, ranks) {
        sides.swap(0, 1);
    }
    if matches!(pattern, Pattern::Allgather | Pattern::Alltoall { .. }) {
        let (sent, room) = (operation.input.block(me).len(), sides[1][me].len());
        if sent != room {
            let message =
                format!("this rank sends itself {sent} bytes but has room for {room}: give both sides one size");
            return Err(Error::new(ErrorClass::Truncate, message));
        }
    }
    // In place, a result that is longer than the first block would overwrite input that another channel has yet to send.
    let overlaps = pattern == Pattern::ReduceScatter && operation.in_place && sides[1][0].len() > sides[0][0].len();
    let must_stage = |side: usize, buffer: &Buffer| {
        !buffer.is_empty() && (buffer.is_on_host() || buffer.contiguous().is_none() || (side == 1 && overlaps))
    };
    let room = |buffer: &Buffer| buffer.len().next_multiple_of(256) as usize;
    let staged_bytes =
        (0..2).flat_map(|side| sides[side].iter().filter(move |buffer| must_stage(side, buffer))).map(room).sum();
    let staging = (staged_bytes > 0).then(|| queue.staging(engine, staged_bytes)).transpose()?;

    let (mut next, mut staged) = (staging.as_ref().map_or(0, |block| block.address), [Vec::new(), Vec::new()]);
    let [inputs, outputs] = [0, 1].map(|side| {
        let run = |buffer: &Buffer| {
            let mut address = buffer.span(0).address;
            if must_stage(side, buffer) {
                (address, next) = (next, next + room(buffer));
                // SAFETY: this part of the staging block is the buffer's alone, and a job keeps the block.
                staged[side].push((buffer.clone(), unsafe {
                    Buffer::bytes(address, buffer.len(), Place::Device(queue.stream.device))
                }));
            }
            Run { address: address as u64, len: buffer.len() }
        };
        sides[side].iter().map(run).collect::<Vec<_>>()
    });
    let mut kept = staging.into_iter().map(|block| block as Rc<dyn Any>).collect();
    copy_staged(engine, queue, &staged[0], true, &mut kept, is_captured)?;
    let (mut arguments, blocks) = schedule(&queue.group().arguments, pattern, how, &inputs, &outputs);
    queue.launch(engine, (Kernel::StreamCollective, blocks), is_captured, &mut arguments, |it| &mut it.group)?;
    copy_staged(engine, queue, &staged[1], false, &mut kept, is_captured)?;
    if kept.is_empty() {
        return Ok(());
    }
    // The copy kernel does not report its end, so an empty one follows.
    let job = queue.jobs().add(Job::new(Action::Copy, Buffer::EMPTY, false));
    queue.jobs().get(job).kept.replace(kept);
    if !is_captured {
        queue.launch_transfers(
            engine,
            &[Transfer { job, flags: Transfer::BY_PROXY | Transfer::STARTED, ..Zeroable::zeroed() }],
            false,
        )?;
    }
    queue.retire(job, is_captured);
    Ok(())
}

/// Copies each of the program's buffers to its stand-in, or back.
fn copy_staged(
    engine: &mut Engine,
    queue: &Queue,
    pairs: &[(Buffer, Buffer)],
    inwards: bool,
    kept: &mut Vec<Rc<dyn Any>>,
    is_captured: bool,
) -> Result<()> {
    for (buffer, staged) in pairs {
        if buffer.is_on_host() {
            let transfer = copy_by_proxy(engine, queue, staged, buffer, inwards)?;
            queue.launch_transfers(engine, &[transfer], is_captured)?;
            queue.retire(transfer.job, is_captured);
        } else {
            let layout = queue.layout_of(engine, buffer)?;
            let (ours, theirs) =
                ((staged.span(0), 0), (buffer.span(0), layout.as_ref().map_or(0, |block| block.address)));
            let (to, from) = if inwards { (ours, theirs) } else { (theirs, ours) };
            kept.extend(layout.map(|block| block as Rc<dyn Any>));
            // SAFETY: the program keeps its buffer until the stream has passed the call, and `kept` has the rest.
            unsafe { queue.stream.copy(to, from, buffer.len()) }?;
        }
    }
    Ok(())
}

fn copy_by_proxy(
    engine: &mut Engine,
    queue: &Queue,
    device: &Buffer,
    host: &Buffer,
    uploads: bool,
) -> Result<Transfer> {
    let flags = Transfer::BY_PROXY | if uploads { Transfer::STARTED | Transfer::AWAITED } else { Transfer::SENDS };
    queue.transfer(engine, Job::new(Action::Copy, host.clone(), uploads), device, flags)
}

/// A kernel downloads the input, the proxy makes the nonblocking call on host copies, and a kernel uploads the output.
pub fn by_proxy(
    engine: &mut Engine,
    queue: &Queue,
    ranks: &Rc<Communicator>,
    mut operation: Operation,
    is_captured: bool,
) -> Result<()> {
    let (is_broadcasting, collectives) = (is_broadcasting(&operation, ranks), ranks.collectives());
    let inputs =
        if matches!(operation.kind, Kind::ReduceScatter) { ranks.size() as usize } else { collectives.peers() };
    let (mut transfers, mut copies) = ([Vec::new(), Vec::new()], Vec::<Rc<dyn Any>>::new());
    for (side, count, uploads) in
        [(&mut operation.input, inputs, false), (&mut operation.output, collectives.peers(), !is_broadcasting)]
    {
        let on_device = blocks_of(side, count);
        let buffers = match side {
            Blocks::One(all) | Blocks::Equal { all, .. } | Blocks::Ranges { all, .. } => std::slice::from_mut(all),
            Blocks::Each(buffers) => buffers,
        };
        for buffer in buffers.iter_mut().filter(|buffer| !buffer.is_on_host()) {
            let copy = HostCopy::new(buffer.len())?;
            *buffer = copy.buffer.clone();
            copies.push(Rc::new(copy));
        }
        for (device, host) in on_device
            .iter()
            .zip(blocks_of(side, count))
            .filter(|(device, _)| !device.is_on_host() && !device.is_empty())
        {
            transfers[usize::from(uploads)].push(copy_by_proxy(engine, queue, device, &host, uploads)?);
        }
    }
    // The two sides have a copy each.
    operation.in_place &= copies.is_empty();
    let job = Job::new(Action::Collective(Box::new((ranks.clone(), operation))), Buffer::EMPTY, false);
    job.kept.replace(copies);
    let run =
        queue.transfer(engine, job, &Buffer::EMPTY, Transfer::BY_PROXY | Transfer::STARTED | Transfer::AWAITED)?;
    let transfers = [&transfers[0][..], &[run], &transfers[1]].concat();
    queue.launch_by_proxy(engine, &transfers, is_captured)?;
    transfers.iter().for_each(|transfer| queue.retire(transfer.job, is_captured));
    Ok(())
}
