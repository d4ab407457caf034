//! A GPU that KFD does not describe, with what it knows of its neighbours.

use crate::{BusId, Gpu, Link, LinkKind};

/// NVIDIA publishes no weights, so an NVLink hop weighs what an xGMI hop does.
const NVLINK_WEIGHT: u64 = 15;

pub struct Card {
    pub gpu: Gpu,
    pub nvlinks: Vec<FarEnd>,
    /// Whether it can read each other card, where that is known.
    pub peers: Vec<(BusId, bool)>,
}

#[derive(PartialEq)]
pub enum FarEnd {
    Card(BusId),
    Switch,
}

impl Card {
    pub fn new(gpu: Gpu) -> Self {
        Self { gpu, nvlinks: Vec::new(), peers: Vec::new() }
    }
}

/// Improves `pcie`, the path through the CPUs, by what the two cards know of each other.
pub fn link(from: &Card, to: &Card, pcie: Link) -> Link {
    let peer_access = from.peers.iter().find(|(peer, _)| Some(*peer) == to.gpu.bus_id).map(|&(_, reaches)| reaches);
    let hops = if to.gpu.bus_id.is_some_and(|far| from.nvlinks.contains(&FarEnd::Card(far))) {
        1
    } else if [from, to].iter().all(|card| card.nvlinks.contains(&FarEnd::Switch)) {
        2
    } else {
        return Link { peer_access, ..pcie };
    };
    Link { kind: LinkKind::Nvlink, hops: Some(hops), weight: Some(hops * NVLINK_WEIGHT), peer_access, ..pcie }
}
