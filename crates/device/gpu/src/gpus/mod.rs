//! The methods of [`Gpus`](state::Gpus), through which the rest of Rankwire uses GPUs.
//!
//! Nothing is made on a device until a buffer there is used. Work goes on Rankwire's own streams, and the caller polls
//! a token for its end. A call waits only where its name says so, or where a staging limit or the driver makes it wait
//! for its own copy. Reductions and copies within one device run in the order given; other copies are unordered.

#[allow(unsafe_code)]
pub mod copy;
pub mod export;
#[allow(unsafe_code)]
pub mod import;
pub mod locate;
pub mod order;
#[allow(unsafe_code)]
pub mod peer_access;
#[allow(unsafe_code)]
pub mod program_stream;
#[allow(unsafe_code)]
pub mod reduce;
#[allow(unsafe_code)]
pub mod register;
#[allow(unsafe_code)]
pub mod state;
