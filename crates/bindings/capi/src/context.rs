//! A call in progress, which holds the global lock, and static state that the lock guards.

use std::cell::{RefCell, RefMut};
use std::ops::{Deref, DerefMut};

use rankwire_engine::{Call, GlobalLock};

use crate::abi::{Abi, Form};
use crate::handle::Handle;

static GLOBAL_LOCK: GlobalLock = GlobalLock::new();

/// A call in progress. It holds the global lock, which guards the handle tables as well as the engine.
pub struct Mpi {
    call: Call,
    pub abi: &'static Abi,
    /// Whether the `_c` form was called.
    pub large: bool,
    /// Whose handler hears of this call's error, if the arguments do not say: the owner of a failed request.
    pub(crate) error_owner: Handle,
    /// A callback's own error code, which this call returns unchanged; else 0.
    pub(crate) callback_code: i32,
}

impl Mpi {
    /// The caller checks that there is an engine.
    #[inline(always)]
    pub(crate) fn enter(Form { abi, large }: Form, name: &'static str) -> Self {
        // SAFETY: whatever is shared with the engine is reached only through an `Mpi`, and the program's code, which
        // may call again, runs only without the global lock.
        let call = unsafe { GLOBAL_LOCK.enter(name) };
        Self { call, abi, large, error_owner: Handle(0), callback_code: 0 }
    }
}

impl Deref for Mpi {
    type Target = Call;

    #[inline(always)]
    fn deref(&self) -> &Call {
        &self.call
    }
}

impl DerefMut for Mpi {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Call {
        &mut self.call
    }
}

/// Static state that the global lock guards.
pub struct Locked<T>(RefCell<T>);

// SAFETY: a borrow also borrows the `Mpi`, so its thread holds the global lock and cannot release it meanwhile.
unsafe impl<T> Sync for Locked<T> {}

impl<T> Locked<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    #[inline(always)]
    pub fn borrow<'a>(&'a self, _: &'a Mpi) -> RefMut<'a, T> {
        self.0.borrow_mut()
    }
}
