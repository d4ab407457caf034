//! Which CPUs each of a node's ranks may use.
//!
//! By default that is all of them: the kernel then never starves a rank's threads or stacks two jobs on a core.

use crate::topology::{Topology, Unit};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// CPUs that the user names by number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Selection {
    /// By the kernel's numbers.
    Physical(Vec<usize>),
    /// By the logical numbers of cores, or of threads where those count as cores. `None` is all of them.
    Logical { package: Option<usize>, cores: Option<Vec<usize>> },
}

/// How a rank's CPUs are found on its node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Slot {
    /// It was the n-th to be mapped there, and gets what its program's `Binding` deals to that one.
    Nth(u32),
    /// From a rankfile.
    Named(Vec<Selection>),
}

/// NUMA nodes for a rank's memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryPolicy {
    pub interleaves: bool,
    pub nodes: Vec<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    /// `--bind-to`. With none, `width` or `across` implies a unit.
    pub to: Option<Unit>,
    /// How many of that unit each rank gets.
    pub width: Option<u32>,
    /// Ranks are dealt in turn to groups of so many of these units, `run` ranks at a time.
    pub across: Option<(Unit, u32)>,
    pub run: Option<u32>,
    /// The only CPUs to use.
    pub within: Option<Selection>,
    /// Whether each rank gets one of those, in the order given.
    pub is_ordered: bool,
    /// The CPUs of each rank in turn.
    pub explicit: Vec<Selection>,
    /// Whether each rank gets an even share of the cores.
    pub is_shared_out: bool,
    pub threads_are_cores: bool,
    pub memory: Option<MemoryPolicy>,
}

impl Binding {
    pub fn core(&self) -> Unit {
        if self.threads_are_cores { Unit::Thread } else { Unit::Core }
    }

    /// The unit that ranks are confined to.
    fn unit(&self) -> Unit {
        let implied = self.width.map(|_| self.core()).or(self.across.map(|(unit, _)| unit));
        self.to.or(implied).unwrap_or(Unit::Machine)
    }

    /// Whether the user has left the choice of CPUs to the kernel, and not by saying so.
    pub fn is_default(&self) -> bool {
        self.to.is_none() && !self.confines()
    }

    pub fn confines(&self) -> bool {
        self.unit() != Unit::Machine || self.is_shared_out || self.within.is_some() || !self.explicit.is_empty()
    }

    /// The part of a host that ranks are dealt to.
    pub fn usable(&self, topology: &Topology) -> Result<Topology, String> {
        let Some(within) = &self.within else { return Ok(topology.allowed()) };
        Ok(topology.within(&self.select(within, topology)?))
    }

    fn select(&self, selection: &Selection, topology: &Topology) -> Result<Vec<usize>, String> {
        let pick = |units: Vec<Vec<usize>>, name: &str, indices: &[usize]| {
            let missing = |index| format!("there is no {name} {index}; choose from 0 to {}", units.len().max(1) - 1);
            let picked = indices.iter().map(|&index| units.get(index).cloned().ok_or_else(|| missing(index)));
            picked.collect::<Result<Vec<_>, _>>().map(|units| units.concat())
        };
        match selection {
            Selection::Physical(cpus) => match cpus.iter().find(|cpu| !topology.cpus().contains(cpu)) {
                Some(cpu) => Err(format!("CPU {cpu} is not available; choose from {}", describe(&topology.cpus()))),
                None => Ok(cpus.clone()),
            },
            Selection::Logical { package, cores } => {
                let part = match package {
                    Some(package) => topology.within(&pick(topology.units(Unit::Package), "socket", &[*package])?),
                    None => topology.clone(),
                };
                let name = if self.threads_are_cores { "hardware thread" } else { "core" };
                cores.as_ref().map_or(Ok(part.cpus()), |cores| pick(part.units(self.core()), name, cores))
            }
        }
    }

