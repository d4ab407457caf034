//! Blocking calls on the host in which each block goes straight to its rank, without a plan, which would cost more than
//! a small one's messages. They send exactly what the direct plans do, so ranks need not agree on using them.

use rankwire_engine::{Attempt, Buffer, Call, Pattern, Result};

use super::transfers::{Link, Transfers};
use crate::arguments::Operation;
use crate::arguments::operation::too_long_for_itself;
use crate::tuning::AWAITED_BLOCK;

#[inline(always)]
pub fn gather(call: &mut Call, link: Link, root: usize, operation: &Operation) -> Result<()> {
    let (own, ranks) = (operation.input.find(0).0, link.ranks);
    if ranks.me == root {
        return gather_as_root(call, link, operation);
    }
    if own.is_empty() || call.try_send(ranks.comm_context.collective(), ranks.rank(root), link.id.tag(), own) {
        return Ok(());
    }
    with_transfers(call, link, |transfers, call| transfers.send(call, link, root, own.clone()))
}

#[inline(always)]
pub fn scatter(call: &mut Call, link: Link, root: usize, operation: &Operation) -> Result<()> {
    let (own, ranks) = (operation.output.find(0).0, link.ranks);
    if ranks.me == root {
        return scatter_as_root(call, link, operation);
    }
    let (pattern, looks) = (Pattern::exactly(ranks.rank(root), link.id.tag()), call.spin_allowance());
    if own.is_empty()
        || matches!(call.try_receive(ranks.comm_context.collective(), pattern, own, looks), Attempt::Received(_))
    {
        return Ok(());
    }
    with_transfers(call, link, |transfers, call| transfers.receive(call, link, root, own.clone()))
}

fn gather_as_root(call: &mut Call, link: Link, operation: &Operation) -> Result<()> {
    with_transfers(call, link, |transfers, call| {
        let (me, looks) = (link.ranks.me, call.spin_allowance());
        if !operation.in_place {
            copy_own(transfers, call, &operation.output.block(me), operation.input.find(0).0);
        }
        for member in (0..link.ranks.peers).filter(|&member| member != me) {
            match operation.output.block(member) {
                block if block.is_empty() => {}
                block if block.len() <= AWAITED_BLOCK => transfers.receive_soon(call, link, member, block, looks),
                block => transfers.receive(call, link, member, block),
            }
        }
    })
}

fn scatter_as_root(call: &mut Call, link: Link, operation: &Operation) -> Result<()> {
    with_transfers(call, link, |transfers, call| {
        let me = link.ranks.me;
        for member in (0..link.ranks.peers).filter(|&member| member != me) {
            let block = operation.input.block(member);
            if !block.is_empty() {
                transfers.send(call, link, member, block);
            }
        }
        if !operation.in_place {
            // A copy on the host holds the root up, so it should come while the others have their blocks to read.
            if !transfers.is_idle() {
                transfers.progress_while_moving(call);
            }
            copy_own(transfers, call, operation.output.find(0).0, &operation.input.block(me));
        }
    })
}

/// An alltoallv of two ranks whose output does not overwrite its input.
pub fn swap(call: &mut Call, link: Link, Operation { input, output, .. }: &Operation) -> Result<()> {
    with_transfers(call, link, |transfers, call| {
        let (me, other, looks) = (link.ranks.me, 1 - link.ranks.me, call.spin_allowance());
        if input.size(other) > 0 {
            transfers.send(call, link, other, input.block(other));
        }
        let is_short = output.size(other) as u64 <= AWAITED_BLOCK;
        if !is_short {
            transfers.receive(call, link, other, output.block(other));
        }
        copy_own(transfers, call, &output.block(me), &input.block(me));
        if is_short && output.size(other) > 0 {
            transfers.receive_soon(call, link, other, output.block(other), looks);
        }
    })
}

#[inline(never)]
fn with_transfers(call: &mut Call, link: Link, start: impl FnOnce(&mut Transfers, &mut Call)) -> Result<()> {
    let mut transfers = Transfers::default();
    start(&mut transfers, call);
    transfers.wait_blocking(call, Some(link));
    transfers.finish()
}

#[inline(always)]
fn copy_own(transfers: &mut Transfers, call: &mut Call, to: &Buffer, from: &Buffer) {
    match from.len() <= to.len() {
        true => transfers.track(call.copy(to, from)),
        false => transfers.note(Err(too_long_for_itself(from.len() as usize, to.len() as usize))),
    }
}
