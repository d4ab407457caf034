//! What a rank gives a collective, and what others check of it.

mod blocks;
pub mod mark;
pub mod operation;
#[allow(unsafe_code)]
pub mod operator;
#[allow(unsafe_code)]
mod user_function;

pub use blocks::Blocks;
pub use operation::{Kind, Operation};
pub use operator::Operator;
pub use rankwire_plan::inter::Root;
