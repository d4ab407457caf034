//! The standard's functions, by chapter.
//!
//! A top-level `pub fn` here that has a C function's name, in lower case and without its prefix, serves that function
//! (or the ones whose row in `spec/` names it). It takes the `Mpi` and then the C parameters in their order, each as
//! whichever type in `crate::args` suits it.

pub mod attributes;
pub mod collectives;
pub mod communicators;
pub mod datatypes;
pub mod environment;
pub mod errors;
pub mod files;
pub mod info;
pub mod language;
pub mod operators;
pub mod p2p;
pub mod requests;
pub mod shared_arrays;
pub mod statuses;
pub mod streams;
pub mod tool;
pub mod windows;
