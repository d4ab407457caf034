//! The predefined operators on host memory.

mod half_float;
#[allow(unsafe_code)]
mod kernel;
mod operators;
mod table;

pub use kernel::Reducer;
