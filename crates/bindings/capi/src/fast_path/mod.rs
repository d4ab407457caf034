//! Fast paths for the commonest calls: a contiguous datatype, no wildcard, and nothing wrong.
//!
//! An entry tries its fast path before it converts any argument. `None` means that nothing has been done, and the
//! checked path then does the call or reports the error. So everything here stays in registers: moving a structure
//! through the stack would have to wait for the last message's cache line.
//!
//! The arguments are the program's, with the handles among them decoded. A function borrows objects without counting
//! a reference, and so only until it releases the global lock.
#![allow(non_snake_case)]

mod messages;
mod requests;

use rankwire_engine::Result;

use crate::abi::Form;
use crate::handle::Kind;

pub use messages::*;
pub use requests::*;

type Outcome = Option<Result<()>>;

/// # Safety
/// `place` is the C caller's pointer to a request, and not null.
#[inline(always)]
unsafe fn store_request(form: Form, place: i64, raw: i64) {
    // SAFETY: the place is writable, and `is_wide` gives its size.
    unsafe {
        if form.abi.is_wide(Kind::Request) { *(place as *mut i64) = raw } else { *(place as *mut i32) = raw as i32 }
    }
}
