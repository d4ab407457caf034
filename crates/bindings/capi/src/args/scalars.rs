//! Arguments passed by value.

use rankwire_engine::{Error, ErrorClass, Result};

use super::{Arg, FromArg, IntoArg, Parameter};

macro_rules! unchecked {
    ($($type:ty: $from:expr;)*) => {$(
        impl FromArg for $type {
            #[inline(always)]
            unsafe fn from_arg(arg: Arg) -> Result<Self> {
                Ok($from(arg.raw))
            }
        }
    )*};
}

unchecked! {
    i64: |raw| raw;
    bool: |raw| raw != 0;
    Address: |raw| Address(raw as usize);
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl FromArg for $type {
            #[inline(always)]
            unsafe fn from_arg(arg: Arg) -> Result<Self> {
                Self::try_from(arg.raw).map_err(|_| out_of_range(arg.parameter, arg.raw))
            }
        }

        impl IntoArg for $type {
            #[inline(always)]
            fn into_raw(self, _: Arg) -> i64 {
                self as i64
            }
        }
    )*};
}

numbers!(i32, u32, u64, usize);

#[cold]
fn out_of_range(parameter: &Parameter, value: i64) -> Error {
    parameter.refuse(value, if value < 0 { "and must not be negative" } else { "which is too large" })
}

impl IntoArg for i64 {
    fn into_raw(self, _: Arg) -> i64 {
        self
    }
}

impl IntoArg for bool {
    #[inline(always)]
    fn into_raw(self, _: Arg) -> i64 {
        self.into()
    }
}

/// A pointer that the C interface itself does not follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub usize);

impl IntoArg for Address {
    fn into_raw(self, _: Arg) -> i64 {
        self.0 as i64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    /// Not yet checked against a group; it may be negative.
    Is(i32),
    Any,
    Null,
    Root,
}

impl FromArg for Rank {
    #[inline(always)]
    unsafe fn from_arg(arg: Arg) -> Result<Self> {
        Ok(match arg.raw as i32 {
            rank @ 0.. => Self::Is(rank),
            special if special == arg.abi.ANY_SOURCE => Self::Any,
            special if special == arg.abi.PROC_NULL => Self::Null,
            special if special == arg.abi.ROOT => Self::Root,
            negative => Self::Is(negative),
        })
    }
}

impl IntoArg for Rank {
    #[inline(always)]
    fn into_raw(self, Arg { abi, .. }: Arg) -> i64 {
        i64::from(match self {
            Self::Is(rank) => rank,
            Self::Any => abi.ANY_SOURCE,
            Self::Null => abi.PROC_NULL,
            Self::Root => abi.ROOT,
        })
    }
}

impl Rank {
    /// One of `size` processes.
    #[inline(always)]
    pub fn member(self, size: usize) -> Result<u32> {
        match self {
            Self::Is(rank) if (rank as usize) < size => Ok(rank as u32),
            _ => Err(self.outside(size)),
        }
    }

    /// One of `size` processes, or `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn or_null(self, size: usize) -> Result<Option<u32>> {
        if self == Self::Null { Ok(None) } else { self.member(size).map(Some) }
    }

    /// As [`member`](Self::member), with the error class of a bad root.
    #[inline(always)]
    pub fn root(self, size: usize) -> Result<u32> {
        self.member(size).map_err(|error| Error::new(ErrorClass::Root, format!("the root {error}")))
    }

    #[cold]
    fn outside(self, size: usize) -> Error {
        let rank = match self {
            Self::Is(rank) => format!("rank {rank}"),
            Self::Any => "MPI_ANY_SOURCE".into(),
            Self::Null => "MPI_PROC_NULL".into(),
            Self::Root => "MPI_ROOT".into(),
        };
        let message = format!("{rank} is not valid here: the ranks are 0 to {}", size as i64 - 1);
        Error::new(ErrorClass::Rank, message)
    }
}

/// A tag that a message can carry. As `Option<Tag>`, `None` is `MPI_ANY_TAG`.
#[derive(Clone, Copy, Debug)]
pub struct Tag(pub i32);

impl Tag {
    /// `MPI_TAG_UB`.
    pub const LARGEST: i32 = i32::MAX;
}

impl From<Tag> for rankwire_engine::Tag {
    #[inline(always)]
    fn from(tag: Tag) -> Self {
        Self(tag.0)
    }
}

impl FromArg for Tag {
    #[inline(always)]
    unsafe fn from_arg(arg: Arg) -> Result<Self> {
        match arg.raw as i32 {
            tag @ 0..=Self::LARGEST => Ok(Self(tag)),
            _ => Err(arg.parameter.refuse(arg.raw, "and must be from 0 to 2147483647 (MPI_TAG_UB)")),
        }
    }

    #[inline(always)]
    fn is_null(arg: Arg) -> bool {
        arg.raw as i32 == arg.abi.ANY_TAG
    }
}

/// What `value` stands for, among the constants whose names begin with `family`.
pub fn one_of<T: Copy>(constants: &[(i32, T)], value: i32, parameter: &str, family: &str) -> Result<T> {
    constants.iter().find(|(own, _)| *own == value).map(|(_, meaning)| *meaning).ok_or_else(|| {
        let message = format!("{parameter} is {value}, which is none of the {family} constants");
        Error::new(ErrorClass::Arg, message)
    })
}
