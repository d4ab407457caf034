//! Telling what each rank waits for, and ending a job that cannot go on.
//!
//! A rank that has waited for a while publishes a `wait_state` in its control block, with the period in which it has
//! been *quiet*: it did nothing, and nothing reached it. If the periods of all ranks overlap, nothing was in flight, and
//! nothing ever will be. `dependencies` says whom a wait depends on, `detector` decides, and `report` puts it in words.
//! Across nodes, `finalize_query` asks about one rank and `termination` about all.

pub mod dependencies;
pub mod detector;
mod finalize_query;
pub mod report;
mod termination;
pub mod wait_state;
