//! Which CPUs each of a node's ranks may use.
//!
//! By default that is all of them: the kernel then never starves a rank's threads or stacks two jobs on a core.

use rankwire_os::cpus::Cpu;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    Thread,
    Core,
    Numa,
    Package,
}

impl Unit {
    /// Sorts CPUs into the units that hold them, with neighbours next to each other.
    pub fn group(self, cpus: &[Cpu]) -> Vec<Vec<Cpu>> {
        let mut groups: BTreeMap<_, Vec<Cpu>> = BTreeMap::new();
        for &cpu in cpus {
            let key = match self {
                Self::Thread => [cpu.package, cpu.core, cpu.number],
                Self::Core => [cpu.package, cpu.core, 0],
                Self::Numa => [cpu.numa_node, 0, 0],
                Self::Package => [cpu.package, 0, 0],
            };
            groups.entry(key).or_default().push(cpu);
        }
        groups.into_values().collect()
    }

    /// How many of these this process may use.
    pub fn count_here(self) -> usize {
        self.group(&rankwire_os::cpus::allowed().into_iter().map(Cpu::describe).collect::<Vec<_>>()).len().max(1)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    /// Each rank is confined to `width` of these.
    pub to: Option<Unit>,
    pub width: Option<u32>,
    /// Ranks are dealt to these in turn, `run` at a time.
    pub across: Option<Unit>,
    pub run: Option<u32>,
    /// The only CPUs to use, if any are listed.
    pub within: Vec<usize>,
    /// The CPUs of each rank, spelt out.
    pub explicit: Vec<Vec<usize>>,
    pub report: bool,
}

impl Binding {
    /// The CPUs of each of `ranks` ranks. An empty list leaves a rank unbound.
    pub fn resolve(&self, ranks: usize) -> Result<Vec<Vec<usize>>, String> {
        if self.to.is_none() && self.within.is_empty() && self.explicit.is_empty() {
            return Ok(vec![Vec::new(); ranks]);
        }
        let allowed = rankwire_os::cpus::allowed();
        if let Some(cpu) = self.explicit.iter().flatten().chain(&self.within).find(|cpu| !allowed.contains(cpu)) {
            return Err(format!("CPU {cpu} is not available; choose from {allowed:?}"));
        }
        let usable = allowed.into_iter().filter(|cpu| self.within.is_empty() || self.within.contains(cpu));
        Ok(self.deal(&usable.map(Cpu::describe).collect::<Vec<_>>(), ranks))
    }

    fn deal(&self, cpus: &[Cpu], ranks: usize) -> Vec<Vec<usize>> {
        if !self.explicit.is_empty() {
            return self.explicit.iter().cycle().take(ranks).cloned().collect();
        }
        let Some(to) = self.to.filter(|_| !cpus.is_empty()) else {
            return vec![cpus.iter().map(|cpu| cpu.number).collect(); ranks];
        };
        let (width, run) = (self.width.unwrap_or(1) as usize, self.run.unwrap_or(1) as usize);
        // A rank that is wider than the unit that it is dealt to takes the next ones too.
        let across = self.across.filter(|unit| width == 1 || matches!(unit, Unit::Numa | Unit::Package));
        let domains = across.map_or_else(|| vec![cpus.to_vec()], |unit| unit.group(cpus));
        let units = to.group(cpus);
        let cpus_of = |rank: usize| {
            let (domain, place) = (&domains[rank / run % domains.len()], rank / run / domains.len() * run + rank % run);
            let choices: Vec<_> = units.iter().filter(|unit| unit.iter().any(|cpu| domain.contains(cpu))).collect();
            let taken = (0..width.min(choices.len())).flat_map(|step| choices[(place * width + step) % choices.len()]);
            let mut numbers: Vec<_> = taken.map(|cpu| cpu.number).collect();
            numbers.sort_unstable();
            numbers
        };
        (0..ranks).map(cpus_of).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two packages of two cores, whose second threads are CPUs 4 to 7.
    fn deal(binding: Binding, ranks: usize) -> Vec<Vec<usize>> {
        let cpu = |number| Cpu { number, core: number % 4, package: number % 4 / 2, numa_node: 0 };
        binding.deal(&(0..8).map(cpu).collect::<Vec<_>>(), ranks)
    }

    #[test]
    fn ranks_take_cores_in_order_and_wrap_round() {
        let cores = Binding { to: Some(Unit::Core), ..Binding::default() };
        assert_eq!(deal(cores.clone(), 5), [[0, 4], [1, 5], [2, 6], [3, 7], [0, 4]]);
        assert_eq!(
            deal(Binding { width: Some(2), across: Some(Unit::Core), ..cores }, 2),
            [[0, 1, 4, 5], [2, 3, 6, 7]]
        );
    }

    #[test]
    fn ranks_alternate_between_packages_in_runs() {
        let spread = Binding { to: Some(Unit::Core), across: Some(Unit::Package), ..Binding::default() };
        assert_eq!(deal(spread.clone(), 4), [[0, 4], [2, 6], [1, 5], [3, 7]]);
        assert_eq!(deal(Binding { run: Some(2), ..spread }, 3), [[0, 4], [1, 5], [2, 6]]);
    }

    #[test]
    fn a_rank_is_bound_to_the_whole_package_of_its_core() {
        let binding = Binding { to: Some(Unit::Package), across: Some(Unit::Core), ..Binding::default() };
        assert_eq!(deal(binding, 3), [[0, 1, 4, 5], [0, 1, 4, 5], [2, 3, 6, 7]]);
    }
}
