//! Waiting for another member, finding that it will never come, and waking.
//!
//! A member that is about to wait counts itself among the other's `watchers`. One that has stored anything looks at
//! its own `watchers` before it waits or returns, and wakes only those. It does not fence in between, which would
//! cost as much as a small call, so a [`Process`] must look once more a moment after it first goes to sleep.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::layout::{Label, Step};
use crate::process::{Process, Stop};
use crate::segment::{Obstacle, Segment};

/// Looks for a post in a tight loop.
#[inline(always)]
pub fn spin_for_post(segment: &Segment, process: &mut impl Process, member: usize, step: Step) -> Option<Label> {
    if let Some(label) = segment.label(member, step) {
        return Some(label);
    }
    (0..process.spins()).find_map(|_| segment.label(member, step))
}

/// A member is never done with a step before it has made its own post for it.
pub async fn for_post(
    segment: &mut Segment,
    process: &mut impl Process,
    member: usize,
    step: Step,
) -> Result<Label, Stop> {
    let section = segment.section(member);
    let has_come = || section.slot(step).step.load(Acquire) == step || section.done.0.load(Acquire) >= step;
    until(segment, process, member, has_come).await;
    segment.label(member, step).ok_or_else(|| mismatch_with(segment, member))
}

pub async fn for_room(segment: &mut Segment, process: &mut impl Process, obstacle: Obstacle) -> Result<(), Stop> {
    let step = match obstacle {
        Obstacle::Readers(step) => step,
        Obstacle::Memory(end) => return segment.grow(end, |range| process.reserve(range)),
    };
    let mut slowest = segment.section(segment.me).done.0.load(Relaxed).max(step);
    for member in segment.others() {
        let done = &segment.section(member).done.0;
        let is_done = || done.load(Acquire) >= step;
        if !is_done() && !(0..process.spins()).any(|_| is_done()) {
            until(segment, process, member, is_done).await;
            if !is_done() {
                return Err(mismatch_with(segment, member));
            }
        }
        slowest = slowest.min(done.load(Acquire));
    }
    segment.all_done = slowest;
    Ok(())
}

#[cold]
fn mismatch_with(segment: &Segment, member: usize) -> Stop {
    Stop::Mismatch { member, theirs: segment.signature_at(member).filter(|&theirs| theirs != segment.signature) }
}

/// Ends without `ready` if the members disagree on the call.
async fn until(segment: &mut Segment, process: &mut impl Process, member: usize, ready: impl Fn() -> bool) {
    wake_watchers(segment, process);
    if process.poll_briefly(&ready).await {
        return;
    }
    let (mine, watchers) = (segment.section(segment.me), &segment.section(member).watchers.0);
    // Others may have used the segment for an earlier call that this member made without it.
    if mine.done.0.load(Relaxed) < segment.call - 1 {
        segment.done_with(segment.call - 1);
    }
    segment.show_call();
    mine.awaits.0.store(member as u32 + 1, Relaxed);
    watchers.fetch_add(1, Release);
    wake_watchers(segment, process);
    process.wait_until(member, || ready() || segment.waits_otherwise(member).is_some()).await;
    watchers.fetch_sub(1, Relaxed);
    mine.awaits.0.store(0, Relaxed);
}

#[inline(always)]
pub fn wake_watchers(segment: &Segment, process: &mut impl Process) {
    if segment.section(segment.me).watchers.0.load(Acquire) != 0 {
        wake_each_watcher(segment, process);
    }
}

#[inline(never)]
fn wake_each_watcher(segment: &Segment, process: &mut impl Process) {
    let awaits_me = |&member: &usize| segment.section(member).awaits.0.load(Relaxed) as usize == segment.me + 1;
    segment.others().filter(awaits_me).for_each(|member| process.wake(member));
}
