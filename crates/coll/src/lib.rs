//! Collectives. An [`Operation`] says what to do; a communicator's [`Collectives`] runs, starts or keeps it.
//!
//! There are two ways to do one. `messages` runs a plan over point-to-point, and can do anything. `shared` serves the
//! common blocking calls of one node on a shared-memory board, and has one rank do the work of a whole GPU. All ranks
//! take the same way, so the choice never rests on a rank's own layouts or on where its buffers are.

mod blocks;
mod collectives;
#[allow(unsafe_code)]
mod memory;
mod messages;
mod operation;
#[allow(unsafe_code)]
mod operator;
mod shared;
mod tuning;
#[allow(unsafe_code)]
mod values;

pub use blocks::Blocks;
pub use collectives::Collectives;
pub use messages::reduce_local;
pub use operation::Operation;
pub use operator::Operator;
pub use rankwire_plan::Neighbours;
pub use rankwire_plan::inter::Root;
