//! Which host each rank runs on.

use super::hostfile::Host;
use super::options::{Options, Reach};
use crate::node::Unit;
use rankwire_pmi::{MAX_RANKS, mapping};
use std::collections::HashMap;
use std::net::{IpAddr, UdpSocket};

/// More ranks than this on one host is a mistake in the count.
const MAX_RANKS_ON_HOST: usize = 16384;

pub struct Node {
    pub host: String,
    pub is_local: bool,
    /// Its ranks, each with the index of its program.
    pub ranks: Vec<(u32, u32)>,
}

pub struct Placement {
    /// In the order of their first ranks.
    pub nodes: Vec<Node>,
    pub node_of_rank: Vec<u32>,
    pub universe_size: u32,
}

/// Every host that was named, once, in order.
#[derive(Default)]
struct Hosts {
    names: Vec<String>,
    indices: HashMap<String, usize>,
}

impl Hosts {
    /// Turns a list into hosts and their slots. A name that is repeated adds its slots.
    fn pool(&mut self, list: &[Host], canonical: impl Fn(&str) -> String) -> Vec<(usize, u32)> {
        let (mut pool, mut places) = (Vec::<(usize, u32)>::new(), HashMap::new());
        for host in list {
            let name = canonical(&host.name);
            let index = *self.indices.entry(name.to_lowercase()).or_insert(self.names.len());
            self.names.extend((index == self.names.len()).then_some(name));
            let place = *places.entry(index).or_insert(pool.len());
            pool.extend((place == pool.len()).then_some((index, 0)));
            pool[place].1 = pool[place].1.saturating_add(host.slots);
        }
        pool
    }
}

pub fn place(options: &Options) -> Result<Placement, String> {
    let (own, pretend) = (rankwire_os::process::host_name(), options.reach == Some(Reach::Fork));
    let canonical = |name: &str| if !pretend && is_this_host(name, &own) { own.clone() } else { name.into() };
    let here = [Host { name: own.clone(), slots: slots_here(options) }];
    let shared =
        [&options.hosts[..], &options.parts[0].hosts].into_iter().find(|list| !list.is_empty()).unwrap_or(&here);
    let (mut hosts, mut taken, mut chosen) = (Hosts::default(), Vec::new(), Vec::new());
    for (program, part) in options.parts.iter().enumerate() {
        let mut pool = hosts.pool(if part.hosts.is_empty() { shared } else { &part.hosts }, canonical);
        // As in Open MPI, `--host a` picks a's line out of a hostfile.
        for (host, slots) in hosts.pool(&options.hosts, canonical) {
            pool.iter_mut().filter(|picked| **picked == (host, 1)).take(1).for_each(|picked| picked.1 = slots);
        }
        pool.iter_mut().for_each(|(_, slots)| *slots = options.per_host.unwrap_or(*slots));
        taken.resize(hosts.names.len(), 0);
        let free = pool.iter().fold(0u32, |sum, &(host, slots)| sum.saturating_add(slots.saturating_sub(taken[host])));
        let count = part.count.unwrap_or(if options.parts.len() == 1 { free } else { 1 });
        if options.no_oversubscribe && count > free {
            return Err(format!("{count} ranks do not fit in {free} slots, and oversubscription is switched off"));
        }
        if chosen.len() + count as usize > (MAX_RANKS as usize).min(hosts.names.len() * MAX_RANKS_ON_HOST) {
            return Err(format!(
                "{count} ranks are too many: the limits are {MAX_RANKS_ON_HOST} a host and {MAX_RANKS} in all"
            ));
        }
        chosen.extend(
            deal(&pool, &mut taken, count as usize, options.by_host).into_iter().map(|host| (host, program as u32)),
        );
    }
    if let Some(rank) = options.input_rank.filter(|&rank| rank as usize >= chosen.len()) {
        return Err(format!("--stdin: there is no rank {rank} in a job of {}", chosen.len()));
    }
    let node_of_rank = mapping::number_in_order(chosen.iter().map(|(host, _)| host));
    let mut nodes: Vec<Node> = Vec::new();
    for (rank, (&(host, program), &node)) in chosen.iter().zip(&node_of_rank).enumerate() {
        if node as usize == nodes.len() {
            let host = hosts.names[host].clone();
            nodes.push(Node { is_local: pretend || host == own, host, ranks: Vec::new() });
        }
        nodes[node as usize].ranks.push((rank as u32, program));
    }
    let slots = shared.iter().fold(0u32, |sum, host| sum.saturating_add(host.slots)).min(MAX_RANKS);
    Ok(Placement {
        nodes,
        node_of_rank,
        universe_size: options.universe_size.unwrap_or(slots.max(chosen.len() as u32)),
    })
}

