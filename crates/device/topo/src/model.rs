//! What is known about a machine's GPUs. `None` always means unknown.
//!
//! Field names are the names in `rankwire topo --json`, which users keep: add to them, never rename.

use std::{fmt, str::FromStr};

use serde::{Serialize, Serializer};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Topology {
    pub gpus: Vec<Gpu>,
    /// One for each ordered pair of different GPUs, sorted by `from` and then `to`.
    pub links: Vec<Link>,
}

impl Topology {
    pub fn link(&self, from: usize, to: usize) -> Option<&Link> {
        let at = self.links.binary_search_by_key(&(from, to), |link| (link.from, link.to)).ok()?;
        Some(&self.links[at])
    }
}

/// A GPU, or one partition of a GPU.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Gpu {
    pub index: usize,
    pub vendor: Vendor,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub bus_id: Option<BusId>,
    /// Its place among the partitions of one card; `None` for a whole card.
    pub partition: Option<usize>,
    /// Such as `gfx90a` or `sm_90`.
    pub architecture: Option<String>,
    pub numa_node: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub memory_used_bytes: Option<u64>,
    /// The window through which the CPU and PCIe peers see its memory.
    pub bar_bytes: Option<u64>,
    pub temperature_celsius: Option<f64>,
    pub power_watts: Option<f64>,
    pub core_clock_mhz: Option<u64>,
    pub memory_clock_mhz: Option<u64>,
    pub load_percent: Option<u64>,
}

impl Gpu {
    pub(crate) fn unknown(vendor: Vendor) -> Self {
        Self { vendor, ..Self::default() }
    }

    /// Whether the BAR shows only part of the memory, which rules out PCIe peer access on most cards.
    pub fn has_small_bar(&self) -> Option<bool> {
        Some(self.bar_bytes? < self.memory_bytes?)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Vendor {
    #[default]
    #[serde(rename = "AMD")]
    Amd,
    #[serde(rename = "NVIDIA")]
    Nvidia,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Link {
    pub from: usize,
    pub to: usize,
    #[serde(rename = "type")]
    pub kind: LinkKind,
    pub hops: Option<u64>,
    /// A distance on rocm-smi's scale: lower is nearer.
    pub weight: Option<u64>,
    /// What the driver claims, which only a probe can prove.
    pub peer_access: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum LinkKind {
    Pcie,
    Xgmi,
    Nvlink,
}

impl fmt::Display for LinkKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A PCI address, spelt as in `0000:07:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BusId {
    pub(crate) domain: u32,
    pub(crate) bus: u8,
    pub(crate) device: u8,
    pub(crate) function: u8,
}

impl BusId {
    /// The address of the card itself: AMD numbers a card's partitions in the function field.
    pub fn card(self) -> Self {
        Self { function: 0, ..self }
    }
}

impl fmt::Display for BusId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

impl FromStr for BusId {
    type Err = crate::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let [domain, bus, device, function] = text.trim().split([':', '.']).collect::<Vec<_>>()[..] else {
                return None;
            };
            let byte = |digits| u8::from_str_radix(digits, 16).ok();
            let domain = u32::from_str_radix(domain, 16).ok()?;
            Some(Self { domain, bus: byte(bus)?, device: byte(device)?, function: byte(function)? })
        };
        parse().ok_or_else(|| crate::Error::BadBusId(text.into()))
    }
}

impl Serialize for BusId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
