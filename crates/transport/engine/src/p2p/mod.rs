//! Point-to-point messages.
//!
//! A short message goes *eagerly*: its bytes follow its envelope, and the receiver holds them if no receive is
//! posted. A long or synchronous one goes by *rendezvous*: the sender sends a request to send (RTS), and once that has
//! matched, the receiver copies the bytes itself or asks for them with a clear to send (CTS). An end that has copied
//! bytes on the other's behalf says so with a FIN.
//!
//! `wire` and `state` are data, and know nothing of the engine. The other modules are functions on it, in layers. Each
//! uses only those before it:
//!
//! | Modules | Job |
//! |---|---|
//! | `completion`, `control`, `credit` | Ending requests, control packets, flow control |
//! | `gpu`, `cma`, `shared_buffer` | Moving the bytes of a matched message |
//! | `offers`, `remote_access` | Work on a peer's memory, for windows |
//! | `rendezvous` | RTS and CTS, and the choice of a path |
//! | `outgoing` | Turning what waits for a peer into packets |
//! | `deliver` | Giving a message to its receive |
//! | `cancel`, `incoming`, `gpu_events` | Acting on packets, and on GPU work that has finished |
//! | `send`, `receive` | What the layers above call |

mod cancel;
#[allow(unsafe_code)]
mod cma;
mod completion;
mod control;
mod credit;
#[allow(unsafe_code)]
mod deliver;
mod gpu;
mod gpu_events;
#[allow(unsafe_code)]
mod incoming;
#[allow(unsafe_code)]
mod offers;
#[allow(unsafe_code)]
mod outgoing;
#[allow(unsafe_code)]
mod receive;
#[allow(unsafe_code)]
mod remote_access;
mod rendezvous;
#[allow(unsafe_code)]
mod send;
#[allow(unsafe_code)]
mod shared_buffer;
pub(crate) mod state;
mod wire;

pub(crate) use cancel::fail_unreachable_receives;
pub(crate) use cma::claim_late_copy;
pub(crate) use credit::grant_credit_if_stuck;
pub(crate) use gpu_events::poll_gpus;
pub(crate) use incoming::{poll_network, poll_rings};
pub use offers::OfferOutcome;
pub(crate) use outgoing::flush_outboxes;
pub use receive::Attempt;
pub use send::Mode;
