//! NVIDIA GPUs as the kernel module's files and PCI sysfs show them, for when there is no library to ask.

use crate::{BusId, Gpu, Vendor, card::Card, pci, sysfs::Folder};

const PCI_VENDOR: u64 = 0x10de;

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
