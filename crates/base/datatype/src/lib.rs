//! MPI datatypes, their compiled layouts, and the reduction operators.
//!
//! Data has two forms. *In memory* it lies where a [`Datatype`] says, with gaps. *Packed*, its elements follow each
//! other in type-map order with no gaps and no alignment. A [`Layout`] moves bytes between the two; reductions and
//! `external32` work on the packed form only.

mod basic;
mod error;
mod external32;
mod layout;
mod named;
mod op;
mod reduce;
mod typemap;
#[allow(unsafe_code)]
mod wide_float;

pub use basic::Basic;
pub use error::{Error, ErrorKind, Result};
pub use layout::{Layout, Runs, Strided};
pub use named::{Named, TypeClass};
pub use op::Op;
pub use reduce::Reducer;
pub use typemap::{Combiner, Contents, Datatype, Dimension, Distribution, Integer, MAX_NESTING, Order};
