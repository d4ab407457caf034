//! The generated entries, and the two ways into the gate that must know the chapters.

use crate::abi::Form;
use crate::args::{Arg, FromArg, Parameter};
use crate::chapters::{datatypes, environment::start, operators, tool};
use crate::errors::{Culprit, error_code};
use crate::prelude::*;

impl Mpi {
    /// For a call that needs no engine. Every program's first call is one, so it makes the predefined objects.
    fn anytime(form: Form, name: &'static str) -> Self {
        let mpi = Self::enter(form, name);
        mpi.predefine_objects();
        mpi
    }

    #[cold]
    fn refuse_without_engine(&mut self) -> i32 {
        self.predefine_objects();
        let when = if start::has_ended() { "after MPI_Finalize" } else { "before MPI_Init" };
        self.raise(Culprit::Nobody, Error::new(ErrorClass::Other, format!("it was called {when}")))
    }

    fn predefine_objects(&self) {
        static DONE: Gated<bool> = Gated::new(false);
        if !std::mem::replace(&mut *DONE.borrow(self), true) {
            crate::errors::predefine(self);
            datatypes::predefine(self);
            operators::predefine(self);
            start::predefine(self);
        }
    }
}

pub use generated::*;

#[allow(unsafe_code, unsafe_op_in_unsafe_fn, non_snake_case, unused_variables, clippy::all)]
mod generated {
    use super::*;
    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}
