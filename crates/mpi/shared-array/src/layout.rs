//! Where the copies of an array go. Pure: every process works out the same layout, or the same refusal.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// A GPU as one process sees it. Several sites may be one GPU.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Site {
    pub node: u64,
    pub uuid: [u8; 16],
    pub free: u64,
    pub host_free: u64,
    pub rank: u32,
    pub ordinal: u32,
}

/// What one site reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// The site that allocates it. A holder's own part names itself.
    pub holder: usize,
    pub elements: Range<usize>,
}

/// A part for each site, or the reason why there is none.
pub type Layout = Result<Vec<Part>, NoLayout>;

#[derive(Debug, PartialEq, Eq)]
pub struct NoLayout(pub String);

pub struct Planner<'a> {
    pub sites: &'a [Site],
    pub count: usize,
    pub element_size: usize,
    /// Whether to leave the program some of each GPU's free memory.
    pub spare_some: bool,
}

impl Planner<'_> {
    pub fn bytes(&self) -> usize {
        self.count * self.element_size
    }

    pub fn replicated(&self) -> Layout {
        self.within_gpus(self.first_with(|site| (site.node, site.uuid)).into_iter().map(|at| self.whole(at)).collect())
    }

    /// Consecutive parts, in the order of the sites, whose lengths differ by one at most.
    pub fn sharded(&self) -> Layout {
        let holders = self.first_with(|site| (site.node, site.uuid));
        let gpus = self.gpus();
        let edge = |shard: usize| (self.count as u128 * shard as u128 / gpus.len() as u128) as usize;
        let part = |holder| {
            let shard = gpus.partition_point(|&gpu| gpu < holder);
            Part { holder, elements: edge(shard)..edge(shard + 1) }
        };
        self.within_gpus(holders.into_iter().map(part).collect())
    }

    /// One copy on each node: on the emptiest GPU that has room and that every other there `reaches`.
    pub fn peer(&self, reaches: impl Fn(usize, usize) -> bool) -> Layout {
        let mut homes = HashMap::new();
        for (node, candidates) in self.homes_with_room()? {
            let readers = || (0..self.sites.len()).filter(|&reader| self.sites[reader].node == node);
            let blocked =
                |home: usize| readers().find(|&at| self.sites[at].uuid != self.sites[home].uuid && !reaches(at, home));
            let Some(&home) = candidates.iter().find(|&&home| blocked(home).is_none()) else {
                let reader = blocked(candidates[0]).expect("no candidate is free of blocked readers");
                let (reader, home) = (self.name(reader), self.name(candidates[0]));
                return Err(NoLayout(format!("{reader} has no working peer access to {home}")));
            };
            homes.insert(node, home);
        }
        Ok(self.sites.iter().map(|site| self.whole(homes[&site.node])).collect())
    }

    /// For each node in order, the GPUs that could hold the whole array, the emptiest first.
    pub fn homes_with_room(&self) -> Result<Vec<(u64, Vec<usize>)>, NoLayout> {
        let mut gpus = self.gpus();
        gpus.sort_by_key(|&at| (self.sites[at].node, std::cmp::Reverse(self.sites[at].free)));
        let candidates = |node: &[usize]| {
            self.room(&self.whole(node[0]))?;
            Ok((
                self.sites[node[0]].node,
                node.iter().copied().filter(|&at| self.room(&self.whole(at)).is_ok()).collect(),
            ))
        };
        gpus.chunk_by(|&a, &b| self.sites[a].node == self.sites[b].node).map(candidates).collect()
    }

    /// One copy on each node, in host memory.
    pub fn host_mapped(&self) -> Layout {
        match self.sites.iter().find(|site| site.host_free < self.bytes() as u64) {
            Some(site) => Err(NoLayout(format!("the host has {} available", size(site.host_free)))),
            None => Ok(self.first_with(|site| site.node).into_iter().map(|at| self.whole(at)).collect()),
        }
    }

    /// The first site of each GPU.
    pub fn gpus(&self) -> Vec<usize> {
        let firsts = self.first_with(|site| (site.node, site.uuid)).into_iter().enumerate();
        firsts.filter(|(at, first)| at == first).map(|(at, _)| at).collect()
    }

    pub fn name(&self, at: usize) -> String {
        let Site { rank, ordinal, .. } = self.sites[at];
        let alone = self.sites.iter().all(|site| site.rank == rank);
        if alone { format!("GPU {ordinal}") } else { format!("rank {rank}'s GPU {ordinal}") }
    }

    /// For each site, the first that has the same key.
    fn first_with<K: Hash + Eq>(&self, key: impl Fn(&Site) -> K) -> Vec<usize> {
        let mut firsts = HashMap::new();
        self.sites.iter().enumerate().map(|(at, site)| *firsts.entry(key(site)).or_insert(at)).collect()
    }

    fn whole(&self, holder: usize) -> Part {
        Part { holder, elements: 0..self.count }
    }

    fn within_gpus(&self, parts: Vec<Part>) -> Layout {
        parts.iter().try_for_each(|part| self.room(part)).map(|()| parts)
    }

    fn room(&self, part: &Part) -> Result<(), NoLayout> {
        let (free, needed) = (self.sites[part.holder].free, (part.elements.len() * self.element_size) as u64);
        let spare = if self.spare_some { free / 16 } else { 0 };
        if needed <= free - spare {
            return Ok(());
        }
        let tight = if needed <= free { ", which would leave the program too little" } else { "" };
        Err(NoLayout(format!("{} has {} free{tight}", self.name(part.holder), size(free))))
    }
}

