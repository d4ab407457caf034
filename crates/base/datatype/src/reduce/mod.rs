//! The predefined operators on host memory.

#[allow(unsafe_code)]
mod environment;
mod half_float;
#[allow(unsafe_code)]
mod kernel;
mod operators;
mod table;
#[cfg(test)]
#[allow(unsafe_code)]
mod tests;

pub use kernel::Reducer;
