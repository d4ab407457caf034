//! MPI-IO.
//!
//! `file` has the collective calls that manage a file, and `access` turns a read or write into a region of the `view`.
//! A `transfer` then moves the bytes, alone or through aggregating ranks, and `disk` makes the system calls.

mod access;
mod disk;
mod encoding;
mod failure;
mod file;
mod hints;
mod mode;
#[allow(unsafe_code)]
mod shared_pointer;
mod transfer;
mod view;

pub use access::{Access, Start, Whence};
pub use encoding::{Encoding, Prefix};
pub use file::File;
pub use hints::Hints;
pub use mode::{Direction, Mode};
pub use view::View;
