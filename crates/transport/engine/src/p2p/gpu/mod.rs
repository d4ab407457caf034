//! Messages with a GPU buffer at either end.
//!
//! Ranks that share a GPU pay a context switch whenever its compute engine changes hands, and device-to-device
//! copies use that engine. So short messages go through the host by `staging`, which uses the copy engines. For long
//! ones, one process of the pair maps the other's buffer by `ipc` and copies; staging covers what that cannot.
//! Where ranks do not take turns, one kernel moves a `short` message too.

#[allow(unsafe_code)]
pub(super) mod ipc;
#[allow(unsafe_code)]
pub(super) mod local;
pub(super) mod order;
#[allow(unsafe_code)]
pub(super) mod short;
#[allow(unsafe_code)]
pub(super) mod staging;
