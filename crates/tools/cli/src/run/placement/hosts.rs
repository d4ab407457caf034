//! The hosts of a job, and the slots that a list gives a program on them.

use crate::run::hostfile::HostList;
use crate::run::options::{Options, RemoteStart};
use crate::topology::Topology;
use std::collections::HashMap;
use std::net::{IpAddr, UdpSocket};
use std::rc::Rc;

/// Asks another host for its topology.
pub type Probe<'a> = &'a dyn Fn(&str) -> Result<Topology, String>;

pub struct KnownHost {
    pub name: String,
    pub is_this_host: bool,
    /// The ranks that it has so far, and the most that it may have.
    pub taken: u32,
    pub most: u32,
    topology: Option<Rc<Topology>>,
}

/// Every host that was named, once, in order.
pub struct Hosts<'a> {
    pub list: Vec<KnownHost>,
    pub own_name: String,
    indices: HashMap<String, usize>,
    options: &'a Options,
    probe: Probe<'a>,
}

/// Indices of hosts, each with slots.
pub type Pool = Vec<(usize, u32)>;

impl<'a> Hosts<'a> {
    pub fn new(options: &'a Options, probe: Probe<'a>) -> Self {
        let own_name = rankwire_os::process::host_name();
        Self { list: Vec::new(), own_name, indices: HashMap::new(), options, probe }
    }

    pub fn index(&mut self, name: &str) -> usize {
        let is_named_own = self.options.own_name.as_deref() == Some(name);
        let is_this_host = match self.options.remote_start {
            // Every address here is local, and each stands for a host of its own.
            Some(RemoteStart::Fork) => is_named_own || name == "localhost" || name == self.own_name,
            // As in Open MPI, the other loopback addresses go to the user's own agent, which tests of scripts rely on.
            _ if self.options.remote_shell.is_some() && name.starts_with("127.") => is_named_own || name == "127.0.0.1",
            _ => is_named_own || is_this_host(name, &self.own_name),
        };
        let key = if is_this_host { String::new() } else { name.to_lowercase() };
        *self.indices.entry(key).or_insert_with(|| {
            // srun knows this host only by Slurm's name for it.
            let keeps_name =
                !is_this_host || self.options.remote_start == Some(RemoteStart::Slurm) && name != "localhost";
            let name = if keeps_name { name } else { self.options.own_name.as_ref().unwrap_or(&self.own_name) };
            self.list.push(KnownHost { name: name.into(), is_this_host, taken: 0, most: u32::MAX, topology: None });
            self.list.len() - 1
        })
    }

    /// Hosts are taken to be built like the first that is asked, unless the user says that they differ.
    pub fn topology(&mut self, index: usize) -> Result<Rc<Topology>, String> {
        let alike = self.list.iter().filter(|_| !self.options.hosts_differ).find_map(|host| host.topology.clone());
        let host = &mut self.list[index];
        if let Some(known) = host.topology.clone().or(alike) {
            return Ok(known);
        }
        let is_here =
            host.is_this_host || self.options.is_dry_run || self.options.remote_start == Some(RemoteStart::Fork);
        let topology = if is_here { Topology::of_this_host() } else { (self.probe)(&host.name)? };
        Ok(host.topology.insert(topology.into()).clone())
    }

    /// `uncounted` gives the slots of a host that is named once and has no count.
    pub fn pool(
        &mut self,
        list: &HostList,
        uncounted: impl Fn(&mut Self, usize) -> Result<u32, String>,
    ) -> Result<Pool, String> {
        let indices: Vec<_> = list.entries.iter().map(|entry| self.index(&entry.name)).collect();
        let mut mentions = vec![0; self.list.len()];
        indices.iter().for_each(|&host| mentions[host] += 1);
        let (mut pool, mut places) = (Pool::new(), HashMap::new());
        for (entry, host) in list.entries.iter().zip(indices) {
            let slots = match entry.slots {
                None if mentions[host] == 1 => uncounted(self, host)?,
                slots => slots.unwrap_or(1),
            };
            self.list[host].most = entry.most.unwrap_or(self.list[host].most);
            let place = if list.keeps_order { pool.len() } else { *places.entry(host).or_insert(pool.len()) };
            pool.extend((place == pool.len()).then_some((host, 0)));
            pool[place].1 = pool[place].1.saturating_add(slots);
        }
        pool.retain(|&(host, slots)| slots > 0 && !(self.options.avoids_this_host && self.list[host].is_this_host));
        if let Some(most_first) = self.options.most_slots_first {
            pool.sort_by_key(|&(_, slots)| if most_first { u32::MAX - slots } else { slots });
        }
        Ok(pool)
    }

    /// The slots of `pool` that no earlier program has.
    pub fn free(&self, pool: &Pool) -> Pool {
        let mut taken: Vec<_> = self.list.iter().map(|host| host.taken).collect();
        let free = |&(host, slots): &(usize, u32)| {
            let used = taken[host].min(slots);
            taken[host] -= used;
            (host, slots - used)
        };
        pool.iter().map(free).collect()
    }

    /// The hosts of `count` more ranks. Each entry of `pool` takes up to its `step` in turn, while it has slots. Then
    /// it all begins again, as if there were as many more.
    pub fn deal(&mut self, pool: &Pool, steps: &[u32], count: u32) -> Result<Vec<usize>, String> {
        let (mut chosen, mut left, mut is_fresh) = (Vec::new(), self.free(pool), false);
        while chosen.len() < count as usize {
            let before = chosen.len();
            for ((index, slots), &step) in left.iter_mut().zip(steps) {
                let host = &mut self.list[*index];
                let placed =
                    step.min(*slots).min(host.most.saturating_sub(host.taken)).min(count - chosen.len() as u32);
                (*slots, host.taken) = (*slots - placed, host.taken + placed);
                chosen.extend(std::iter::repeat_n(*index, placed as usize));
            }
            if chosen.len() == before && is_fresh {
                return Err(format!("{count} ranks do not fit within the hosts' max_slots"));
            }
            is_fresh = chosen.len() == before;
            if is_fresh {
                left.clone_from(pool);
            }
        }
        Ok(chosen)
    }
}

pub fn total(pool: &Pool) -> u32 {
    pool.iter().fold(0, |sum, (_, slots)| sum.saturating_add(*slots))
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
    use super::*;

    #[test]
    fn short_and_long_names_of_this_host_are_recognised() {
        assert!(is_this_host("n1.lab", "n1") && is_this_host("N1", "n1.lab") && !is_this_host("n1.other", "n1.lab"));
    }
}
