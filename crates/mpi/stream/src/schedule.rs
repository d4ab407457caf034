//! Turns a collective into what the kernel sends, folds, forwards and receives. It is a pure function, and every choice
//! in it rests on what all ranks know.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bytemuck::Zeroable;

use crate::abi::{CollectiveArguments, GroupArguments, LEAST_PIECE, Run};

/// Up to this many bytes from all ranks together, each that wants a result folds the whole vector. Past it each rank
/// folds a slice and forwards that, which takes a step more and moves a part of the bytes.
const WHOLE_FOLD: u64 = 512 << 10;
/// Two ranks move as many bytes either way, and gain only the work of folding.
const WHOLE_FOLD_OF_TWO: u64 = 8 << 20;
/// Where ranks do not know each other's lengths.
const UNKNOWN_PIECE: u64 = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    Barrier,
    Broadcast(usize),
    /// To a root, or to all.
    Reduce(Option<usize>),
    ReduceScatter,
    Allgather,
    Alltoall {
        is_equal: bool,
    },
}

/// The arguments but for their group, and the number of blocks. A side has one run, or one for each rank.
pub fn schedule(
    group: &GroupArguments,
    pattern: Pattern,
    how: u32,
    inputs: &[Run],
    outputs: &[Run],
) -> (CollectiveArguments, u32) {
    let (me, peers) = (group.me as usize, group.peers as usize);
    let (input, output) = (inputs.first().copied().unwrap_or_default(), outputs.first().copied().unwrap_or_default());
    let (len, everyone) = (input.len.max(output.len), (1 << peers) - 1);
    let longest_of = |runs: &[Run]| runs.iter().map(|run| run.len).max().unwrap_or(0);
    let mut plan =
        CollectiveArguments { how, team_bits: (peers - 1).next_power_of_two().ilog2(), ..Zeroable::zeroed() };
    let whole = if peers == 2 { WHOLE_FOLD_OF_TWO } else { WHOLE_FOLD };
    let is_short = peers == 1 || len * peers as u64 <= whole;
    // The longest run at any rank, if that is known.
    let longest = match pattern {
        Pattern::Barrier => Some(0),
        Pattern::Broadcast(root) if is_short || peers == 2 => {
            if me == root {
                plan.sent[..peers].fill(input)
            } else {
                plan.received[root] = output
            }
            Some(len)
        }
        // The root sends each other rank a slice to pass on, and so every byte once.
        Pattern::Broadcast(root) => {
            let slice = |run, rank: usize| slice(run, rank - usize::from(rank > root), peers - 1);
            for rank in (0..peers).filter(|&rank| rank != root) {
                (plan.sent[rank], plan.received[rank]) = (slice(input, rank), slice(output, rank));
            }
            if me != root {
                (plan.first_operand, plan.operands, plan.result) = (root as u32, 1, slice(output, me));
                plan.forward_to = everyone & !(1 << root | 1 << me);
            }
            plan.forwards = 1;
            Some(slice_len(len, peers - 1))
        }
        Pattern::Reduce(root) if is_short => {
            (0..peers).filter(|&rank| root.is_none_or(|root| root == rank)).for_each(|rank| plan.sent[rank] = input);
            if root.is_none_or(|root| root == me) {
                (plan.operands, plan.result) = (group.peers, output);
            }
            Some(len)
        }
        Pattern::Reduce(root) => {
            for rank in 0..peers {
                (plan.sent[rank], plan.received[rank]) = (slice(input, rank, peers), slice(output, rank, peers));
            }
            let address = if output.len == 0 { 0 } else { plan.received[me].address };
            (plan.operands, plan.result) = (group.peers, Run { address, len: plan.sent[me].len });
            (plan.forwards, plan.forward_to) = (1, root.map_or(everyone, |root| 1 << root) & !(1 << me));
            Some(slice_len(len, peers))
        }
        Pattern::ReduceScatter => {
            plan.sent[..peers].copy_from_slice(inputs);
            (plan.operands, plan.result) = (group.peers, output);
            Some(longest_of(inputs))
        }
        Pattern::Allgather => {
            plan.sent[..peers].fill(input);
            plan.received[..peers].copy_from_slice(outputs);
            Some(longest_of(outputs))
        }
        Pattern::Alltoall { is_equal } => {
            plan.sent[..peers].copy_from_slice(inputs);
            plan.received[..peers].copy_from_slice(outputs);
            is_equal.then_some(len)
        }
    };
    if plan.received[me].address == plan.sent[me].address {
        plan.received[me].len = 0;
    }
    let (channels, chunk) = (u64::from(group.channels), u64::from(group.chunk));
    let blocks = longest.map_or(channels, |longest| longest.div_ceil(LEAST_PIECE).clamp(1, channels));
    let piece =
        longest.map_or(UNKNOWN_PIECE, |longest| longest.div_ceil(blocks).max(1).next_multiple_of(256)).min(chunk);
    let needed = longest_of(&plan.sent).max(longest_of(&plan.received)).max(plan.result.len);
    (plan.piece, plan.steps) = (piece as u32, needed.div_ceil(blocks * piece).max(1) as u32);
    plan.signature = BuildHasherDefault::<DefaultHasher>::new().hash_one((pattern, how, longest)) as u32;
    (plan, blocks as u32)
}

/// A multiple of every element's size.
fn slice_len(len: u64, slices: usize) -> u64 {
    len.div_ceil(slices as u64).next_multiple_of(256)
}

fn slice(run: Run, index: usize, slices: usize) -> Run {
    let each = slice_len(run.len, slices);
    let start = run.len.min(index as u64 * each);
    Run { address: run.address + start, len: each.min(run.len - start) }
}
