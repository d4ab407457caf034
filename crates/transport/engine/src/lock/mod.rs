//! The one lock round the engine, and everything that blocks.
//!
//! A call holds the global lock from start to end, except while it sleeps, while it runs the program's callbacks, and
//! between polls when another thread wants in. So everything above the engine may use `Rc` and `RefCell`, as long
//! as no borrow is held across a wait.

mod absent_peers;
mod awaited;
mod blocking;
#[allow(unsafe_code)]
mod call;
mod cores;
mod network_watcher;
mod polling;
#[allow(unsafe_code)]
mod progress_thread;
mod wait;

pub use awaited::{Awaited, Stall, Watch};
pub use call::{Call, GlobalLock};
pub use wait::take_idle_time;
