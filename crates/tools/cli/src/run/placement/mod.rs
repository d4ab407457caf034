//! Which host each rank runs on, and in which of its slots.
//!
//! As in Open MPI, each program's ranks are first *mapped* to hosts and then *ranked*. The daemons *bind* them.

mod hosts;
mod ranking;

use super::hostfile::{Host, HostList};
use super::options::{Excess, Mapping, Options, Part, RemoteStart};
use super::rankfile::{Location, Rankfile};
use crate::binding::Slot;
use crate::control::NodePlan;
use crate::topology::Unit;
use hosts::{Hosts, Pool, Probe, total};
use rankwire_pmi::{MAX_RANKS, mapping};

/// More ranks than this on one host is a mistake in the count.
const MAX_RANKS_ON_HOST: u32 = 16384;

pub struct Placement {
    /// In the order of their first ranks.
    pub nodes: Vec<NodePlan>,
    pub node_of_rank: Vec<u32>,
    pub universe_size: u32,
    /// The hosts of the first program's list, each with its slots and with those that are left free.
    pub slots: Vec<(String, u32, u32)>,
}

struct Mapper<'a> {
    options: &'a Options,
    hosts: Hosts<'a>,
    /// Each rank's host, slot and program.
    ranks: Vec<(usize, Slot, u32)>,
    /// How many entries of the shared list `--map-by seq` has used.
    in_sequence: usize,
}

pub fn place(options: &Options, probe: Probe) -> Result<Placement, String> {
    let mut mapper = Mapper { options, hosts: Hosts::new(options, probe), ranks: Vec::new(), in_sequence: 0 };
    for (program, part) in options.parts.iter().enumerate() {
        let mut ranks = mapper.map(part)?;
        if let Some(ranking) = part.policy.ranking {
            ranking::sort(&mut ranks, ranking, &part.program.binding, &mut mapper.hosts)?;
        }
        mapper.ranks.extend(ranks.into_iter().map(|(host, slot)| (host, slot, program as u32)));
    }
    let size = mapper.ranks.len() as u32;
    if let Some(rank) = options.input_rank.filter(|&rank| rank >= size) {
        return Err(format!("--stdin: there is no rank {rank} in a job of {size}"));
    }
    let pool = mapper.pool(&options.parts[0], Some(&options.hosts).filter(|list| !list.is_empty()))?;
    let Mapper { hosts, ranks, .. } = mapper;
    let node_of_rank = mapping::number_in_order(ranks.iter().map(|(host, ..)| *host));
    let mut nodes: Vec<NodePlan> = Vec::new();
    for ((rank, (host, slot, program)), &node) in (0..).zip(ranks).zip(&node_of_rank) {
        if node as usize == nodes.len() {
            let host = &hosts.list[host];
            let is_forked = host.is_this_host || options.remote_start == Some(RemoteStart::Fork);
            nodes.push(NodePlan { node, host: host.name.clone(), is_forked, ..NodePlan::default() });
        }
        nodes[node as usize].ranks.push((rank, program));
        nodes[node as usize].slots.push(slot);
    }
    let slots = pool.iter().zip(hosts.free(&pool));
    Ok(Placement {
        nodes,
        node_of_rank,
        universe_size: options.universe_size.unwrap_or(total(&pool).clamp(size, MAX_RANKS)),
        slots: slots.map(|(&(host, slots), (_, free))| (hosts.list[host].name.clone(), slots, free)).collect(),
    })
}

