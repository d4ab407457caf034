//! C arguments as Rust values. A function in `api` names the type that it wants for each parameter, and [`FromArg`]
//! checks and converts, with the error class that the parameter's meaning has in `spec/`.
//!
//! These types trust the C caller as far as the standard does: a pointer that is not null is valid for what the
//! function's definition says, and for the length of the call. Only an entry can make one.

mod callback;
mod pointers;
mod scalars;
mod status;
mod text;

use rankwire_engine::{Error, ErrorClass, Result};

pub use callback::{Callback, Passed};
pub use pointers::{Array, InOut, Out};
pub use scalars::{Address, Rank, Tag, one_of};
pub use status::{RawStatus, StatusIn, StatusOut};
pub use text::TextOut;

use crate::abi::Abi;
use crate::context::Mpi;
use crate::handle::{Handle, Kind};

/// What the table says of a parameter.
pub struct Parameter {
    pub name: &'static str,
    pub class: ErrorClass,
    pub kind: Option<Kind>,
}

/// One argument, widened to 64 bits.
#[derive(Clone, Copy)]
pub struct Arg {
    pub(crate) abi: &'static Abi,
    pub(crate) raw: i64,
    /// For a pointer, whether what it points at has 64 bits rather than 32.
    wide: bool,
    pub(crate) parameter: &'static Parameter,
}

impl Arg {
    #[inline(always)]
    pub(crate) fn new(abi: &'static Abi, raw: i64, wide: bool, parameter: &'static Parameter) -> Self {
        Self { abi, raw, wide, parameter }
    }

    #[inline(always)]
    fn not_null(self) -> Result<Self> {
        if self.raw == 0 { Err(self.parameter.null_pointer()) } else { Ok(self) }
    }
}

impl Parameter {
    #[cold]
    fn null_pointer(&self) -> Error {
        Error::new(ErrorClass::Arg, format!("{} is a null pointer", self.name))
    }

    #[cold]
    fn refuse(&self, value: i64, why: &str) -> Error {
        Error::new(self.class, format!("{} is {value}, {why}", self.name))
    }
}

pub trait FromArg: Sized {
    /// # Safety
    /// `arg` is what a C caller passed for a parameter that this type suits. For a type that looks up an object, the
    /// thread holds an [`Mpi`].
    unsafe fn from_arg(arg: Arg) -> Result<Self>;

    /// Whether `Option<Self>` takes the argument as `None`.
    #[inline(always)]
    fn is_null(arg: Arg) -> bool {
        arg.raw == 0
    }
}

/// A value that can be stored for the caller.
pub trait IntoArg {
    /// Whether it is a pattern of bits rather than a number, so that it is never too large.
    const IS_HANDLE: bool = false;

    fn into_raw(self, place: Arg) -> i64;
}

impl<T: FromArg> FromArg for Option<T> {
    #[inline(always)]
    unsafe fn from_arg(arg: Arg) -> Result<Self> {
        // SAFETY: an argument that suits `Option<T>` suits `T` once it is not null.
        if T::is_null(arg) { Ok(None) } else { unsafe { T::from_arg(arg) }.map(Some) }
    }
}

/// An argument that matters only sometimes, such as at the root, and may otherwise be garbage.
pub struct Later<T>(Arg, std::marker::PhantomData<T>);

impl<T> FromArg for Later<T> {
    #[inline(always)]
    unsafe fn from_arg(arg: Arg) -> Result<Self> {
        Ok(Self(arg, std::marker::PhantomData))
    }
}

impl<T: FromArg> Later<T> {
    #[inline(always)]
    pub fn get(&self, _: &Mpi) -> Result<T> {
        // SAFETY: the argument came from an entry, and the thread holds an `Mpi`.
        unsafe { T::from_arg(self.0) }
    }
}

impl<T> Later<T> {
    /// The name of the constant, if this is a null handle.
    pub fn null_name(&self) -> Option<&'static str> {
        let kind = self.0.parameter.kind?;
        kind.name_of(kind.null()).filter(|_| self.0.abi.decode(kind, self.0.raw) == kind.null())
    }
}

/// An attribute key has no kind in the table, and is the same number in every interface.
impl FromArg for Handle {
    #[inline(always)]
    unsafe fn from_arg(Arg { abi, raw, parameter, .. }: Arg) -> Result<Self> {
        Ok(parameter.kind.map_or(Self(raw as u32), |kind| abi.decode(kind, raw)))
    }
}

impl IntoArg for Handle {
    const IS_HANDLE: bool = true;

    #[inline(always)]
    fn into_raw(self, Arg { abi, parameter, .. }: Arg) -> i64 {
        parameter.kind.map_or(self.0.into(), |kind| abi.encode(kind, self))
    }
}
