//! `--rank-by`: numbering one program's ranks in another order than that in which they were dealt.

use super::hosts::Hosts;
use crate::binding::{self, Binding, Slot};
use crate::run::options::Ranking;
use crate::topology::Unit;
use std::collections::{BTreeMap, HashMap};

/// Sorts `ranks`, each of which is a host and a slot there.
pub fn sort(ranks: &mut [(usize, Slot)], ranking: Ranking, binding: &Binding, hosts: &mut Hosts) -> Result<(), String> {
    let dealt_to = binding.across.map_or(Unit::Machine, |(unit, _)| unit);
    let unit = match ranking {
        Ranking::Slot | Ranking::Host => Unit::Machine,
        Ranking::Fill | Ranking::Unit { unit: None, .. } => dealt_to,
        Ranking::FillUnit(unit) | Ranking::Unit { unit: Some(unit), .. } => unit,
    };
    let mut by_host = BTreeMap::<usize, Vec<Slot>>::new();
    ranks.iter().for_each(|(host, slot)| by_host.entry(*host).or_default().push(slot.clone()));
    let mut keyed = Vec::new();
    for (host, slots) in by_host {
        let mut counts = HashMap::<usize, usize>::new();
        for (unit, slot) in units_of(&slots, unit, binding, host, hosts)?.into_iter().zip(slots) {
            let nth = *counts.entry(unit).and_modify(|count| *count += 1).or_default();
            let key = match ranking {
                Ranking::Slot | Ranking::Fill | Ranking::FillUnit(_) => [host, unit, nth],
                Ranking::Unit { spans: false, .. } => [host, nth, unit],
                Ranking::Host | Ranking::Unit { spans: true, .. } => [nth, host, unit],
            };
            keyed.push((key, (host, slot)));
        }
    }
    keyed.sort_by_key(|(key, _)| *key);
    ranks.iter_mut().zip(keyed).for_each(|(rank, (_, sorted))| *rank = sorted);
    Ok(())
}

/// The index of the unit that each slot would lie in, were it bound to cores.
fn units_of(
    slots: &[Slot],
    unit: Unit,
    binding: &Binding,
    host: usize,
    hosts: &mut Hosts,
) -> Result<Vec<usize>, String> {
    if unit == Unit::Machine {
        return Ok(vec![0; slots.len()]);
    }
    let (topology, to_cores) = (hosts.topology(host)?, Binding { to: Some(binding.core()), ..binding.clone() });
    let cpus = binding::resolve(&topology, &slots.iter().map(|slot| (&to_cores, slot)).collect::<Vec<_>>())?;
    let units = topology.units(unit);
    let index = |cpus: &Vec<usize>| units.iter().position(|unit| cpus.first().is_some_and(|cpu| unit.contains(cpu)));
    Ok(cpus.iter().map(|cpus| index(cpus).unwrap_or(0)).collect())
}