impl Mapper<'_> {
    /// The list that a program's hosts come from, if any was given.
    fn list_of<'p>(options: &'p Options, part: &'p Part) -> Option<&'p HostList> {
        let lists = [&part.hosts, &part.hostfile, &options.hosts, &options.parts[0].hosts, &options.default_hosts];
        lists.into_iter().find(|list| !list.is_empty())
    }

    /// The hosts and slots of `list`, or else of the program's own list.
    fn pool(&mut self, part: &Part, list: Option<&HostList>) -> Result<Pool, String> {
        let (options, here) = (self.options, HostList::by_cores(vec![Host::new(&self.hosts.own_name, None)]));
        let given = list.or(Self::list_of(options, part));
        let list = given.unwrap_or(&here);
        // Counting cores reads several files for each, so it is done only when the answer decides something.
        let matters =
            given.is_some() || options.excess == Excess::Refuse || options.parts.iter().any(|it| it.count.is_none());
        let file = if part.hostfile.is_empty() { &options.hosts } else { &part.hostfile };
        let uncounted = |hosts: &mut Hosts, host: usize| match list.counts_cores {
            true if matters => cores(hosts, host, part),
            true => Ok(rankwire_os::cpus::allowed().len().max(1) as u32),
            // As in Open MPI, `--host a` picks a's lines out of a hostfile.
            false if std::ptr::eq(list, &part.hosts) => {
                let lines = file.entries.iter().filter(|line| hosts.index(&line.name) == host);
                Ok(lines.map(|line| line.slots.unwrap_or(1)).reduce(u32::saturating_add).unwrap_or(1))
            }
            false => Ok(1),
        };
        let mut pool = self.hosts.pool(list, uncounted)?;
        pool.extend(self.hosts.pool(&options.added_hosts, |_, _| Ok(1))?);
        Ok(pool)
    }

    /// The hosts and slots of one program's ranks.
    fn map(&mut self, part: &Part) -> Result<Vec<(usize, Slot)>, String> {
        let mut next_slot: Vec<_> = self.hosts.list.iter().map(|host| host.taken).collect();
        let hosts = match &part.policy.mapping {
            Mapping::Rankfile(None) => return Err("--map-by rankfile needs :file=FILE".into()),
            Mapping::Rankfile(Some(rankfile)) => return self.map_by_rankfile(part, rankfile),
            Mapping::Sequence(list) => self.map_in_sequence(part, list.as_ref())?,
            Mapping::RankMap(text) => self.map_by_indices(part, text)?,
            Mapping::Fill | Mapping::ByHost | Mapping::Span => self.map_to_slots(part)?,
        };
        next_slot.resize(self.hosts.list.len(), 0);
        let with_slot = |host: usize| {
            next_slot[host] += 1;
            (host, Slot::Nth(next_slot[host] - 1))
        };
        Ok(hosts.into_iter().map(with_slot).collect())
    }

    /// With no count, a program that is alone takes all that there is room for.
    fn count(&self, part: &Part, room: u32) -> Result<u32, String> {
        let takes_all = self.options.parts.len() == 1 || part.policy.is_limit;
        let count = part.count.unwrap_or(if takes_all { room.max(1) } else { 1 });
        let limit = MAX_RANKS.min((self.hosts.list.len() as u32).saturating_mul(MAX_RANKS_ON_HOST));
        if count > limit.saturating_sub(self.ranks.len() as u32) {
            return Err(format!(
                "{count} ranks are too many: the limits are {MAX_RANKS_ON_HOST} a host and {MAX_RANKS} in all"
            ));
        }
        Ok(count)
    }

    fn map_to_slots(&mut self, part: &Part) -> Result<Vec<usize>, String> {
        let (policy, binding, mut pool) = (&part.policy, &part.program.binding, self.pool(part, None)?);
        if pool.is_empty() {
            let why = if self.options.avoids_this_host { "--nolocal leaves no host" } else { "no host has a slot" };
            return Err(format!("{why}; name others with --host or --hostfile"));
        }
        if policy.per_host.is_some() || binding.run.is_some() {
            let mut seen = std::collections::HashSet::new();
            pool.retain(|&(host, _)| seen.insert(host));
        }
        let mut steps = Vec::new();
        for (host, slots) in &mut pool {
            let unit = binding.across.map_or(Unit::Machine, |(unit, _)| unit);
            let mut units = || Ok::<_, String>(binding.usable(&*self.hosts.topology(*host)?)?.units(unit).len() as u32);
            steps.push(match policy.mapping {
                Mapping::ByHost => 1,
                Mapping::Span => units()?,
                _ => u32::MAX,
            });
            *slots = binding
                .run
                .map_or(Ok(policy.per_host.unwrap_or(*slots)), |run| units().map(|it| it.saturating_mul(run)))?;
            // Such a limit is on each program's own ranks.
            *slots = slots.saturating_add(if policy.is_limit { self.hosts.list[*host].taken } else { 0 });
        }
        let free = total(&self.hosts.free(&pool));
        let count = self.count(part, free)?;
        match self.options.excess {
            _ if count <= free => {}
            _ if policy.is_limit => {
                return Err(format!("{count} ranks do not fit: --npernode or --map-by ppr leaves room for {free}"));
            }
            Excess::Refuse => {
                return Err(format!("{count} ranks do not fit in {free} slots, and oversubscription is switched off"));
            }
            Excess::Spread => {
                let (excess, hosts) = (count - free, pool.len() as u32);
                for (index, (_, slots)) in (0..).zip(&mut pool) {
                    *slots += excess / hosts + u32::from(index < excess % hosts);
                }
            }
            Excess::Wrap => {}
        }
        self.hosts.deal(&pool, &steps, count)
    }

    fn map_in_sequence(&mut self, part: &Part, file: Option<&HostList>) -> Result<Vec<usize>, String> {
        let list = file.or(Self::list_of(self.options, part)).ok_or("--map-by seq needs --hostfile or --host")?;
        let is_shared = self.ranks.is_empty() || part.hosts.is_empty() && part.hostfile.is_empty();
        let entries = list.entries.iter().skip(if is_shared { self.in_sequence } else { 0 });
        let mut hosts: Vec<_> = entries.map(|entry| self.hosts.index(&entry.name)).collect();
        hosts.retain(|&host| !(self.options.avoids_this_host && self.hosts.list[host].is_this_host));
        let count = self.count(part, hosts.len() as u32)? as usize;
        if count > hosts.len() {
            return Err(format!("--map-by seq needs a host for each of {count} ranks, and has {}", hosts.len()));
        }
        hosts.truncate(count);
        self.in_sequence += if is_shared { count } else { 0 };
        hosts.iter().for_each(|&host| self.hosts.list[host].taken += 1);
        Ok(hosts)
    }

    /// The host that a number stands for, which is its place in the program's list.
    fn nth_host(pool: &Pool, index: usize, flag: &str) -> Result<usize, String> {
        let missing =
            || format!("{flag} names host number {index}, but they count from 0 and there are {}", pool.len());
        pool.get(index).map(|&(host, _)| host).ok_or_else(missing)
    }

    fn map_by_indices(&mut self, part: &Part, text: &str) -> Result<Vec<usize>, String> {
        let (pool, first) = (self.pool(part, None)?, self.ranks.len());
        let end = first as u32 + self.count(part, total(&pool))?;
        let indices =
            mapping::expand(text, end).ok_or_else(|| format!("-rankmap: {text:?} is not like (vector,(0,2,1))"))?;
        let hosts = indices[first..].iter().map(|&index| Self::nth_host(&pool, index as usize, "-rankmap"));
        let hosts: Vec<_> = hosts.collect::<Result<_, _>>()?;
        hosts.iter().for_each(|&host| self.hosts.list[host].taken += 1);
        Ok(hosts)
    }

    fn map_by_rankfile(&mut self, part: &Part, Rankfile(places): &Rankfile) -> Result<Vec<(usize, Slot)>, String> {
        let (pool, first) = (self.pool(part, None)?, self.ranks.len() as u32);
        let count = part.count.unwrap_or(if self.options.parts.len() == 1 { places.len() as u32 } else { 1 });
        let place = |rank| {
            let (location, cores) =
                places.get(&rank).ok_or_else(|| format!("the rankfile has no line for rank {rank}"))?;
            let host = match location {
                Location::Name(name) => self.hosts.index(name),
                Location::Index(index) => Self::nth_host(&pool, *index, "the rankfile")?,
            };
            self.hosts.list[host].taken += 1;
            Ok((host, Slot::Named(cores.clone())))
        };
        (first..first + count).map(place).collect()
    }
}

