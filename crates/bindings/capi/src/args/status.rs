//! `MPI_Status`. Every binary interface has three public integers in it, and two private ones for the length in bytes.
//! Open MPI has another for "cancelled", and some programs read both. Elsewhere that is the lowest bit of the two.

use rankwire_engine::{Error, ErrorClass, Result};

use super::{Arg, FromArg};
use crate::abi::{Abi, Interface};

/// A status without its error, in the constants of one binary interface.
#[derive(Clone, Copy, Debug)]
pub struct RawStatus {
    pub source: i32,
    pub tag: i32,
    pub bytes: u64,
    pub cancelled: bool,
}

impl RawStatus {
    #[inline(always)]
    pub fn empty(abi: &Abi) -> Self {
        Self { source: abi.ANY_SOURCE, tag: abi.ANY_TAG, bytes: 0, cancelled: false }
    }
}

/// A place for a status, or for an array of them. It is null if the program ignores it.
#[derive(Clone, Copy)]
pub struct StatusOut {
    words: *mut i32,
    pub abi: &'static Abi,
}

impl FromArg for StatusOut {
    #[inline(always)]
    unsafe fn from_arg(Arg { abi, raw, .. }: Arg) -> Result<Self> {
        // SAFETY: this type suits only a parameter that is a status.
        Ok(unsafe { Self::new(abi, raw) })
    }
}

impl StatusOut {
    /// A null pointer is ignored in every interface, since programs written for Open MPI pass one.
    ///
    /// # Safety
    /// `raw` is what a C caller passed for a status.
    #[inline(always)]
    pub(crate) unsafe fn new(abi: &'static Abi, raw: i64) -> Self {
        Self { words: if raw == abi.STATUS_IGNORE { 0 } else { raw } as *mut i32, abi }
    }

    #[inline(always)]
    pub fn ignored(abi: &'static Abi) -> Self {
        Self { words: std::ptr::null_mut(), abi }
    }

    #[inline(always)]
    pub fn is_ignored(self) -> bool {
        self.words.is_null()
    }

    /// One element of an array.
    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        let offset = if self.is_ignored() { 0 } else { index * self.abi.F_STATUS_SIZE as usize };
        Self { words: self.words.wrapping_add(offset), ..self }
    }

    #[inline(always)]
    fn length_word(self) -> i32 {
        match self.abi.interface {
            Interface::Mpich => 0,
            Interface::Standard => 3,
            Interface::OpenMpi => 4,
        }
    }

    #[inline(always)]
    fn cancelled_word(self) -> Option<i32> {
        (self.abi.interface == Interface::OpenMpi).then_some(3)
    }

    #[inline(always)]
    fn put(self, word: i32, value: i32) {
        if !self.is_ignored() {
            // SAFETY: the C caller passed a status, and `word` is within one.
            unsafe { self.words.add(word as usize).write(value) }
        }
    }

    /// Leaves the error as it is: only calls that complete several requests set that.
    #[inline(always)]
    pub fn set_raw(self, status: RawStatus) {
        let private = match self.cancelled_word() {
            Some(word) => {
                self.put(word, status.cancelled.into());
                status.bytes
            }
            None => status.bytes << 1 | u64::from(status.cancelled),
        };
        self.put(self.abi.F_SOURCE, status.source);
        self.put(self.abi.F_TAG, status.tag);
        self.put(self.length_word(), private as i32);
        self.put(self.length_word() + 1, (private >> 32) as i32);
    }

    /// For an operation that has a length but no source or tag.
    pub fn set_bytes(self, bytes: u64) {
        self.set_raw(RawStatus { bytes, ..RawStatus::empty(self.abi) });
    }

    pub fn set_error(self, code: i32) {
        self.put(self.abi.F_ERROR, code);
    }

    /// Lets `fill` write a status through a pointer, as a callback does, and reads it back.
    pub fn filled_by(abi: &'static Abi, fill: impl FnOnce(i64)) -> RawStatus {
        let mut words = [0; crate::abi::STANDARD.F_STATUS_SIZE as usize];
        let status = Self { words: words.as_mut_ptr(), abi };
        status.set_raw(RawStatus::empty(abi));
        fill(status.words.expose_provenance() as i64);
        StatusIn(status).get()
    }
}

/// A status that the program hands back, to be read or changed.
#[derive(Clone, Copy)]
pub struct StatusIn(pub StatusOut);

impl FromArg for StatusIn {
    unsafe fn from_arg(arg: Arg) -> Result<Self> {
        // SAFETY: both types suit the same parameters.
        let status = unsafe { StatusOut::from_arg(arg) }?;
        if status.is_ignored() {
            let message = format!("{} is null or MPI_STATUS_IGNORE: pass a real status", arg.parameter.name);
            return Err(Error::new(ErrorClass::Arg, message));
        }
        Ok(Self(status))
    }
}

impl StatusIn {
    fn word(self, word: i32) -> i32 {
        // SAFETY: the pointer is not null, so it is a status, and `word` is within one.
        unsafe { self.0.words.add(word as usize).read() }
    }

    pub fn get(self) -> RawStatus {
        let (abi, first) = (self.0.abi, self.0.length_word());
        let private = u64::from(self.word(first) as u32) | u64::from(self.word(first + 1) as u32) << 32;
        let (source, tag) = (self.word(abi.F_SOURCE), self.word(abi.F_TAG));
        match self.0.cancelled_word() {
            Some(word) => RawStatus { source, tag, bytes: private, cancelled: self.word(word) != 0 },
            None => RawStatus { source, tag, bytes: private >> 1, cancelled: private & 1 == 1 },
        }
    }

    pub fn error(self) -> i32 {
        self.word(self.0.abi.F_ERROR)
    }

    pub fn change(self, change: impl FnOnce(&mut RawStatus)) -> Result<()> {
        let mut status = self.get();
        change(&mut status);
        self.0.set_raw(status);
        Ok(())
    }
}
