//! The slots that spawned jobs hold. The launcher that was given the hosts keeps count for all jobs below it, so the
//! launcher of a spawned job only passes requests up.

use super::options::Options;
use super::placement::Placement;
use crate::control::Lessee;
use rankwire_pmi::MAX_RANKS;
use rankwire_pmi::spawn::{SlotLease, SlotRequest, Slots};
use std::collections::HashMap;

pub enum Leases {
    /// With each lessee, how many slots it holds at each index of `hosts`.
    Own {
        hosts: Vec<Host>,
        held: HashMap<Lessee, Vec<(usize, u32)>>,
    },
    PassedUp(HashMap<Lessee, SlotLease>),
}

pub struct Host {
    name: String,
    slots: u32,
    /// It may exceed `slots`.
    ranks: u64,
}

impl Leases {
    pub fn new(options: &Options, placement: &Placement) -> Self {
        if options.shares_parents_slots { Self::PassedUp(HashMap::new()) } else { Self::own(&placement.slots) }
    }

    fn own(slots: &[(String, u32, u32)]) -> Self {
        let host = |(name, slots, free): &(String, u32, u32)| Host {
            name: name.clone(),
            slots: *slots,
            ranks: (slots - free).into(),
        };
        Self::Own { hosts: slots.iter().map(host).filter(|host| host.slots > 0).collect(), held: HashMap::new() }
    }

    pub fn grant(&mut self, lessee: Lessee, request: &SlotRequest) -> Slots {
        match self {
            Self::Own { hosts, held } => {
                let mut taken = vec![0; hosts.len()];
                match request {
                    SlotRequest::Any(count) => take_least_used(hosts, MAX_RANKS.min(*count), &mut taken),
                    SlotRequest::These(slots) => take_named(hosts, slots, &mut taken),
                }
                let taken: Vec<_> = taken.into_iter().enumerate().filter(|&(_, count)| count > 0).collect();
                let slots = taken.iter().map(|&(index, count)| (hosts[index].name.clone(), count)).collect();
                held.insert(lessee, taken);
                slots
            }
            Self::PassedUp(held) => {
                held.extend(SlotLease::take(request).map(|lease| (lessee, lease)));
                held.get(&lessee).map_or(Vec::new(), |lease| lease.slots.clone())
            }
        }
    }

    pub fn end(&mut self, lessee: Lessee) {
        match self {
            Self::Own { hosts, held } => held
                .remove(&lessee)
                .into_iter()
                .flatten()
                .for_each(|(index, count)| hosts[index].ranks -= u64::from(count)),
            Self::PassedUp(held) => drop(held.remove(&lessee)),
        }
    }
}

/// Fills the free slots in order. Once there are none, each slot takes a second rank, and so on.
fn take_least_used(hosts: &mut [Host], mut count: u32, taken: &mut [u32]) {
    while let Some(lap) = hosts.iter().map(|host| host.ranks / u64::from(host.slots)).min().filter(|_| count > 0) {
        for (host, taken) in hosts.iter_mut().zip(&mut *taken) {
            let more = ((lap + 1) * u64::from(host.slots)).saturating_sub(host.ranks).min(count.into());
            (host.ranks, *taken, count) = (host.ranks + more, *taken + more as u32, count - more as u32);
        }
    }
}

fn take_named(hosts: &mut [Host], slots: &Slots, taken: &mut [u32]) {
    let mut wanted: HashMap<_, _> = slots.iter().map(|(name, count)| (name.to_lowercase(), *count)).collect();
    for (host, taken) in hosts.iter_mut().zip(taken) {
        *taken = wanted.remove(&host.name.to_lowercase()).unwrap_or(0);
        host.ranks += u64::from(*taken);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_slots_go_first_then_the_least_used_and_ended_leases_free_theirs() {
        let mut leases = Leases::own(&[("a".into(), 2, 1), ("b".into(), 2, 2), ("c".into(), 1, 1)]);
        let lessee = |client| Lessee { node: 0, client };
        let grant = |leases: &mut Leases, client, request| -> String {
            leases.grant(lessee(client), &request).iter().map(|(host, count)| host.repeat(*count as usize)).collect()
        };
        assert_eq!(grant(&mut leases, 1, SlotRequest::These(vec![("B".into(), 1), ("z".into(), 5)])), "b");
        assert_eq!(grant(&mut leases, 2, SlotRequest::Any(2)), "ab");
        assert_eq!(grant(&mut leases, 3, SlotRequest::Any(3)), "aac");
        assert_eq!(grant(&mut leases, 4, SlotRequest::Any(1)), "b");
        (1..=4).for_each(|client| leases.end(lessee(client)));
        assert_eq!(grant(&mut leases, 5, SlotRequest::Any(4)), "abbc");
    }
}
