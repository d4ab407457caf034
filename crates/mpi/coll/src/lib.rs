//! Collectives. An [`Operation`] says what to do; a communicator's [`Collectives`] runs, starts or keeps it.
//!
//! Every form of call runs the same `async` code, on a `caller` that either blocks or is a task of the engine's. From
//! the bottom: `arguments` describes a call, `messages` moves and checks its messages, `node` is the phase that a node's
//! ranks run on shared memory and on their GPUs, and `plans` runs a plan of messages, folds and such phases. `dispatch`
//! chooses between the last two. All ranks choose alike, so no choice rests on a rank's own layouts or on where its
//! buffers are.
//!
//! Every message and post carries a mark of what its rank takes the call to be, so ranks that disagree get an error.

#[allow(unsafe_code)]
mod agreement;
mod arguments;
#[allow(unsafe_code)]
pub mod caller;
mod collectives;
mod dispatch;
#[allow(unsafe_code)]
mod memory;
mod messages;
mod node;
mod nonblocking;
mod participants;
#[allow(unsafe_code)]
mod persistent;
mod plans;
mod sequence;
mod tuning;

pub use arguments::{Blocks, Kind, Operation, Operator, Root};
pub use collectives::Collectives;
pub use node::count_traffic;
pub use plans::reduce_local;
pub use rankwire_coll_shm::run_blocking;
pub use rankwire_plan::Neighbours;
