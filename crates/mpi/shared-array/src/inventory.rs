//! What the participants have to work with: the array's shape, everyone's GPUs and free memory, and who can read whom.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rankwire_engine::{Error, ErrorClass, Result};
use rankwire_settings::Settings;

use crate::Placement;
use crate::device::{self, Device};
use crate::layout::{Layout, Part, Planner, Site};
use crate::participants::Participants;

/// What one process asks for.
pub struct Request<'a> {
    /// Only the root's counts.
    pub count: usize,
    pub element_size: usize,
    pub placement: Placement,
    /// The driver's numbers of this process's GPUs; empty for all that it sees.
    pub gpus: &'a [u32],
    pub root: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Arguments {
    count: usize,
    element_size: usize,
    placement: u32,
    root: u32,
}

pub struct Inventory {
    pub settings: Settings,
    pub devices: Vec<Arc<Device>>,
    /// Everyone's, in rank order. Ours are consecutive and match `devices`.
    pub sites: Vec<Site>,
    pub first_site: usize,
    pub root: u32,
    count: usize,
    element_size: usize,
}

impl Inventory {
    /// A process that has found fault with its own arguments still takes part, so that all fail together.
    pub fn take(participants: &mut Participants, request: Result<Request>) -> Result<Self> {
        let (node, rank) = (participants.node(), participants.rank());
        let opened = request.and_then(|request| {
            let settings = Settings::from_env()?;
            let devices = open(&settings, request.gpus)?;
            let sites = devices.iter().map(|device| site(device, node, rank)).collect::<Result<Vec<_>>>()?;
            Ok((request, settings, devices, sites))
        });
        let (request, settings, devices, sites) = participants.agree(opened)?;
        let Request { count, element_size, placement, root, .. } = request;
        let count = common_count(&participants.gather(&[Arguments {
            count,
            element_size,
            placement: placement as u32,
            root,
        }])?)?;
        let first_site = rank as usize * devices.len();
        Ok(Self { settings, devices, sites: participants.gather(&sites)?, first_site, root, count, element_size })
    }

    pub fn planner(&self, spare_some: bool) -> Planner<'_> {
        Planner { sites: &self.sites, count: self.count, element_size: self.element_size, spare_some }
    }

    /// Each of our sites, as its place in `devices` and in `sites`.
    pub fn own_sites(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        (self.first_site..self.first_site + self.devices.len()).enumerate()
    }

    /// A site's place in `devices`, if it is ours.
    pub fn local(&self, site: usize) -> Option<usize> {
        site.checked_sub(self.first_site).filter(|&local| local < self.devices.len())
    }

    pub fn byte_range(&self, part: &Part) -> Range<usize> {
        part.elements.start * self.element_size..part.elements.end * self.element_size
    }

    /// The peer layout, from probes of the GPUs that have room.
    pub fn peer_layout(&self, participants: &mut Participants, planner: &Planner) -> Result<Layout> {
        let nodes = match planner.homes_with_room() {
            Ok(nodes) => nodes,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let homes = |site: usize| {
            nodes.iter().find(|(node, _)| *node == self.sites[site].node).map_or(&[][..], |(_, homes)| homes)
        };
        let width = nodes.iter().map(|(_, homes)| homes.len()).max().unwrap_or(0);
        let readable =
            |local, at, slot: usize| homes(at).get(slot).is_some_and(|&home| self.can_read(local, &self.sites[home]));
        let mine =
            self.own_sites().flat_map(|(local, at)| (0..width).map(move |slot| u8::from(readable(local, at, slot))));
        let all = participants.gather(&mine.collect::<Vec<_>>())?;
        Ok(planner
            .peer(|reader, home| homes(reader).iter().zip(&all[reader * width..]).any(|pair| pair == (&home, &1))))
    }

    fn can_read(&self, local: usize, home: &Site) -> bool {
        let (driver, reader) = (self.devices[local].driver(), self.devices[local].ordinal());
        let home = (0..driver.device_count()).find(|&ordinal| driver.uuid(ordinal) == Ok(home.uuid));
        self.settings.gpu_peer
            && home.is_some_and(|home| home == reader || rankwire_gpu::reaches_peer(driver, reader, home).is_ok())
    }
}

fn open(settings: &Settings, gpus: &[u32]) -> Result<Vec<Arc<Device>>> {
    let driver = device::driver(settings)?;
    let (visible, mut seen) = (driver.device_count(), HashSet::new());
    let gpus = if gpus.is_empty() { (0..visible).collect() } else { gpus.to_vec() };
    let refuse = |message| Err(Error::new(ErrorClass::Arg, message));
    if let Some(gpu) = gpus.iter().find(|&&gpu| gpu >= visible) {
        return refuse(format!("there is no GPU {gpu}: this process sees GPUs 0 to {}", visible - 1));
    }
    if let Some(gpu) = gpus.iter().find(|&&gpu| !seen.insert(gpu)) {
        return refuse(format!("GPU {gpu} is listed twice: name each once"));
    }
    gpus.into_iter().map(|gpu| Ok(Device::open(driver, gpu)?)).collect()
}

fn site(device: &Device, node: u64, rank: u32) -> Result<Site> {
    let (driver, ordinal) = (device.driver(), device.ordinal());
    let free = driver.free_memory(device.context())? as u64;
    Ok(Site {
        node,
        uuid: driver.uuid(ordinal)?,
        free,
        host_free: available_host_memory().unwrap_or(u64::MAX),
        rank,
        ordinal,
    })
}

/// Pinning more than this would call the out-of-memory killer, not fail.
fn available_host_memory() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kib: u64 = text.split_once("MemAvailable:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(rankwire_os::memory::total_memory().min(kib << 10))
}

/// The root's count, once all arguments are seen to match.
fn common_count(arguments: &[Arguments]) -> Result<usize> {
    let must_match = |arguments: &Arguments| (arguments.element_size, arguments.placement, arguments.root);
    if let Some(rank) = arguments.iter().position(|other| must_match(other) != must_match(&arguments[0])) {
        let message =
            format!("ranks 0 and {rank} gave different element sizes, placements or roots: all must give the same");
        return Err(Error::new(ErrorClass::NotSame, message));
    }
    let Arguments { element_size, root, .. } = arguments[0];
    let Some(&Arguments { count, .. }) = arguments.get(root as usize) else {
        return Err(Error::new(
            ErrorClass::Root,
            format!("root {root} is not a rank: use 0 to {}", arguments.len() - 1),
        ));
    };
    if count.checked_mul(element_size).is_none_or(|bytes| bytes > isize::MAX as usize) {
        let message = format!("{count} elements of {element_size} bytes are more than an address space holds");
        return Err(Error::new(ErrorClass::Count, message));
    }
    Ok(count)
}
