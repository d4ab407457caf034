//! Telling which processes of different jobs are on one node. Each job numbers its nodes by itself.

use crate::process::job;
use rankwire_engine::{Engine, Peer};
use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;

/// The same for processes that can share memory and Unix sockets, and different for any two nodes of one job.
pub fn own_node_id() -> u64 {
    let mut hasher = DefaultHasher::new();
    std::fs::read("/proc/sys/kernel/random/boot_id").ok().hash(&mut hasher);
    std::fs::metadata("/proc/self/ns/net").map(|namespace| namespace.ino()).ok().hash(&mut hasher);
    let name = job().map(|job| job.own_node_name().to_lowercase()).unwrap_or_default();
    // A host may be named with its domain or without.
    let is_address = name.parse::<std::net::IpAddr>().is_ok();
    name.split(|c| c == '.' && !is_address).next().hash(&mut hasher);
    hasher.finish()
}

/// This process's numbers for the nodes that it has heard of.
#[derive(Default)]
struct Nodes {
    numbers: RefCell<HashMap<u64, u32>>,
    of_outsiders: RefCell<HashMap<Peer, u64>>,
}

/// Tells the engine where these processes are, given the ids of their nodes.
pub fn place(engine: &mut Engine, processes: impl Iterator<Item = (Peer, u64)>) {
    let (nodes, world) = (engine.extension::<Nodes>(), engine.transport.world());
    let (mut numbers, mut of_outsiders) = (nodes.numbers.borrow_mut(), nodes.of_outsiders.borrow_mut());
    for (peer, id) in processes {
        match world.contains(peer) {
            true => _ = numbers.insert(id, engine.transport.node_of(peer)),
            false => _ = of_outsiders.insert(peer, id),
        }
    }
    // A node that had a number of its own may only now turn out to be one of this job's.
    for (&peer, &id) in of_outsiders.iter() {
        let next = world.size() + numbers.len() as u32;
        engine.transport.set_node_of(peer, *numbers.entry(id).or_insert(next));
    }
}
