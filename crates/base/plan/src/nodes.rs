//! Which ranks share a node, and the teams that algorithms run among.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;

/// A communicator's node layout.
#[derive(Clone, Debug)]
pub struct Nodes {
    by_node: Partition,
    by_run: Partition,
}

impl Nodes {
    /// `node_of_rank` gives, in rank order, any value that is equal exactly for the ranks of one node.
    pub fn new<Node: Hash + Eq>(node_of_rank: impl IntoIterator<Item = Node>) -> Nodes {
        let mut numbers = HashMap::new();
        let (mut nodes, mut runs) = (Vec::new(), Vec::new());
        for node in node_of_rank {
            let next = numbers.len();
            let number = *numbers.entry(node).or_insert(next);
            runs.push(runs.last().map_or(0, |run| run + usize::from(nodes.last() != Some(&number))));
            nodes.push(number);
        }
        Nodes { by_node: Partition::new(nodes), by_run: Partition::new(runs) }
    }

    pub fn ranks(&self) -> usize {
        self.by_node.order.len()
    }

    pub fn count(&self) -> usize {
        self.by_node.count()
    }

    /// The ranks that share a node with `rank`, itself included, in order.
    pub fn on_node_of(&self, rank: usize) -> &[usize] {
        self.by_node.members(self.by_node.part_of(rank))
    }

    pub(crate) fn by_node(&self) -> &Partition {
        &self.by_node
    }

    /// Runs of consecutive ranks on one node: the parts for an operation that must keep to rank order.
    pub(crate) fn by_run(&self) -> &Partition {
        &self.by_run
    }
}

/// The ranks in parts, which are numbered in the order of their lowest ranks.
#[derive(Clone, Debug)]
pub(crate) struct Partition {
    part_of: Vec<usize>,
    /// All ranks, part by part.
    order: Vec<usize>,
    /// Each rank's index in `order`.
    position: Vec<usize>,
    /// Where each part starts in `order`, and where the last one ends.
    starts: Vec<usize>,
    leaders: Vec<usize>,
    /// The fewest ranks in a part.
    pub smallest: usize,
}

impl Partition {
    fn new(part_of: Vec<usize>) -> Partition {
        let mut order: Vec<usize> = (0..part_of.len()).collect();
        order.sort_by_key(|&rank| part_of[rank]);
        let mut position = vec![0; order.len()];
        let (mut starts, mut leaders) = (Vec::new(), Vec::new());
        for (index, &rank) in order.iter().enumerate() {
            position[rank] = index;
            if part_of[rank] == starts.len() {
                starts.push(index);
                leaders.push(rank);
            }
        }
        starts.push(order.len());
        let smallest = starts.windows(2).map(|part| part[1] - part[0]).min().unwrap_or(0);
        Partition { part_of, order, position, starts, leaders, smallest }
    }

    pub fn count(&self) -> usize {
        self.leaders.len()
    }

    pub fn part_of(&self, rank: usize) -> usize {
        self.part_of[rank]
    }

    /// A part's indices in [`Partition::everyone`].
    pub fn positions(&self, part: usize) -> Range<usize> {
        self.starts[part]..self.starts[part + 1]
    }

    pub fn members(&self, part: usize) -> &[usize] {
        &self.order[self.positions(part)]
    }

    /// All ranks, part by part.
    pub fn everyone(&self, me: usize) -> Team<'_> {
        Team { ranks: &self.order, me: self.position[me] }
    }

    /// The ranks of `me`'s part, in rank order.
    pub fn local(&self, me: usize) -> Team<'_> {
        let part = self.part_of[me];
        Team { ranks: self.members(part), me: self.position[me] - self.starts[part] }
    }

    /// The lowest rank of each part; the team's `me` is the one that leads `me`.
    pub fn leaders(&self, me: usize) -> Team<'_> {
        Team { ranks: &self.leaders, me: self.part_of[me] }
    }

    /// The rank that speaks for a part in a rooted collective: the root in its own part, else the lowest.
    pub fn delegate(&self, part: usize, root: usize) -> usize {
        if part == self.part_of[root] { root } else { self.leaders[part] }
    }
}

/// The ranks that run an algorithm together. Algorithms speak of members by index.
#[derive(Clone, Copy)]
pub(crate) struct Team<'a> {
    pub ranks: &'a [usize],
    pub me: usize,
}

impl Team<'_> {
    pub fn len(self) -> usize {
        self.ranks.len()
    }

    /// The member `distance` places after me, round the ring.
    pub fn after(self, distance: usize) -> usize {
        (self.me + distance) % self.len()
    }

    pub fn before(self, distance: usize) -> usize {
        self.after(self.len() - distance)
    }

    /// The other members, starting after me so that no member is everyone's first.
    pub fn others(self) -> impl Iterator<Item = usize> {
        (self.me + 1..self.len()).chain(0..self.me)
    }
}
