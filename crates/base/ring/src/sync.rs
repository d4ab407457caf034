//! Atomics and cells: the real ones, or loom's in this crate's tests.

#[cfg(test)]
pub use loom::{cell::UnsafeCell, sync::atomic::*};
#[cfg(not(test))]
pub use std::sync::atomic::*;

#[cfg(not(test))]
#[derive(Default)]
#[repr(transparent)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(test))]
impl<T> UnsafeCell<T> {
    #[inline(always)]
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline(always)]
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}
