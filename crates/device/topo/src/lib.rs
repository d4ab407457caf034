//! Which GPUs a machine has and how they are linked, read from the running machine or from a captured tree.
//!
//! Nothing here makes a GPU context or moves data. A file or call that is missing gives an unknown value.

mod amd;
mod card;
mod driver;
mod model;
mod nvidia;
#[allow(unsafe_code)]
mod nvml;
mod pci;
mod sysfs;

use std::path::{Path, PathBuf};

pub use model::{BusId, Gpu, Link, LinkKind, Topology, Vendor};
use sysfs::Folder;

/// The most GPUs, partitions and CPU sockets in one machine; the links grow as its square.
pub const MAX_NODES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} has no sys or proc folder: name the folder that holds the captured sys/")]
    NotATree(PathBuf),
    #[error("the tree lists {0} GPUs and CPU sockets, and the limit is {MAX_NODES}")]
    TooManyNodes(usize),
    #[error("{0:?} is not a PCI bus id such as 0000:07:00.0")]
    BadBusId(String),
}

impl Topology {
    pub fn of_this_machine() -> Result<Self, Error> {
        let root = Folder::new(Path::new("/"));
        let (kfd, mut cards) = (amd::Kfd::read(&root)?, nvml::cards());
        if cards.is_empty() {
            cards = nvidia::cards_in(&root);
        }
        driver::complete(&mut cards, Vendor::Nvidia);
        if kfd.is_empty() {
            driver::complete(&mut cards, Vendor::Amd);
        }
        Self::assemble(&root, &kfd, &cards)
    }

    /// Reads a copy of another machine's `/sys` and `/proc`, and asks no driver.
    pub fn of_captured_tree(path: &Path) -> Result<Self, Error> {
        let root = Folder::new(path);
        if !root.join("sys").exists() && !root.join("proc").exists() {
            return Err(Error::NotATree(path.into()));
        }
        Self::assemble(&root, &amd::Kfd::read(&root)?, &nvidia::cards_in(&root))
    }

    fn assemble(root: &Folder, kfd: &amd::Kfd, cards: &[card::Card]) -> Result<Self, Error> {
        let mut gpus = kfd.gpus(root);
        let amd = gpus.len();
        check_count(amd + cards.len())?;
        for card in cards {
            let mut gpu = card.gpu.clone();
            if let Some(bus_id) = gpu.bus_id {
                pci::describe(&pci::card(root, bus_id), &mut gpu);
            }
            gpus.push(gpu);
        }
        gpus.iter_mut().enumerate().for_each(|(index, gpu)| gpu.index = index);

        let link = |from: &Gpu, to: &Gpu| match from.index.checked_sub(amd) {
            _ if from.vendor != to.vendor => Link { peer_access: Some(false), ..pci::link(root, from, to) },
            Some(card) => card::link(&cards[card], &cards[to.index - amd], pci::link(root, from, to)),
            None => kfd.link(from.index, to.index),
        };
        let pairs = gpus.iter().flat_map(|from| gpus.iter().map(move |to| (from, to)));
        let links = pairs.filter(|(from, to)| from.index != to.index).map(|(from, to)| link(from, to)).collect();
        Ok(Self { gpus, links })
    }
}

fn check_count(nodes: usize) -> Result<(), Error> {
    if nodes > MAX_NODES { Err(Error::TooManyNodes(nodes)) } else { Ok(()) }
}
