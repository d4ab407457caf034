//! The one lock round the engine, and everything that blocks.
//!
//! A call holds the gate from start to end, except while it sleeps, while it runs the program's callbacks, and
//! between polls when another thread wants in. So everything above the engine may use `Rc` and `RefCell`, as long
//! as no borrow is held across a wait.

mod blocking;
#[allow(unsafe_code)]
mod call;
mod cores;
mod lock;
#[allow(unsafe_code)]
mod service;
mod wait;

pub use call::{Call, Gate};
pub use wait::{Awaited, Stall, Watch};
