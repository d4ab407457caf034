//! What the CUDA or HIP driver adds. It is the only source on a Jetson, and has the last word on peer access.

use rankwire_gpu::{Driver, driver::Attribute};

use crate::{Gpu, Vendor, card::Card};

/// Fills in what `cards` leave unknown, and adds the GPUs that they lack.
pub fn complete(cards: &mut Vec<Card>, vendor: Vendor) {
    let library = if vendor == Vendor::Nvidia { rankwire_gpu::Vendor::Cuda } else { rankwire_gpu::Vendor::Rocm };
    let Ok(driver) = library.load() else { return };
    let gpus: Vec<_> = (0..driver.device_count()).map(|ordinal| (ordinal, describe(driver, vendor, ordinal))).collect();
    for (ordinal, gpu) in &gpus {
        let listed = cards.iter().position(|card| gpu.bus_id.is_some() && card.gpu.bus_id == gpu.bus_id);
        let at = listed.unwrap_or(cards.len());
        cards.extend(listed.is_none().then(|| Card::new(gpu.clone())));

        let Card { gpu: known, peers, .. } = &mut cards[at];
        known.name = known.name.take().or(gpu.name.clone());
        known.uuid = known.uuid.take().or(gpu.uuid.clone());
        known.architecture = known.architecture.take().or(gpu.architecture.clone());
        known.memory_bytes = known.memory_bytes.or(gpu.memory_bytes);
        let claim = |(other, peer): &(u32, Gpu)| Some((peer.bus_id?, driver.can_access_peer(*ordinal, *other).ok()?));
        peers.splice(..0, gpus.iter().filter(|(other, _)| other != ordinal).filter_map(claim));
    }
}

fn describe(driver: &dyn Driver, vendor: Vendor, ordinal: u32) -> Gpu {
    let capability =
        driver.attribute(ordinal, Attribute::ComputeMajor).zip(driver.attribute(ordinal, Attribute::ComputeMinor));
    Gpu {
        name: driver.name(ordinal).ok(),
        uuid: driver.uuid(ordinal).ok().map(|uuid| driver.vendor().spell_uuid(uuid)),
        bus_id: driver.pci_bus_id(ordinal).ok().and_then(|bus_id| bus_id.parse().ok()),
        architecture: capability
            .filter(|_| vendor == Vendor::Nvidia)
            .map(|(major, minor)| format!("sm_{major}{minor}")),
        memory_bytes: driver.total_memory(ordinal).ok().map(|bytes| bytes as u64),
        ..Gpu::unknown(vendor)
    }
}
