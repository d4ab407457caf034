//! The collectives, as methods of [`Phase`](crate::Phase). Each file gives its cost on top.

mod metadata;
mod movement;
mod pairwise;
mod pipeline;
mod reduction;
mod scan;
mod short;

pub use pairwise::Part;
pub use short::{Form, ShortCall};
