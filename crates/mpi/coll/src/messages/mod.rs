//! A collective's point-to-point messages.

pub mod abort;
pub mod direct;
mod transfers;

pub use transfers::{Link, OtherPath, Transfers};
