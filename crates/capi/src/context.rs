//! One call's hold on the library, and state that only such a hold can reach.

use std::cell::{RefCell, RefMut};
use std::ops::{Deref, DerefMut};

use rankwire_engine::{Call, Gate};

use crate::abi::{Abi, Form};
use crate::args::Address;
use crate::objects::Handle;

static GATE: Gate = Gate::new();

/// A call in progress. It is inside the gate, which guards the handle tables as well as the engine.
pub struct Mpi {
    call: Call,
    pub abi: &'static Abi,
    /// Whether the `_c` form was called.
    pub large: bool,
    /// Whose handler hears of this call's error, if the arguments do not say: the owner of a failed request.
    pub(crate) blamed: Handle,
    /// A callback's own error code, which this call returns unchanged; else 0.
    pub(crate) callback_code: i32,
}

impl Mpi {
    /// The caller checks that there is an engine.
    #[inline(always)]
    pub(crate) fn enter(Form { abi, large }: Form, name: &'static str) -> Self {
        // SAFETY: whatever is shared with the engine is reached only through an `Mpi`, and the program's code, which
        // may call again, runs only outside the gate.
        let call = unsafe { GATE.enter(name) };
        Self { call, abi, large, blamed: Handle(0), callback_code: 0 }
    }

    #[inline(always)]
    pub fn is_in_place(&self, address: Address) -> bool {
        address.0 as i64 == self.abi.IN_PLACE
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

/// A chapter's static state.
pub struct Gated<T>(RefCell<T>);

// SAFETY: only the thread inside the gate can borrow it, and it cannot leave the gate while the borrow lasts.
unsafe impl<T> Sync for Gated<T> {}

impl<T> Gated<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    #[inline(always)]
    pub fn borrow<'a>(&'a self, _: &'a Mpi) -> RefMut<'a, T> {
        self.0.borrow_mut()
    }
}
