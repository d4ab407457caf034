//! C strings, in and out.

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use rankwire_engine::Result;

use super::{Arg, FromArg};

impl FromArg for OsString {
    unsafe fn from_arg(arg: Arg) -> Result<Self> {
        // SAFETY: the C caller passed a string that ends with a null.
        let text = unsafe { CStr::from_ptr(arg.not_null()?.raw as *const _) };
        Ok(OsStr::from_bytes(text.to_bytes()).into())
    }
}

impl FromArg for String {
    unsafe fn from_arg(arg: Arg) -> Result<Self> {
        // SAFETY: both types suit the same parameters.
        Ok(unsafe { OsString::from_arg(arg) }?.to_string_lossy().into())
    }
}

/// A place for a string. It may be null if its capacity is 0.
pub struct TextOut(Arg);

impl FromArg for TextOut {
    unsafe fn from_arg(arg: Arg) -> Result<Self> {
        Ok(Self(arg))
    }
}

impl TextOut {
    /// Stores as much of `text` as fits `capacity` bytes with a null after it, and returns that length.
    pub fn set(&self, text: &str, capacity: impl TryInto<usize>) -> Result<usize> {
        let Some(room) = capacity.try_into().unwrap_or(0).checked_sub(1) else { return Ok(0) };
        let (place, length) = (self.0.not_null()?.raw as *mut u8, text.floor_char_boundary(room));
        // SAFETY: the standard gives the place `capacity` bytes, and `length` is less.
        unsafe {
            place.copy_from(text.as_ptr(), length);
            place.add(length).write(0);
        }
        Ok(length)
    }
}
