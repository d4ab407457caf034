//! Groups made from lists of ranks, and the process sets that sessions name.

use rankwire_engine::{Engine, Error, ErrorClass, Group, Rank, Result};

const WORLD: &str = "mpi://WORLD";
const SELF: &str = "mpi://SELF";
pub const PROCESS_SETS: [&str; 2] = [WORLD, SELF];

pub fn process_set(engine: &Engine, name: &str) -> Result<Group> {
    match PROCESS_SETS.into_iter().find(|known| known.eq_ignore_ascii_case(name)) {
        Some(WORLD) => Ok(engine.transport.world()),
        Some(_) => Ok(Group::consecutive(engine.me(), 1)),
        None => Err(Error::new(ErrorClass::Arg, format!("there is no process set {name:?}: use {WORLD} or {SELF}"))),
    }
}

/// Checks that `rank` is one of `size`.
pub fn member(rank: i64, size: u32) -> Result<Rank> {
    let outside =
        || Error::new(ErrorClass::Rank, format!("rank {rank} is not in a group of {size}: ranks count from 0"));
    u32::try_from(rank).ok().filter(|&rank| rank < size).map(Rank).ok_or_else(outside)
}

/// The members with these ranks, in this order. It stops at the first bad rank, so the list may be endless.
pub fn include(group: &Group, ranks: impl IntoIterator<Item = i64>) -> Result<Group> {
    let mut seen = vec![false; group.size() as usize];
    let peer = |rank| {
        let Rank(rank) = member(rank, group.size())?;
        match std::mem::replace(&mut seen[rank as usize], true) {
            false => Ok(group.peer(Rank(rank))),
            true => Err(Error::new(ErrorClass::Rank, format!("rank {rank} is listed twice: list each rank once"))),
        }
    };
    ranks.into_iter().map(peer).collect()
}

pub fn exclude(group: &Group, ranks: impl IntoIterator<Item = i64>) -> Result<Group> {
    Ok(group.difference(&include(group, ranks)?))
}

/// The ranks that triples of first, last and stride name.
pub fn ranks_in(ranges: &[[i32; 3]]) -> Result<impl Iterator<Item = i64> + '_> {
    let wide = ranges.iter().map(|range| range.map(i64::from));
    if let Some([first, last, stride]) =
        wide.clone().find(|[first, last, stride]| *stride == 0 || (last - first) * stride < 0)
    {
        let problem = format!("a stride of {stride} never leads from rank {first} to rank {last}");
        return Err(Error::new(ErrorClass::Arg, problem));
    }
    Ok(wide.flat_map(|[first, last, stride]| (0..=(last - first) / stride).map(move |step| first + step * stride)))
}

pub(crate) fn check_within(part: &Group, whole: &Group) -> Result<()> {
    let outsider = part.peers().position(|peer| !whole.contains(peer));
    outsider.map_or(Ok(()), |rank| {
        let problem = format!("rank {rank} of the group is not in the communicator: pass a subgroup of its group");
        Err(Error::new(ErrorClass::Group, problem))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use rankwire_engine::Peer;

    #[test]
    fn ranges_run_both_ways_and_stop_short_of_their_last_rank() {
        let ranks: Vec<_> = ranks_in(&[[0, 7, 3], [5, 2, -3], [4, 4, -1]]).unwrap().collect();
        assert_eq!(ranks, [0, 3, 6, 5, 2, 4]);
        assert!(ranks_in(&[[0, 3, 0]]).is_err() && ranks_in(&[[3, 0, 1]]).is_err());
    }

    #[test]
    fn a_vast_range_is_refused_at_its_first_bad_rank() {
        let error = include(&Group::consecutive(Peer(0), 4), ranks_in(&[[0, i32::MAX, 1]]).unwrap()).unwrap_err();
        assert!(error.message().starts_with("rank 4 is not in a group of 4"));
    }
}
