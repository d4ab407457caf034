//! Groups.

use rankwire_comm::Likeness;
use rankwire_comm::groups::{exclude, include, ranks_in};
use rankwire_engine::Group;

use super::{likeness_code, member};
use crate::prelude::*;

impl Holds for kind::Group {
    type Payload = Group;
}

impl GroupRef {
    /// A group that belongs to the same session as `parent`.
    pub(super) fn derived<K: Holds>(mpi: &Mpi, parent: &Ref<K>, group: Group) -> Self {
        let made = Self::create(mpi, group);
        made.inherit_session(parent);
        made
    }
}

impl Out<GroupRef> {
    /// Stores a group that belongs to the same session as `parent`. Every empty one is `MPI_GROUP_EMPTY`.
    pub fn set_derived<K: Holds>(&self, mpi: &Mpi, parent: &Ref<K>, group: Group) -> Result<()> {
        if group.size() == 0 {
            return self.cast::<Handle>().set(Handle::GROUP_EMPTY);
        }
        self.set(GroupRef::derived(mpi, parent, group))
    }
}

pub fn group_size(_: &mut Mpi, group: GroupRef, size: Out<u32>) -> Result<()> {
    size.set(group.size())
}

pub fn group_rank(mpi: &mut Mpi, group: GroupRef, rank: Out<u32>) -> Result<()> {
    rank.set_or_undefined(group.rank_of(mpi.me()).map(|rank| rank.0))
}

pub fn group_compare(mpi: &mut Mpi, one: GroupRef, other: GroupRef, result: Out<i32>) -> Result<()> {
    result.set(likeness_code(mpi.abi, Likeness::of_groups(&one, &other)))
}

pub fn group_translate_ranks(
    mpi: &mut Mpi,
    from: GroupRef,
    n: usize,
    ranks: Array<Rank>,
    to: GroupRef,
    translated: Array<i32>,
) -> Result<()> {
    (0..n).try_for_each(|index| {
        let rank = match ranks.get(mpi, index)? {
            Rank::Null => mpi.abi.PROC_NULL,
            rank => to.rank_of(from.peer(member(rank, from.size())?)).map_or(mpi.abi.UNDEFINED, |rank| rank.0 as i32),
        };
        translated.set(index, rank)
    })
}

pub fn group_union(mpi: &mut Mpi, one: GroupRef, other: GroupRef, new: Out<GroupRef>) -> Result<()> {
    new.set_derived(mpi, if one.size() == 0 { &other } else { &one }, one.union(&other))
}

pub fn group_intersection(mpi: &mut Mpi, one: GroupRef, other: GroupRef, new: Out<GroupRef>) -> Result<()> {
    new.set_derived(mpi, &one, one.intersection(&other))
}

pub fn group_difference(mpi: &mut Mpi, one: GroupRef, other: GroupRef, new: Out<GroupRef>) -> Result<()> {
    new.set_derived(mpi, &one, one.difference(&other))
}

pub fn group_incl(mpi: &mut Mpi, group: GroupRef, n: usize, ranks: Array<i64>, new: Out<GroupRef>) -> Result<()> {
    new.set_derived(mpi, &group, include(&group, ranks.read(mpi, n)?)?)
}

pub fn group_excl(mpi: &mut Mpi, group: GroupRef, n: usize, ranks: Array<i64>, new: Out<GroupRef>) -> Result<()> {
    new.set_derived(mpi, &group, exclude(&group, ranks.read(mpi, n)?)?)
}

pub fn group_range_incl(
    mpi: &mut Mpi,
    group: GroupRef,
    n: usize,
    ranges: Array<i32>,
    new: Out<GroupRef>,
) -> Result<()> {
    new.set_derived(mpi, &group, include(&group, ranks_in(ranges.read(mpi, 3 * n)?.as_chunks().0)?)?)
}

pub fn group_range_excl(
    mpi: &mut Mpi,
    group: GroupRef,
    n: usize,
    ranges: Array<i32>,
    new: Out<GroupRef>,
) -> Result<()> {
    new.set_derived(mpi, &group, exclude(&group, ranks_in(ranges.read(mpi, 3 * n)?.as_chunks().0)?)?)
}
