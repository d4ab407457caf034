//! Telling what each rank waits for, and ending a job that cannot go on.
//!
//! A rank that has waited for a while pins a `notice` to its desk, with the span of time in which it is sure that
//! nothing reached it. If the spans of all ranks overlap, nothing was in flight, and nothing ever will be. `needs` says
//! whom a wait depends on, `watch` passes judgement, and `report` puts it in words. Across nodes, `fates` asks about one
//! rank and `census` about all.

mod census;
mod fates;
mod needs;
mod notice;
mod report;
mod watch;

pub(crate) use needs::{STARTING_JOB, process_name};
pub(crate) use notice::Notice;
pub use report::{RankState, describe_ranks, rank_states};
pub(crate) use watch::StallWatch;

/// What a note on the sideline is.
#[derive(Clone, Copy)]
enum Topic {
    TellWhenFinalizing,
    TellWhenStill,
    Still,
}
