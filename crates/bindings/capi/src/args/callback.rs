//! Functions of the program that the library calls.

use rankwire_engine::Result;

use super::{Arg, FromArg};
use crate::abi::Abi;
use crate::context::Mpi;

/// A C function or a Fortran subroutine. Every callback of MPI takes at most seven integers or pointers, and both
/// supported architectures pass those in 64 bits each whether the function is variadic or not, so one signature serves
/// them all. They are little-endian too, so a pointer to an `i64` serves as a pointer to any integer or handle.
#[derive(Clone, Copy)]
pub struct Callback {
    pub address: i64,
    /// That of the call which registered it. Its arguments are in this interface, whichever call runs it.
    pub abi: &'static Abi,
}

impl FromArg for Callback {
    unsafe fn from_arg(arg: Arg) -> Result<Self> {
        Ok(Self { address: arg.not_null()?.raw, abi: arg.abi })
    }
}

/// An argument for a callback.
#[derive(Clone, Copy)]
pub enum Passed {
    /// Fortran gets a pointer to it.
    Value(i64),
    Pointer(i64),
}

impl Passed {
    /// Lets the function read and write `place`.
    pub fn pointer_to<T>(place: &mut T) -> Self {
        Self::Pointer(std::ptr::from_mut(place).expose_provenance() as i64)
    }
}

impl Callback {
    /// Calls it without the global lock, since it may call MPI.
    pub fn call(self, mpi: &mut Mpi, arguments: &[Passed]) -> i32 {
        mpi.unlocked(|| self.call_here(arguments))
    }

    /// For a caller that has released the global lock. The result is garbage if the function returns nothing.
    pub fn call_here(self, arguments: &[Passed]) -> i32 {
        // Fortran returns its result in one more argument.
        let mut ierror = 0;
        let (mut all, mut values) = ([(&raw mut ierror).expose_provenance() as i64; 7], [0; 6]);
        for ((raw, copy), argument) in all.iter_mut().zip(&mut values).zip(arguments) {
            *raw = match *argument {
                Passed::Value(value) if self.abi.fortran => {
                    *copy = value;
                    std::ptr::from_mut(copy).expose_provenance() as i64
                }
                Passed::Value(raw) | Passed::Pointer(raw) => raw,
            };
        }
        // SAFETY: the program passed a function of the type that the standard gives, which this signature serves.
        let result = unsafe {
            let function = std::mem::transmute::<i64, unsafe extern "C" fn(i64, ...) -> i32>(self.address);
            function(all[0], all[1], all[2], all[3], all[4], all[5], all[6])
        };
        if self.abi.fortran { ierror } else { result }
    }
}
