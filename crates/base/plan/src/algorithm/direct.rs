//! Every block goes straight to the rank that wants it.
//!
//! Cost: up to `n - 1` messages a rank, each byte moved once, no scratch. A size is known only to its two ends.

use crate::nodes::Team;
use crate::{Plan, Span};

/// Member `root` receives each member's `mine` into `block(member)`.
#[inline]
pub(crate) fn gather(plan: &mut Plan, team: Team, root: usize, mine: Span, block: impl Fn(usize) -> Span) {
    if team.me == root {
        team.others().for_each(|member| plan.receive(team.ranks[member], block(member)));
        plan.copy(mine, block(root));
    } else {
        plan.send(team.ranks[root], mine);
    }
    plan.wait();
}

/// Each member receives member `root`'s `block(member)` into `mine`.
#[inline]
pub(crate) fn scatter(plan: &mut Plan, team: Team, root: usize, block: impl Fn(usize) -> Span, mine: Span) {
    if team.me == root {
        team.others().for_each(|member| plan.send(team.ranks[member], block(member)));
        plan.copy(block(root), mine);
    } else {
        plan.receive(team.ranks[root], mine);
    }
    plan.wait();
}

/// Sends `outgoing(member)` to and receives `incoming(member)` from every member, `window` members a round.
pub(crate) fn exchange(
    plan: &mut Plan,
    team: Team,
    window: usize,
    outgoing: impl Fn(usize) -> Span,
    incoming: impl Fn(usize) -> Span,
) {
    for first in (1..team.len()).step_by(window) {
        plan.wait();
        let distances = first..team.len().min(first + window);
        distances.clone().map(|distance| team.after(distance)).for_each(|to| plan.send(team.ranks[to], outgoing(to)));
        distances.map(|distance| team.before(distance)).for_each(|from| plan.receive(team.ranks[from], incoming(from)));
    }
    plan.copy(outgoing(team.me), incoming(team.me));
    plan.wait();
}

/// A rank's neighbours in a topology, in block order. `None` is `MPI_PROC_NULL`.
#[derive(Clone, Debug, Default)]
pub struct Neighbours {
    pub sources: Vec<Option<usize>>,
    pub destinations: Vec<Option<usize>>,
    /// The lists are a pair (down, up) for each dimension. What goes down arrives from above, which matters when
    /// both neighbours are one rank.
    pub cartesian: bool,
}

impl Neighbours {
    /// Each output block that has a source, and that rank, in the order in which their messages come.
    #[inline]
    pub fn incoming(&self) -> impl Iterator<Item = (usize, usize)> {
        let blocks = (0..self.sources.len()).map(|index| index ^ usize::from(self.cartesian));
        blocks.filter_map(|block| Some((block, self.sources[block]?)))
    }

    /// Each input block that has a destination, and that rank.
    #[inline]
    pub fn outgoing(&self) -> impl Iterator<Item = (usize, usize)> {
        self.destinations.iter().enumerate().filter_map(|(block, destination)| Some((block, (*destination)?)))
    }
}

/// The neighbourhood collectives: input block `i` goes to destination `i`, output block `i` comes from source `i`.
/// Every edge carries a message, so its two ends stay in step whatever sizes they give.
pub fn neighbour_exchange(
    plan: &mut Plan,
    neighbours: &Neighbours,
    input_size: impl Fn(usize) -> usize,
    output_size: impl Fn(usize) -> usize,
) {
    for (block, source) in neighbours.incoming() {
        plan.receive_even_if_empty(source, Span::output(block, output_size(block)));
    }
    for (block, destination) in neighbours.outgoing() {
        plan.send_even_if_empty(destination, Span::input(block, input_size(block)));
    }
    plan.wait();
}