/// Fills the slots, and then goes round again as if each host had as many more.
fn deal(pool: &[(usize, u32)], taken: &mut [u32], count: usize, by_host: bool) -> Vec<usize> {
    let (mut chosen, mut lap) = (Vec::with_capacity(count), 1);
    while chosen.len() < count {
        let before = chosen.len();
        for &(host, slots) in pool {
            let room = slots.saturating_mul(lap).saturating_sub(taken[host]).min(if by_host { 1 } else { u32::MAX });
            let placed = (room as usize).min(count - chosen.len());
            chosen.extend(std::iter::repeat_n(host, placed));
            taken[host] += placed as u32;
        }
        lap += u32::from(chosen.len() == before);
    }
    chosen
}

/// Counting cores reads several files for each, so it is done only when the answer decides something.
fn slots_here(options: &Options) -> u32 {
    if options.parts.iter().all(|part| part.count.is_some()) && !options.no_oversubscribe {
        return rankwire_os::cpus::allowed().len().max(1) as u32;
    }
    let cores = match options.binding.within.len() {
        0 => if options.threads { Unit::Thread } else { Unit::Core }.count_here() as u32,
        listed => listed as u32,
    };
    let cores = rankwire_os::cgroup::cpu_quota().map_or(cores, |quota| cores.min(quota.ceil() as u32));
    (cores / options.binding.width.unwrap_or(1)).max(1)
}

/// Decided without a name server, which may be slow or absent.
fn is_this_host(name: &str, own: &str) -> bool {
    if let Ok(address) = name.parse::<IpAddr>() {
        return address.is_loopback() || UdpSocket::bind((address, 0)).is_ok();
    }
    let is_short_for =
        |short: &str, long: &str| long.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short));
    name == "localhost" || name.eq_ignore_ascii_case(own) || is_short_for(name, own) || is_short_for(own, name)
}

#[cfg(test)]
mod tests {
    use super::super::options::tests::options;
    use super::*;

    fn hosts(line: &str) -> Result<String, String> {
        let placement = place(&options(line).unwrap())?;
        Ok(placement.node_of_rank.iter().map(|&node| &*placement.nodes[node as usize].host).collect())
    }

    #[test]
    fn ranks_fill_slots_and_then_go_round_again() {
        for (line, expected) in [
            ("-H a:2,b:2 p", "aabb"),
            ("-H a,b,a p", "aab"),
            ("-H a:2,b -n 7 p", "aabaaba"),
            ("-H a:3,b:1 --map-by node p", "abaa"),
            ("-H a,b -ppn 3 -n 5 p", "aaabb"),
            ("-H a:9,b:9 --map-by ppr:1:node p", "ab"),
            ("-H a:2,b:2 -n 1 p : -n 3 q", "aabb"),
            ("-H a -n 2 p : -H b -n 1 q : r", "aaba"),
        ] {
            assert_eq!(hosts(line).unwrap(), expected, "{line}");
        }
    }

    #[test]
    fn every_name_for_this_host_is_one_node() {
        let placement = place(&options("-H localhost:2,127.0.0.1 p").unwrap()).unwrap();
        assert_eq!((placement.nodes.len(), placement.nodes[0].is_local, placement.node_of_rank.len()), (1, true, 3));
        assert!(is_this_host("n1.lab", "n1") && is_this_host("N1", "n1.lab") && !is_this_host("n1.other", "n1.lab"));
    }

    #[test]
    fn impossible_counts_are_refused() {
        assert!(hosts("-H a:2 -n 3 --nooversubscribe p").unwrap_err().starts_with("3 ranks do not fit in 2 slots"));
        assert!(hosts("-n 1000000 p").unwrap_err().starts_with("1000000 ranks are too many"));
    }
}
