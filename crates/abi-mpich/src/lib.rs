//! `libmpi.so.12`: the symbols of MPICH's binary interface, generated from `spec/`.
#![allow(unsafe_code)]

use rankwire_capi::{Abi, Form, MPICH, entries};

static ABI: Abi = MPICH;

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

/// What `MPI_COMM_DUP_FN` and its relatives stand for in this interface.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPIR_Dup_fn(_: i32, _: i32, _: usize, value: usize, copy: *mut usize, keep: *mut i32) -> i32 {
    // SAFETY: a copy callback is passed places for both results.
    unsafe { (*copy, *keep) = (value, 1) };
    MPICH.SUCCESS
}
