//! NVIDIA GPUs: what NVML lists, completed from the kernel module's files and PCI sysfs.

use crate::{BusId, Gpu, Link, LinkKind, Vendor, pci, sysfs::Folder};

const PCI_VENDOR: u64 = 0x10de;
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

/// The cards that a tree's files show, for when there is no library to ask.
pub fn cards_in(root: &Folder) -> Vec<Card> {
    let module = root.join("proc/driver/nvidia/gpus");
    let listed = module.entries().into_iter().map(|(bus_id, _)| bus_id);
    let bus_ids: std::collections::BTreeSet<BusId> = listed.chain(pci::graphics_cards(root, PCI_VENDOR)).collect();
    let card = |bus_id: BusId| {
        let information = module.join(bus_id.to_string()).text("information").unwrap_or_default();
        let field = |key| information.lines().find_map(|line| Some(line.strip_prefix(key)?.trim().to_owned()));
        let (name, uuid) = (field("Model:"), field("GPU UUID:").filter(|uuid| !uuid.contains('?')));
        Card::new(Gpu { name, uuid, bus_id: Some(bus_id), ..Gpu::unknown(Vendor::Nvidia) })
    };
    bus_ids.into_iter().map(card).collect()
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
