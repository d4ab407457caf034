//! Arguments passed by pointer: results, values that change, and arrays. Their slots have 32 or 64 bits, by form and
//! binary interface.

use std::marker::PhantomData;

use rankwire_engine::{Error, ErrorClass, Result};

use super::{Arg, FromArg, IntoArg, Parameter};
use crate::context::Mpi;

impl Arg {
    /// The argument that slot `index` of this pointer holds.
    ///
    /// # Safety
    /// That slot is readable.
    #[inline(always)]
    unsafe fn load(self, index: usize) -> Arg {
        // SAFETY: the slot is readable, and `wide` gives its size.
        let raw = unsafe {
            if self.wide {
                (self.raw as *const i64).add(index).read_unaligned()
            } else {
                (self.raw as *const i32).add(index).read_unaligned().into()
            }
        };
        Arg { raw, ..self }
    }

    /// # Safety
    /// Slot `index` is writable.
    #[inline(always)]
    unsafe fn store<T: IntoArg>(self, index: usize, value: T) -> Result<()> {
        let raw = value.into_raw(self);
        if !self.wide && !T::IS_HANDLE && i32::try_from(raw).is_err() {
            return Err(too_large(self.parameter, raw));
        }
        // SAFETY: the slot is writable, and `wide` gives its size.
        unsafe {
            if self.wide {
                (self.raw as *mut i64).add(index).write_unaligned(raw);
            } else {
                (self.raw as *mut i32).add(index).write_unaligned(raw as i32);
            }
        }
        Ok(())
    }
}

#[cold]
fn too_large(parameter: &Parameter, value: i64) -> Error {
    let message = format!("{} would be {value}, which does not fit an int: call the _c form", parameter.name);
    Error::new(ErrorClass::ValueTooLarge, message)
}

/// A place for one result. It is not null.
pub struct Out<T>(Arg, PhantomData<T>);

/// A place that also holds an input.
pub type InOut<T> = Out<T>;

impl<T> FromArg for Out<T> {
    #[inline(always)]
    unsafe fn from_arg(arg: Arg) -> Result<Self> {
        Ok(Self(arg.not_null()?, PhantomData))
    }
}

impl<T> Out<T> {
    #[inline(always)]
    pub fn set(&self, value: T) -> Result<()>
    where
        T: IntoArg,
    {
        // SAFETY: the C caller passed a place for this result.
        unsafe { self.0.store(0, value) }
    }

    /// Stores `MPI_UNDEFINED` for a value that is missing or does not fit.
    pub fn set_or_undefined(&self, value: Option<T>) -> Result<()>
    where
        T: IntoArg,
    {
        let stored = value.is_some_and(|value| self.set(value).is_ok());
        // SAFETY: the C caller passed a place for this result.
        if stored { Ok(()) } else { unsafe { self.0.store(0, self.0.abi.UNDEFINED) } }
    }

    #[inline(always)]
    pub fn get(&self, _: &Mpi) -> Result<T>
    where
        T: FromArg,
    {
        // SAFETY: the C caller passed a place that holds this input, and the thread holds an `Mpi`.
        unsafe { T::from_arg(self.0.load(0)) }
    }

    /// The same place, to be read or written as another type.
    pub fn cast<U>(&self) -> Out<U> {
        Out(self.0, PhantomData)
    }
}

/// An array whose length follows from other arguments. It may be null if that length is 0.
pub struct Array<T>(Arg, PhantomData<T>);

impl<T> FromArg for Array<T> {
    #[inline(always)]
    unsafe fn from_arg(arg: Arg) -> Result<Self> {
        Ok(Self(arg, PhantomData))
    }
}

impl<T> Array<T> {
    /// For comparing with constants such as `MPI_UNWEIGHTED`.
    pub fn address(&self) -> i64 {
        self.0.raw
    }

    #[inline(always)]
    pub fn get(&self, _: &Mpi, index: usize) -> Result<T>
    where
        T: FromArg,
    {
        // SAFETY: the standard gives the array this element, and the thread holds an `Mpi`.
        unsafe { T::from_arg(self.0.not_null()?.load(index)) }
    }

    #[inline(always)]
    pub fn set(&self, index: usize, value: T) -> Result<()>
    where
        T: IntoArg,
    {
        // SAFETY: the standard gives the array this element.
        unsafe { self.0.not_null()?.store(index, value) }
    }

    pub fn read(&self, mpi: &Mpi, length: usize) -> Result<Vec<T>>
    where
        T: FromArg,
    {
        (0..length).map(|index| self.get(mpi, index)).collect()
    }

    /// Reads a list that ends with a null pointer, as `argv` does. A null list is empty.
    pub fn read_until_null(&self, mpi: &Mpi) -> Result<Vec<T>>
    where
        T: FromArg,
    {
        let pointers = Array::<i64>(self.0, PhantomData);
        let length = (0..).take_while(|index| pointers.get(mpi, *index).is_ok_and(|pointer| pointer != 0)).count();
        self.read(mpi, length)
    }

    pub fn write(&self, values: impl IntoIterator<Item = T>) -> Result<()>
    where
        T: IntoArg,
    {
        values.into_iter().enumerate().try_for_each(|(index, value)| self.set(index, value))
    }
}

impl Array<i32> {
    /// For a `lockless` function, which has no [`Mpi`].
    pub fn read_ints(&self, length: usize) -> Result<Vec<i32>> {
        // SAFETY: the standard gives the array these elements.
        (0..length).map(|index| Ok(unsafe { self.0.not_null()?.load(index) }.raw as i32)).collect()
    }
}

impl Out<super::Address> {
    /// For a `lockless` function, which has no [`Mpi`].
    pub fn get_address(&self) -> super::Address {
        // SAFETY: the C caller passed a place that holds this input.
        super::Address(unsafe { self.0.load(0) }.raw as usize)
    }
}
