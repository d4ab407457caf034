//! Ordered sets of processes.

use super::envelope::Rank;
use super::process::Peer;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

/// Immutable and cheap to clone. Consecutive peers, as in the world group, take no memory.
#[derive(Clone, Debug)]
pub struct Group {
    first: u32,
    size: u32,
    scattered: Option<Rc<Scattered>>,
}

#[derive(Debug)]
struct Scattered {
    peers: Box<[Peer]>,
    ranks: OnceCell<HashMap<Peer, Rank>>,
}

impl Group {
    pub const EMPTY: Self = Self::consecutive(Peer(0), 0);

    pub const fn consecutive(first: Peer, size: u32) -> Self {
        Self { first: first.0, size, scattered: None }
    }

    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// `rank` must be below `size`.
    #[inline]
    pub fn peer(&self, rank: Rank) -> Peer {
        debug_assert!(rank.0 < self.size);
        match &self.scattered {
            None => Peer(self.first + rank.0),
            Some(scattered) => scattered.peers[rank.0 as usize],
        }
    }

    pub fn rank_of(&self, peer: Peer) -> Option<Rank> {
        let Some(scattered) = &self.scattered else {
            return peer.0.checked_sub(self.first).filter(|&rank| rank < self.size).map(Rank);
        };
        scattered.ranks.get_or_init(|| self.peers().zip((0..).map(Rank)).collect()).get(&peer).copied()
    }

    pub fn contains(&self, peer: Peer) -> bool {
        self.rank_of(peer).is_some()
    }

    pub fn peers(&self) -> impl ExactSizeIterator<Item = Peer> + Clone + '_ {
        (0..self.size).map(|rank| self.peer(Rank(rank)))
    }

    pub fn union(&self, other: &Self) -> Self {
        self.peers().chain(other.peers().filter(|&peer| !self.contains(peer))).collect()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.peers().filter(|&peer| other.contains(peer)).collect()
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.peers().filter(|&peer| !other.contains(peer)).collect()
    }

    /// The same members, in any order.
    pub fn is_similar_to(&self, other: &Self) -> bool {
        self.size == other.size && self.peers().all(|peer| other.contains(peer))
    }
}

/// The peers must differ from each other.
impl FromIterator<Peer> for Group {
    fn from_iter<I: IntoIterator<Item = Peer>>(peers: I) -> Self {
        let peers: Box<[Peer]> = peers.into_iter().collect();
        let range = Self::consecutive(peers.first().copied().unwrap_or_default(), peers.len() as u32);
        if range.peers().eq(peers.iter().copied()) {
            return range;
        }
        Self { scattered: Some(Rc::new(Scattered { peers, ranks: OnceCell::new() })), ..range }
    }
}

/// The same members in the same order.
impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.peers().eq(other.peers())
    }
}

impl Eq for Group {}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(peers: &[u32]) -> Group {
        peers.iter().copied().map(Peer).collect()
    }

    #[test]
    fn set_operations_keep_the_first_groups_order() {
        let (a, b) = (group(&[5, 1, 3]), group(&[2, 3, 4, 5]));
        assert_eq!(a.union(&b), group(&[5, 1, 3, 2, 4]));
        assert_eq!(a.intersection(&b), group(&[5, 3]));
        assert_eq!(b.difference(&a), group(&[2, 4]));
        assert_eq!([a.rank_of(Peer(3)), b.rank_of(Peer(3)), b.rank_of(Peer(1))], [Some(Rank(2)), Some(Rank(1)), None]);
        assert!(a.is_similar_to(&group(&[1, 3, 5])) && a != group(&[1, 3, 5]));
    }
}
