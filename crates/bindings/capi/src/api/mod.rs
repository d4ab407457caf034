//! The standard's functions, by subject.
//!
//! A function exported here that has a C function's name, in lower case and without its prefix, serves that function
//! (or the ones whose row in `spec/` names it). It takes the `Mpi` and then the C parameters in their order, each as
//! whichever type in `crate::args` suits it. The runs of parameters in `spec/groups.txt` come as one struct each.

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
pub mod sections;
pub mod shared_arrays;
pub mod statuses;
pub mod streams;
pub mod tool;
pub mod windows;

pub use attributes::*;
pub use collectives::{movement::*, neighbours::*, reductions::*, rooted::*, *};
pub use communicators::{groups::*, processes::*, sessions::*, topologies::*, *};
pub use datatypes::{constructors::*, contents::*, pack::*, *};
pub use environment::{clock::*, profile::pcontrol, signal_safe::*, start::*, *};
pub use errors::*;
pub use files::{access::*, representations::*, views::*, *};
pub use info::*;
pub use language::*;
pub use operators::*;
pub use p2p::{buffered::*, partitioned::*, probes::*, *};
pub use requests::{generalised::*, several::*, *};
pub use sections::*;
pub use shared_arrays::*;
pub use statuses::*;
pub use streams::{messages::*, *};
pub use tool::{counters::*, settings::*, *};
pub use windows::{access::*, epochs::*, *};
