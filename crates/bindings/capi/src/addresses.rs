//! Open MPI's handles in C, which are pointers.
//!
//! A predefined one is the address of an object that `libmpi.so.40` exports. It is looked up and never followed, so a
//! bad handle is an error here too. One that the library makes is the core's handle with the upper half all ones,
//! which is no address of a program's.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32};

use crate::handle::{Handle, Kind, PREDEFINED_INDICES};

const BUCKETS: usize = 1024;

/// A hash table with linear probing, far from full. Both tables are filled before any call of this interface.
static BY_ADDRESS: [(AtomicI64, AtomicU32); BUCKETS] = [const { (AtomicI64::new(0), AtomicU32::new(0)) }; _];
static BY_HANDLE: [[AtomicI64; PREDEFINED_INDICES]; Kind::COUNT] = [const { [const { AtomicI64::new(0) }; _] }; _];

/// The bucket that holds the address, or the empty one that would. No object is smaller than 256 bytes.
#[inline(always)]
fn bucket(address: i64) -> &'static (AtomicI64, AtomicU32) {
    let mut index = address as usize / 256;
    loop {
        let bucket = &BY_ADDRESS[index % BUCKETS];
        let held = bucket.0.load(Relaxed);
        if held == address || held == 0 {
            return bucket;
        }
        index += 1;
    }
}

pub fn register(kind: Kind, handle: Handle, address: i64) {
    let bucket = bucket(address);
    bucket.1.store(handle.0, Relaxed);
    bucket.0.store(address, Relaxed);
    BY_HANDLE[kind as usize][handle.predefined_index(kind)].store(address, Relaxed);
}

/// An unknown address gives the handle 0, which no object has.
#[inline(always)]
pub fn decode(raw: i64) -> Handle {
    Handle(if raw < 0 { raw as u32 } else { bucket(raw).1.load(Relaxed) })
}

#[inline(always)]
pub fn encode(kind: Kind, handle: Handle) -> i64 {
    if handle.is_made(kind) {
        return encode_made(handle);
    }
    match BY_HANDLE[kind as usize][handle.predefined_index(kind)].load(Relaxed) {
        0 => encode_made(handle),
        address => address,
    }
}

/// This serves a predefined handle that Open MPI lacks too.
#[inline(always)]
pub fn encode_made(handle: Handle) -> i64 {
    -1 << 32 | i64::from(handle.0)
}