/// A number of bytes in the nearest binary unit.
pub fn size(bytes: u64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let step = bytes.checked_ilog(1024).unwrap_or(0);
    let scaled = format!("{:.1}", bytes as f64 / 1024_f64.powi(step as i32));
    format!("{} {}", scaled.trim_end_matches(".0"), UNITS[step as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One rank for each node, GPU and free memory.
    fn sites(list: &[(u64, u8, u64)]) -> Vec<Site> {
        let site = |(&(node, gpu, free), rank)| Site {
            node,
            uuid: [gpu; 16],
            free,
            host_free: 5000,
            rank,
            ordinal: gpu.into(),
        };
        list.iter().zip(0..).map(site).collect()
    }

    fn planner(sites: &[Site], count: usize) -> Planner<'_> {
        Planner { sites, count, element_size: 10, spare_some: false }
    }

    fn holders(layout: Layout) -> Vec<usize> {
        layout.unwrap().iter().map(|part| part.holder).collect()
    }

    #[test]
    fn ranks_on_one_gpu_share_and_nodes_do_not() {
        let sites = sites(&[(0, 0, 1000), (0, 1, 1000), (0, 0, 1000), (1, 0, 1000), (1, 1, 2000)]);
        assert_eq!(holders(planner(&sites, 100).replicated()), [0, 1, 0, 3, 4]);
        assert_eq!(holders(planner(&sites, 100).peer(|_, _| true)), [0, 0, 0, 4, 4]);
        assert_eq!(holders(planner(&sites, 100).host_mapped()), [0, 0, 0, 3, 3]);
    }

    #[test]
    fn shards_cover_the_array_once() {
        let sites = sites(&[(0, 0, 1000), (0, 1, 1000), (0, 0, 1000), (0, 2, 1000)]);
        let ranges =
            |count| planner(&sites, count).sharded().unwrap().into_iter().map(|part| part.elements).collect::<Vec<_>>();
        assert_eq!(ranges(299), [0..99, 99..199, 0..99, 199..299]);
        assert_eq!(ranges(1), [0..0, 0..0, 0..0, 0..1]);
        assert_eq!(planner(&sites, 301).sharded(), Err(NoLayout("rank 3's GPU 2 has 1000 B free".into())));
    }

    #[test]
    fn the_peer_copy_goes_where_all_can_read_it() {
        let sites = sites(&[(0, 0, 3000), (0, 1, 2000), (0, 2, 10)]);
        assert_eq!(holders(planner(&sites, 100).peer(|reader, home| (reader, home) != (2, 0))), [1; 3]);
        let refusal = planner(&sites, 100).peer(|reader, _| reader != 2).unwrap_err();
        assert_eq!(refusal.0, "rank 2's GPU 2 has no working peer access to rank 0's GPU 0");
    }

    #[test]
    fn a_spare_is_kept_only_when_asked_for() {
        let sites = sites(&[(0, 0, 1000)]);
        assert!(planner(&sites, 100).replicated().is_ok());
        assert!(Planner { spare_some: true, ..planner(&sites, 100) }.replicated().is_err());
        assert_eq!(planner(&sites, 501).host_mapped(), Err(NoLayout("the host has 4.9 KiB available".into())));
    }
}
