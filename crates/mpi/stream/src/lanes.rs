//! Sorts a kernel's transfers into lanes. `stream_lane.cu` says what those are.

use rankwire_engine::Tag;

use crate::abi::{EAGER_BYTES, LANES, LEAST_PIECE, MAX_LANES, MAX_PEERS, Transfer};
use crate::group::Group;

/// A kernel may use this many lanes even if its rank's share of the GPU is smaller.
const FEWEST_LANES: u32 = 8;

pub fn of_tag(tag: Tag) -> u8 {
    (tag.0 as usize % LANES) as u8
}

/// How many blocks must move these transfers' long messages.
pub fn channels<'a>(group: &Group, transfers: impl Iterator<Item = &'a Transfer>) -> u32 {
    let lens = transfers.filter(|transfer| !transfer.is(Transfer::BY_PROXY)).map(|transfer| transfer.len);
    let longest = lens.max().filter(|&longest| longest > EAGER_BYTES);
    longest.map_or(0, |longest| 1 << (longest / LEAST_PIECE).min(group.arguments.channels.into()).ilog2())
}

/// Whether the blocks for these transfers can all be on the GPU at once.
pub fn fit<'a>(group: &Group, transfers: impl Iterator<Item = &'a Transfer> + Clone) -> bool {
    let mut used = [[0_u32; MAX_PEERS]; 2];
    for transfer in transfers.clone().filter(|transfer| !transfer.is(Transfer::BY_PROXY)) {
        used[usize::from(transfer.is(Transfer::SENDS))][usize::from(transfer.peer)] |= 1 << transfer.lane;
    }
    let room = (2 * group.multiprocessors).saturating_sub(1 + channels(group, transfers));
    used.as_flattened().iter().map(|lanes| lanes.count_ones()).sum::<u32>()
        <= room.clamp(FEWEST_LANES, MAX_LANES as u32)
}

/// Links each lane's transfers in the program's order, and lists each lane's first. They [`fit`]. Gives the number of lanes.
pub fn link(transfers: &mut [Transfer], firsts: &mut [u8; MAX_LANES]) -> u16 {
    let lane_of = |transfer: &Transfer| (transfer.is(Transfer::SENDS), transfer.peer, transfer.lane);
    let mut count = 0;
    for index in (0..transfers.len()).rev() {
        if transfers[index].is(Transfer::BY_PROXY) {
            continue;
        }
        let is_its_lane = |&first: &u8| lane_of(&transfers[usize::from(first)]) == lane_of(&transfers[index]);
        let known = firsts[..count].iter().position(is_its_lane);
        transfers[index].next = known.map_or(Transfer::NONE, |lane| firsts[lane]);
        firsts[known.unwrap_or(count)] = index as u8;
        count += usize::from(known.is_none());
    }
    count as u16
}
