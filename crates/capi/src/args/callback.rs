//! Functions of the program that the library calls.

use rankwire_engine::Result;

use super::{Arg, FromArg};
use crate::context::Mpi;

/// A C function. Every callback of MPI takes at most six integers or pointers, and both supported architectures pass
/// those in 64-bit registers whether the function is variadic or not, so one signature serves them all. They are
/// little-endian too, so a pointer to an `i64` serves as a pointer to any integer or handle.
#[derive(Clone, Copy)]
pub struct Callback(i64);

impl FromArg for Callback {
    unsafe fn from_arg(arg: Arg) -> Result<Self> {
        Ok(Self(arg.not_null()?.raw))
    }
}

impl Callback {
    pub fn address(self) -> i64 {
        self.0
    }

    /// Calls it outside the gate, since it may call MPI.
    pub fn call(self, mpi: &mut Mpi, arguments: &[i64]) -> i32 {
        mpi.outside(|| self.call_here(arguments))
    }

    /// For a caller that is outside the gate already. The result is garbage if the function returns nothing.
    pub fn call_here(self, arguments: &[i64]) -> i32 {
        let mut all = [0; 6];
        all[..arguments.len()].copy_from_slice(arguments);
        // SAFETY: the program passed a function of the type that the standard gives, which this signature serves.
        unsafe {
            let function = std::mem::transmute::<i64, unsafe extern "C" fn(i64, ...) -> i32>(self.0);
            function(all[0], all[1], all[2], all[3], all[4], all[5])
        }
    }

    /// An argument through which the function can read and write `place`.
    pub fn pointer_to<T>(place: &mut T) -> i64 {
        std::ptr::from_mut(place).expose_provenance() as i64
    }
}
