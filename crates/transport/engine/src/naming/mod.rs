//! Who is who: processes, groups of them, the contexts that messages are matched in, and requests.

mod comm_context;
mod envelope;
mod group;
mod process;
mod request;

pub(crate) use comm_context::Closed;
pub use comm_context::{CommContext, Context, ContextId, Subcontext};
pub use envelope::{Pattern, Rank, Tag};
pub use group::Group;
pub use process::{Peer, ProcessName};
pub use request::{Activity, Completion, RequestId, Status};