    /// The CPUs of the `nth` rank, given how many ranks each CPU has already.
    fn deal(&self, topology: &Topology, nth: usize, load: &HashMap<usize, u32>) -> Result<Vec<usize>, String> {
        if !self.explicit.is_empty() {
            return self.select(&self.explicit[nth % self.explicit.len()], topology);
        }
        if let Some(Selection::Logical { cores: Some(cores), .. }) = self.within.as_ref().filter(|_| self.is_ordered) {
            let cores = Some(vec![cores[nth % cores.len()]]);
            return self.select(&Selection::Logical { package: None, cores }, topology);
        }
        let (usable, width) = (self.usable(topology)?, self.width.unwrap_or(1) as usize);
        let (mut choices, (across, group)) = (usable.units(self.unit()), self.across.unwrap_or((Unit::Machine, 1)));
        let domains: Vec<_> = usable.units(across).chunks(group as usize).map(<[_]>::concat).collect();
        let domain = &domains[nth / self.run.unwrap_or(1) as usize % domains.len()];
        let is_near = |unit: &Vec<usize>| unit.iter().any(|cpu| domain.contains(cpu));
        let is_free = |unit: &&Vec<usize>| unit.iter().all(|cpu| !load.contains_key(cpu));
        // A rank leaves its domain if it is wider than that, or if an earlier rank has it while others are free.
        let is_crowded_out = across == self.unit()
            && self.run.is_none()
            && !choices.iter().filter(is_free).any(is_near)
            && choices.iter().any(|unit| is_free(&unit));
        if !is_crowded_out && choices.iter().filter(|unit| is_near(unit)).count() >= width {
            choices.retain(is_near);
        }
        choices.sort_by_key(|unit| unit.iter().map(|cpu| load.get(cpu)).max());
        Ok(choices.into_iter().take(width).flatten().collect())
    }
}

/// The CPUs of each of a node's ranks. An empty list leaves a rank unbound.
pub fn resolve(topology: &Topology, ranks: &[(&Binding, &Slot)]) -> Result<Vec<Vec<usize>>, String> {
    let (mut cpus, mut load) = (vec![Vec::new(); ranks.len()], HashMap::new());
    let mut order = Vec::from_iter(0..ranks.len());
    order.sort_by_key(|&index| if let Slot::Nth(nth) = ranks[index].1 { Some(*nth) } else { None });
    for index in order {
        cpus[index] = match ranks[index] {
            (binding, Slot::Named(parts)) => {
                parts.iter().map(|part| binding.select(part, topology)).collect::<Result<Vec<_>, _>>()?.concat()
            }
            (binding, Slot::Nth(nth)) if binding.is_shared_out => share(topology, *nth as usize, ranks.len()),
            (binding, Slot::Nth(nth)) if binding.confines() => binding.deal(topology, *nth as usize, &load)?,
            _ => Vec::new(),
        };
        cpus[index].iter().for_each(|&cpu| *load.entry(cpu).or_default() += 1);
    }
    Ok(cpus)
}

/// An even share of a host for the `index`th of `ranks` ranks: whole cores if there are enough.
fn share(topology: &Topology, index: usize, ranks: usize) -> Vec<usize> {
    let usable = topology.allowed();
    let units = Some(usable.units(Unit::Core)).filter(|cores| cores.len() >= ranks);
    let units = units.unwrap_or_else(|| usable.units(Unit::Thread));
    let [start, end] = [index, index + 1].map(|index| index * units.len() / ranks);
    units.get(start..end.max(start + 1)).unwrap_or_default().concat()
}

/// As in `0-3,8`.
pub fn describe(cpus: &[usize]) -> String {
    let mut sorted = cpus.to_vec();
    sorted.sort_unstable();
    sorted.dedup();
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    sorted.chunk_by(|one, next| one + 1 == *next).map(range).collect::<Vec<_>>().join(",")
}

/// The line that `--report-bindings` prints.
pub fn report(rank: u32, host: &str, cpus: &[usize]) -> String {
    let place = if cpus.is_empty() { "is not bound".into() } else { format!("is bound to CPUs {}", describe(cpus)) };
    format!("rank {rank} on {host} {place}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_whole_cores_until_there_are_too_few() {
        let shares = |ranks| {
            let each = (0..ranks).map(|index| describe(&share(&Topology::example(), index, ranks)));
            each.collect::<Vec<_>>().join(" ")
        };
        assert_eq!(shares(2), "0-1,4-5 2-3,6-7");
        assert_eq!(shares(3), "0,4 1,5 2-3,6-7");
        assert_eq!(shares(8), "0 4 1 5 2 6 3 7");
        assert_eq!(shares(10), "0 0 4 1 5 2 2 6 3 7");
    }
}
