//! The generated entries, and their ways into the global lock. Most imports here serve the `with=` flags of `spec/`.

use rankwire_datatype::{Datatype, TypeClass};
use rankwire_engine::Mode;
use rankwire_file::Direction::{Read, Write};
use rankwire_file::Start::{Individual, Ordered, Shared};
use rankwire_rma::Window;

use crate::abi::{self, Form};
use crate::api::collectives::sides::{Typed, Varying};
use crate::api::files::access::{collective, independent};
use crate::api::{self, Packed, Reduction, Remote, Requests, Verb, datatypes, environment::start, operators};
use crate::args::{Arg, FromArg, Parameter};
use crate::errors::{ErrorOwner, error_code};
use crate::prelude::*;
use crate::{fast_path, watch};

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
        self.raise(ErrorOwner::None, start::not_started())
    }

    fn predefine_objects(&self) {
        static DONE: Locked<bool> = Locked::new(false);
        if !std::mem::replace(&mut *DONE.borrow(self), true) {
            crate::errors::predefine(self);
            datatypes::predefine(self);
            operators::predefine(self);
            start::predefine(self);
        }
    }
}

#[allow(unsafe_code, unsafe_op_in_unsafe_fn, non_snake_case, unused_imports, unused_variables, clippy::all)]
mod generated {
    use super::*;
    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}