/// The slots of a host that has one for each core, or for each rank's worth of cores.
fn cores(hosts: &mut Hosts, host: usize, part: &Part) -> Result<u32, String> {
    let binding = &part.program.binding;
    let unit = if binding.across.is_some_and(|(unit, _)| unit == Unit::Thread) { Unit::Thread } else { binding.core() };
    let cores = binding.usable(&*hosts.topology(host)?)?.units(unit).len() as u32;
    let quota = rankwire_os::cgroup::cpu_quota().filter(|_| hosts.list[host].is_this_host);
    Ok((quota.map_or(cores, |quota| cores.min(quota.ceil() as u32)) / binding.width.unwrap_or(1)).max(1))
}

#[cfg(test)]
mod tests {
    use super::super::command_line::tests::options;
    use super::*;
    use crate::binding;
    use crate::topology::Topology;

    /// Each rank's host and CPUs, on hosts like `Topology::example`.
    fn placed(line: &str) -> Result<String, String> {
        let options = options(&format!("{line} p")).unwrap();
        let placement = place(&options, &|_| Ok(Topology::example()))?;
        let mut ranks = vec![String::new(); placement.node_of_rank.len()];
        for node in &placement.nodes {
            let bindings = node.ranks.iter().map(|&(_, program)| &options.parts[program as usize].program.binding);
            let cpus = binding::resolve(&Topology::example(), &bindings.zip(&node.slots).collect::<Vec<_>>())?;
            for (&(rank, _), cpus) in node.ranks.iter().zip(cpus) {
                ranks[rank as usize] = format!("{}{}", node.host, binding::describe(&cpus));
            }
        }
        Ok(ranks.join(" "))
    }

