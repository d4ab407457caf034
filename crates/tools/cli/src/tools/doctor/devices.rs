//! Each GPU's attributes, as its driver states them.

use rankwire_gpu::{Driver, driver::Attribute};
use serde::Serialize;

use crate::tools::output::{Cell, Table, units};

#[derive(Serialize)]
pub struct Attributes {
    index: u32,
    name: Option<String>,
    bus_id: Option<String>,
    memory_bytes: Option<usize>,
    copy_engines: Option<i32>,
    maps_host_memory: Option<bool>,
    managed_memory: Option<bool>,
    concurrent_managed_access: Option<bool>,
    direct_managed_access_from_host: Option<bool>,
    unified_addressing: Option<bool>,
    integrated: Option<bool>,
}

pub fn list(driver: &dyn Driver) -> Vec<Attributes> {
    let describe = |index| {
        let flag = |attribute| driver.attribute(index, attribute).map(|value| value != 0);
        Attributes {
            index,
            name: driver.name(index).ok(),
            bus_id: driver.pci_bus_id(index).ok(),
            memory_bytes: driver.total_memory(index).ok(),
            copy_engines: driver.attribute(index, Attribute::CopyEngines),
            maps_host_memory: flag(Attribute::MapsHostMemory),
            managed_memory: flag(Attribute::ManagedMemory),
            concurrent_managed_access: flag(Attribute::ConcurrentManagedAccess),
            direct_managed_access_from_host: flag(Attribute::DirectManagedAccessFromHost),
            unified_addressing: flag(Attribute::UnifiedAddressing),
            integrated: flag(Attribute::Integrated),
        }
    };
    (0..driver.device_count()).map(describe).collect()
}

impl Attributes {
    pub fn table(&self) -> Table {
        let rows = [
            ("name", Cell::maybe(self.name.as_ref())),
            ("bus id", Cell::maybe(self.bus_id.as_ref())),
            ("usable memory", Cell::maybe(self.memory_bytes.map(|bytes| units::bytes(bytes as u64)))),
            ("copy engines", Cell::maybe(self.copy_engines)),
            ("maps host memory", Cell::yes_or_no(self.maps_host_memory)),
            ("managed memory", Cell::yes_or_no(self.managed_memory)),
            ("concurrent managed access", Cell::yes_or_no(self.concurrent_managed_access)),
            ("direct managed access from the host", Cell::yes_or_no(self.direct_managed_access_from_host)),
            ("unified addressing", Cell::yes_or_no(self.unified_addressing)),
            ("integrated", Cell::yes_or_no(self.integrated)),
        ];
        Table::new(
            format!("GPU{}", self.index),
            &["Attribute", "Value"],
            rows.map(|(name, value)| vec![Cell::new(name), value]),
        )
    }
}
