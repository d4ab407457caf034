//! What PCI sysfs says about a card of any vendor, and the cost of a path through the CPUs.

use crate::{
    BusId, Gpu, Link, LinkKind,
    sysfs::{self, Folder},
};

/// rocm-smi's weight of one PCIe link between a GPU and its CPU.
const LINK_WEIGHT: u64 = 20;
/// rocm-smi's weight between CPUs that have no direct link.
pub const UNLINKED_CPUS_WEIGHT: u64 = 10;

const DEVICES: &str = "sys/bus/pci/devices";

pub fn card(root: &Folder, bus_id: BusId) -> Folder {
    root.join(DEVICES).join(bus_id.to_string())
}

/// The display and 3D controllers that one vendor made.
pub fn graphics_cards(root: &Folder, vendor: u64) -> impl Iterator<Item = BusId> {
    const DISPLAY_CLASS: u64 = 3;
    let wanted = move |card: &Folder| {
        card.number("vendor") == Some(vendor) && card.number("class").is_some_and(|class| class >> 16 == DISPLAY_CLASS)
    };
    root.join(DEVICES).entries().into_iter().filter(move |(_, card)| wanted(card)).map(|(bus_id, _)| bus_id)
}

/// Fills in what is still unknown about `gpu` from its card's folder.
pub fn describe(card: &Folder, gpu: &mut Gpu) {
    gpu.numa_node = gpu.numa_node.or_else(|| card.number("numa_node"));
    gpu.bar_bytes = gpu.bar_bytes.or_else(|| largest_bar(&card.text("resource")?));
}

fn largest_bar(resources: &str) -> Option<u64> {
    // Later lines describe the ROM and the windows of virtual functions.
    const BARS: usize = 6;
    let size = |line: &str| {
        let mut fields = line.split_whitespace().map(sysfs::number);
        let (start, end) = (fields.next()??, fields.next()??);
        end.checked_sub(start).filter(|&span| span > 0)?.checked_add(1)
    };
    resources.lines().take(BARS).filter_map(size).max()
}

/// The path between two GPUs by way of their CPUs, weighed as KFD would: it takes CPU weights from the NUMA distances.
pub fn link(root: &Folder, from: &Gpu, to: &Gpu) -> Link {
    let nodes = root.join("sys/devices/system/node");
    let distance = |from: u64, to: u64| {
        let online = (0..to).take(1024).filter(|node| nodes.join(format!("node{node}")).exists()).count();
        sysfs::number(nodes.join(format!("node{from}")).text("distance")?.split_whitespace().nth(online)?)
    };
    let (hops, between_cpus) = match (from.numa_node, to.numa_node) {
        (Some(a), Some(b)) if a != b => (Some(3), distance(a, b)),
        (Some(_), Some(_)) => (Some(2), Some(0)),
        // A machine with one NUMA node gives its cards none.
        _ if nodes.join("node0").exists() && !nodes.join("node1").exists() => (Some(2), Some(0)),
        _ => (None, None),
    };
    let weight = between_cpus.and_then(|weight| weight.checked_add(2 * LINK_WEIGHT));
    Link { from: from.index, to: to.index, kind: LinkKind::Pcie, hops, weight, peer_access: None }
}
