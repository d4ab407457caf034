//! Copying bytes between cores: the loops, the policy that picks one for this processor, and the autotuner for
//! choices that only timing can make.

mod autotuner;
#[allow(unsafe_code)]
mod bytes;
#[allow(unsafe_code)]
mod loops;
mod policy;
#[allow(unsafe_code)]
mod prefetch;
#[allow(unsafe_code)]
mod stores;

pub use autotuner::{Autotuner, Pick};
pub use bytes::{copy_bytes, copy_non_temporal};
pub use policy::{CopyPolicy, SHORT_LAP, exceeds_cache, one_way_room};
pub use prefetch::{prefetch_read, prefetch_write, prefetch_write_range};
pub use stores::StorePolicy;
