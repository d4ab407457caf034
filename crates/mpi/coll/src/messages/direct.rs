//! Calls on the host in which each block goes straight to its rank, without a plan, which would cost more than a small
//! one's messages. They send exactly what the direct plans do, so ranks need not agree on using them.

use std::rc::Rc;

use rankwire_engine::{Buffer, Call, Engine, Result};
use rankwire_plan::Neighbours;

use super::transfers::{Link, Transfers};
use crate::arguments::mark::Name;
use crate::arguments::operation::{Kind, too_long_for_itself};
use crate::arguments::{Operation, Root};
use crate::caller::{Task, message_looks_at_start};
use crate::participants::Participants;
use crate::sequence::CallId;
use crate::tuning::{AWAITED_BLOCK, DIRECT_AT_START};

/// Whether the operation's plan would send each block straight to its rank, from and to the host.
#[inline(always)]
pub fn suits(engine: &Engine, ranks: &Participants, operation: &Operation) -> bool {
    let is_direct = match operation.kind {
        Kind::Gather { equal, .. } | Kind::Scatter { equal, .. } => !equal || ranks.nodes(engine).count() == 1,
        Kind::Alltoall => ranks.peers == 2 && operation.name() == Name::Alltoallv && !operation.overwrites_input(),
        Kind::Neighbours(_) => true,
        _ => false,
    };
    is_direct && !ranks.inter && operation.is_on_host()
}

/// The same for a nonblocking or persistent call.
#[inline(always)]
pub fn suits_start(engine: &Engine, ranks: &Participants, operation: &Operation) -> bool {
    suits(engine, ranks, operation) && operation.local_bytes() < DIRECT_AT_START
}

/// A blocking call that [`suits`].
#[inline(always)]
pub fn run(call: &mut Call, link: Link, operation: &Operation) -> Result<()> {
    let (mut transfers, looks) = (Transfers::default(), call.spin_allowance());
    Direct { engine: call, link, operation, transfers: &mut transfers, looks }.begin();
    if let Some((to, from)) = scattered_to_root(link, operation) {
        // A copy on the host holds the root up, so it should come while the others have their blocks to read.
        if !transfers.is_idle() {
            transfers.progress_while_moving(call);
        }
        copy_own(&mut transfers, call, to, &from);
    }
    transfers.wait_blocking(call, Some(link));
    transfers.finish()
}

/// Starts a call that [`suits_start`], and calls `then` at its end. It makes a task only for what has not come soon.
pub fn start(
    engine: &mut Engine,
    ranks: Rc<Participants>,
    id: CallId,
    operation: &Operation,
    then: impl FnOnce(&mut Engine, &Participants, Result<()>) + 'static,
) {
    let (mut transfers, link) = (Transfers::default(), Link { ranks: &ranks, id, other_path: None });
    let looks = message_looks_at_start(engine);
    Direct { engine, link, operation, transfers: &mut transfers, looks }.begin_any();
    scattered_to_root(link, operation).into_iter().for_each(|(to, from)| copy_own(&mut transfers, engine, to, &from));
    if transfers.is_idle() {
        return then(engine, &ranks, transfers.finish());
    }
    Task::start(engine, 0, move |mut caller| async move {
        transfers.wait(&mut caller, Some(Link { ranks: &ranks, id, other_path: None })).await;
        then(&mut caller, &ranks, transfers.finish())
    })
}

/// The copy that a scatter's root makes for itself.
#[inline(always)]
fn scattered_to_root<'a>(link: Link, operation: &'a Operation) -> Option<(&'a Buffer, Buffer)> {
    let is_root = matches!(operation.kind, Kind::Scatter { root: Root::Rank(root), .. } if root == link.ranks.me);
    (is_root && !operation.in_place).then(|| (operation.output.find(0).0, operation.input.block(link.ranks.me)))
}

struct Direct<'a> {
    engine: &'a mut Engine,
    link: Link<'a>,
    operation: &'a Operation,
    transfers: &'a mut Transfers,
    /// How often to look for each short block before posting its receive.
    looks: u32,
}

impl Direct<'_> {
    #[inline(never)]
    fn begin_any(self) {
        self.begin()
    }

    /// Starts every message. It is inlined, so that a caller that knows the operation's kind keeps only that kind's.
    #[inline(always)]
    fn begin(mut self) {
        let (Operation { kind, input, output, in_place, .. }, me) = (self.operation, self.link.ranks.me);
        let others = (0..self.link.ranks.peers).filter(|&member| member != me);
        match *kind {
            Kind::Gather { root: Root::Rank(root), .. } if root == me => {
                if !in_place {
                    copy_own(self.transfers, self.engine, &output.block(me), input.find(0).0);
                }
                others.for_each(|member| self.receive_if_any(member, output.block(member)));
            }
            Kind::Gather { root: Root::Rank(root), .. } => self.send_if_any(root, input.block(0)),
            Kind::Scatter { root: Root::Rank(root), .. } if root == me => {
                others.for_each(|member| self.send_if_any(member, input.block(member)))
            }
            Kind::Scatter { root: Root::Rank(root), .. } => self.receive_if_any(root, output.block(0)),
            Kind::Neighbours(ref neighbours) => self.with_neighbours(neighbours),
            _ => self.swap(),
        }
    }

    /// An alltoallv of two ranks. The own block is copied while the other is on its way.
    #[inline(never)]
    fn swap(mut self) {
        let (Operation { input, output, .. }, me) = (self.operation, self.link.ranks.me);
        self.send_if_any(1 - me, input.block(1 - me));
        let is_short = output.size(1 - me) as u64 <= AWAITED_BLOCK;
        if !is_short {
            self.receive(1 - me, output.block(1 - me));
        }
        copy_own(self.transfers, self.engine, &output.block(me), &input.block(me));
        if is_short {
            self.receive_if_any(1 - me, output.block(1 - me));
        }
    }

    #[inline(never)]
    fn with_neighbours(mut self, neighbours: &Neighbours) {
        let Operation { input, output, .. } = self.operation;
        neighbours
            .outgoing()
            .for_each(|(block, to)| self.transfers.send(self.engine, self.link, to, input.block(block)));
        neighbours.incoming().for_each(|(block, from)| self.receive(from, output.block(block)));
    }

    #[inline(always)]
    fn send_if_any(&mut self, to: usize, block: Buffer) {
        if !block.is_empty() {
            self.transfers.send(self.engine, self.link, to, block);
        }
    }

    #[inline(always)]
    fn receive_if_any(&mut self, from: usize, block: Buffer) {
        if !block.is_empty() {
            self.receive(from, block);
        }
    }

    #[inline(always)]
    fn receive(&mut self, from: usize, block: Buffer) {
        match block.len() <= AWAITED_BLOCK {
            true => self.transfers.receive_soon(self.engine, self.link, from, block, self.looks),
            false => self.transfers.receive(self.engine, self.link, from, block),
        }
    }
}

#[inline(always)]
fn copy_own(transfers: &mut Transfers, engine: &mut Engine, to: &Buffer, from: &Buffer) {
    match from.len() <= to.len() {
        true => transfers.track(engine.copy(to, from)),
        false => transfers.note(Err(too_long_for_itself(from.len() as usize, to.len() as usize))),
    }
}
