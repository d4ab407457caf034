//! Other jobs on this node: ports, published names, and spawning.
//!
//! All between jobs goes over abstract Unix sockets, which leave no file behind, and only to processes of the same user.

mod handout;
mod knocks;
mod line;
mod names;
mod ports;
mod pulse;
mod spawn;

pub(crate) use handout::Handout;
pub(crate) use knocks::answer_knocks;
pub use names::{lookup_name, publish_name, unpublish_name};
pub(crate) use ports::close_all_ports;
pub use ports::{close_port, open_port};
pub(crate) use pulse::{has_died, start_pulse};
pub use spawn::Program;