    #[test]
    fn ranks_go_to_hosts_as_each_launcher_s_flags_say() {
        for (line, expected) in [
            ("-H a:2,b:2", "aabb"),
            ("-H a,b,a", "aab"),
            ("-hosts a,b,a -n 4", "abaa"),
            ("-H a,b,a --map-by seq", "aba"),
            ("-H a,b,c --map-by seq -n 1 q : -n 2", "abc"),
            ("-H a:2,b -n 7", "aabaaba"),
            ("-H a:3,b:1 -n 9 --oversubscribe", "aaaaaabbb"),
            ("-H a:0,b:2 -n 3", "bbb"),
            ("-H a:3,b:1 --map-by node", "abaa"),
            ("-H a:3,b:1 --map-by node --rank-by slot", "aaab"),
            ("-H a:3,b:2 --rank-by node", "ababa"),
            ("-H a,b -ppn 3 -n 7", "aaabbba"),
            ("-H a:9,b:9 --map-by ppr:1:node", "ab"),
            ("-H a,b -N 1 q : -N 2", "abaabb"),
            ("-H a:2,b:2 -n 1 q : -n 3", "aabb"),
            ("-H a -n 2 q : -H b -n 1 q :", "aaba"),
            ("-H localhost,b --nolocal -n 2", "bb"),
            ("-H a:1,b:2 -order-nodes descending --add-host c", "bbac"),
            ("-hosts a,b -rankmap (vector,(1,1,1),(0,1,2)) -n 3", "baa"),
            ("-hosts-group n[1-2]", "n1n2"),
        ] {
            assert_eq!(placed(line).unwrap().replace(' ', ""), expected, "{line}");
        }
    }

    #[test]
    fn ranks_get_the_cpus_that_each_launcher_s_flags_say() {
        for (line, expected) in [
            ("-H a:5 --bind-to core", "a0,4 a1,5 a2,6 a3,7 a0,4"),
            ("-H a:2 --map-by core:PE=2", "a0-1,4-5 a2-3,6-7"),
            ("-H a:3 --map-by socket --bind-to hwthread", "a0 a2 a4"),
            ("-H a:3 --map-by socket --bind-to core --rank-by fill", "a0,4 a1,5 a2,6"),
            ("-H a,b --map-by ppr:1:l3cache", "a0-1,4-5 a2-3,6-7 b0-1,4-5 b2-3,6-7"),
            ("-H a:3 --map-by core --bind-to socket", "a0-1,4-5 a0-1,4-5 a2-3,6-7"),
            ("-H a:2 --map-by core --bind-to none", "a a"),
            ("-H a:2 --cpu-list 3,1 --bind-to cpu-list:ordered", "a3,7 a1,5"),
            ("-H a:2 --cpu-set 2,3 --use-hwthread-cpus", "a1,5 a1,5"),
            ("-H a:3 -binding rr", "a0 a1 a2"),
            ("-H a:2 -bind-to user:1+2,7", "a1-2 a7"),
            ("-H a:2 -genv I_MPI_PIN_DOMAIN omp", "a0-1,4-5 a2-3,6-7"),
            ("-H a:4 --map-by slot:PE=3 -n 1 q : --map-by core -n 1", "a0-2,4-6 a3,7"),
            ("-H a:4 --map-by slot:PE=3 -n 1 q : --map-by slot:PE=1 -n 1", "a0-2,4-6 a3,7"),
        ] {
            assert_eq!(placed(line).unwrap(), expected, "{line}");
        }
    }

    #[test]
    fn every_name_for_this_host_is_one_node() {
        let placement = place(&options("-H localhost:2,127.0.0.1 p").unwrap(), &|_| unreachable!()).unwrap();
        assert_eq!((placement.nodes.len(), placement.nodes[0].is_forked, placement.node_of_rank.len()), (1, true, 3));
    }

    #[test]
    fn impossible_requests_are_refused() {
        for (line, message) in [
            ("-H a:2 -n 3 --nooversubscribe", "3 ranks do not fit in 2 slots"),
            ("-H a,b -N 2 -n 5", "5 ranks do not fit: --npernode"),
            ("-H a,b --map-by seq -n 3", "--map-by seq needs a host for each of 3 ranks"),
            ("--nolocal -n 1", "--nolocal leaves no host"),
            ("-H a:0 -n 1", "no host has a slot"),
            ("-H a --cpu-set 4", "there is no core 4; choose from 0 to 3"),
            ("-n 1000000", "1000000 ranks are too many"),
        ] {
            assert!(placed(line).unwrap_err().starts_with(message), "{line}: {:?}", placed(line));
        }
    }
}
