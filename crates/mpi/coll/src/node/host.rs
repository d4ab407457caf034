//! One part of a phase, on the segment. A side that is on a GPU or has gaps is copied in before and out after, which
//! the other members need not know.

use std::ops::Range;

use rankwire_coll_shm::{Phase, Segment, Stop};
use rankwire_engine::{Engine, Result};

use super::member::Member;
use super::shape::{Form, Shape};
use super::stage::{Side, Stage};
use crate::arguments::Blocks;
use crate::memory::Memory;

/// The inner error has not kept this rank from doing its part for the others.
pub async fn run(
    segment: &mut Segment,
    member: &mut Member<'_, '_>,
    shape: &Shape<'_>,
    range: Range<usize>,
) -> Result<Result<()>, Stop> {
    let mut open = |blocks, count| open(member.caller, blocks, count, &range, shape.fits);
    let sides = open(shape.input, shape.inputs).and_then(|input| Ok((input, open(shape.output, shape.outputs)?)));
    let ((input, staged_input), (output, staged_output)) = sides.map_err(|error| member.fail(error))?;
    if let Some(stage) = &staged_input {
        stage.fill(member.caller).await.map_err(|error| member.fail(error))?;
    }
    let (phase, len, element) = (Phase::new(segment, member), range.len(), shape.element());
    let (from, to) = (input.start as *const u8, output.start as *mut u8);
    let part_of = |blocks: &Blocks, block| blocks.size(block).min(range.end).saturating_sub(range.start);
    // SAFETY: the sides hold `range` of the operation's buffers, or copies of it, on the host until the phase ends.
    unsafe {
        match shape.form {
            Form::Broadcast(root) => {
                phase.broadcast(root, if shape.inputs > 0 { from.cast_mut() } else { to }, len).await
            }
            Form::Allgather => {
                phase.allgather(from, len, |block| (output.block(block) as *mut u8, part_of(shape.output, block))).await
            }
            Form::Alltoall => phase.alltoall((from, input.pitch), (to, output.pitch), len).await,
            Form::Reduce(root) => phase.reduce(element, root, from, to, len).await,
            Form::ReduceScatter => {
                let block = |block| (input.block(block) as *const u8, part_of(shape.input, block));
                phase.reduce_scatter(element, block, to, len).await
            }
            Form::Scan { inclusive } => phase.scan(element, inclusive, from, to, len).await,
            Form::Barrier | Form::Alltoallv => phase.barrier().await,
        }?
    }
    let Some(stage) = &staged_output else { return Ok(Ok(())) };
    Ok(stage.drain(member.caller).await)
}

#[inline(always)]
fn open<'a>(
    engine: &mut Engine,
    blocks: &'a Blocks,
    count: usize,
    range: &Range<usize>,
    fits: bool,
) -> Result<(Side<'a>, Option<Box<Stage<'a>>>)> {
    let side = if count == 0 { Some(Side::regular(0, 0)) } else { Side::on_host(blocks, range.start).filter(|_| fits) };
    if let Some(side) = side {
        return Ok((side, None));
    }
    let memory = Memory::on_host(engine, count * range.len(), blocks.device())?;
    let stage = Box::new(Stage { memory, blocks, count, range: range.clone() });
    Ok((stage.side(), Some(stage)))
}
