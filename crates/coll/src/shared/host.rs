//! One segment on the board. A side that is on a GPU or has gaps is copied in before and out after, which the other
//! ranks need not know.

use std::ops::Range;

use rankwire_board::Board;
use rankwire_engine::Result;

use super::attachment::Member;
use super::shape::{Form, Shape};
use super::stage::{Side, Stage};
use crate::Blocks;
use crate::memory::Memory;

/// The sides hold `range` of the shape's blocks, on the host. Returns how much of that range was written.
fn run_plain(
    board: &mut Board,
    member: &mut Member,
    shape: &Shape,
    range: Range<usize>,
    input: Side,
    output: Side,
) -> Result<usize> {
    let (turn, len) = (board.turn(member), range.len());
    let (from, to) = (input.start as *const u8, output.start as *mut u8);
    // SAFETY: the sides are parts of the operation's buffers, or copies of them, and the call blocks.
    let result = unsafe {
        match (shape.form, shape.reducer) {
            (Form::Broadcast(root), _) => {
                let data = if shape.inputs > 0 { from.cast_mut() } else { to };
                return Ok(turn.broadcast(root, data, len)?);
            }
            (Form::Allgather, _) => turn.allgather(from, len, |block| {
                (output.block(block) as *mut u8, shape.output.size(block).min(range.end).saturating_sub(range.start))
            }),
            (Form::Alltoall, _) => turn.alltoall((from, input.pitch), (to, output.pitch), len),
            (Form::Reduce(root), Some(reducer)) => turn.reduce(reducer, root, from, to, len),
            (Form::ReduceScatter, Some(reducer)) => turn.reduce_scatter(reducer, (from, input.pitch), to, len),
            _ => turn.barrier(),
        }
    };
    Ok(result.map(|()| len)?)
}

/// The outer error means that this rank cannot go on.
pub fn run(board: &mut Board, member: &mut Member, shape: &Shape, range: Range<usize>) -> Result<Result<()>> {
    let spare = &member.party.stock(member.call).heap;
    let mut open = |blocks, count: usize| -> Result<(Side, Option<Stage>)> {
        let side = if count == 0 { Some(Side::regular(0, 0)) } else { Side::on_host(blocks, range.start) };
        if let Some(side) = side {
            return Ok((side, None));
        }
        let near = Blocks::buffers(blocks)[0].place().device();
        let memory = Memory::on_host(member.call, spare, count * range.len(), near)?;
        let stage = Stage { memory, blocks, count, range: range.clone() };
        Ok((stage.side(), Some(stage)))
    };
    let ((input, staged_input), (output, staged_output)) =
        (open(shape.input, shape.inputs)?, open(shape.output, shape.outputs)?);
    let filled = staged_input.as_ref().map_or(Ok(Ok(())), |stage| stage.fill(member.call))?;
    let written = run_plain(board, member, shape, range, input, output)?;
    let drained = staged_output.as_ref().map_or(Ok(Ok(())), |stage| stage.drain(member.call, written))?;
    [staged_input, staged_output].into_iter().flatten().for_each(|stage| stage.memory.give_back(spare));
    Ok(filled.and(drained))
}
