//! `libmpi_abi.so.1`: the symbols of the MPI standard's binary interface, generated from `spec/`.
#![allow(unsafe_code)]

use rankwire_capi::{Abi, Form, STANDARD, entries};

static ABI: Abi = STANDARD;

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
