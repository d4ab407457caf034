//! What happens when a call fails: the error gets a code, and an error handler is called.

mod classes;
mod codes;

use rankwire_engine::{Error, ErrorClass, Result};
use rankwire_os::signal_safe::{flush_c_output, say};
use rankwire_runtime::job;

pub use codes::{Added, codes};

use crate::abi::Form;
use crate::args::{Callback, Passed};
use crate::context::{Locked, Mpi};
use crate::handle::{Handle, Kind};
use crate::objects::{AnyRef, ErrhandlerRef, Holds, Object, Pinned, kind};

pub enum Errhandler {
    /// `MPI_ERRORS_ARE_FATAL` and `MPI_ERRORS_ABORT`: no rank can go on once another has gone.
    Abort,
    Return,
    /// For objects of one kind.
    User(Kind, Callback),
}

impl Holds for kind::Errhandler {
    type Payload = Errhandler;
}

impl Errhandler {
    pub fn check_suits(&self, kind: Kind) -> Result<()> {
        match self {
            Self::User(own, _) if *own != kind => {
                let message = format!("the error handler was made for a {}, not a {}", own.noun(), kind.noun());
                Err(Error::new(ErrorClass::Errhandler, message))
            }
            _ => Ok(()),
        }
    }
}

/// The object whose error handler is called for a failure.
pub enum ErrorOwner {
    None,
    /// `MPI_FILE_NULL`.
    Files,
    Handle(Kind, Handle),
}

static OF_NULL_FILE: Locked<Option<Pinned<kind::Errhandler>>> = Locked::new(None);

pub(crate) fn predefine(mpi: &Mpi) {
    ErrhandlerRef::predefine(mpi, "", Handle::ERRORS_ARE_FATAL, Errhandler::Abort);
    ErrhandlerRef::predefine(mpi, "", Handle::ERRORS_ABORT, Errhandler::Abort);
    // MPICH's C++ bindings throw when a call returns an error under this one.
    ErrhandlerRef::predefine(mpi, "", Handle::ERRORS_THROW_EXCEPTIONS, Errhandler::Return);
    mpi.set_default_file_errhandler(ErrhandlerRef::predefine(mpi, "", Handle::ERRORS_RETURN, Errhandler::Return));
}

/// The code for an error of the call `name`.
pub(crate) fn error_code(form: Form, name: &str, error: Error) -> i32 {
    codes().issue(form.abi, error.class(), format!("{name}{}: {error}", if form.large { "_c" } else { "" }))
}

impl Mpi {
    pub(crate) fn set_default_file_errhandler(&self, handler: ErrhandlerRef) {
        *OF_NULL_FILE.borrow(self) = Some(handler.pinned());
    }

    /// No object means `MPI_FILE_NULL`.
    pub(crate) fn errhandler_of(&self, object: Option<&Object>) -> ErrhandlerRef {
        let own = object.map_or_else(|| OF_NULL_FILE.borrow(self).clone(), |object| object.errhandler.borrow().clone());
        own.map_or_else(|| self.initial_errhandler(), |own| (*own).clone())
    }

    fn initial_errhandler(&self) -> ErrhandlerRef {
        ErrhandlerRef::find(self, Handle::ERRORS_ARE_FATAL).expect("it is predefined")
    }

    /// The standard sends errors of no object to `MPI_COMM_SELF`, but programs older than MPI 4 set their handler on
    /// `MPI_COMM_WORLD` alone.
    fn fallback_communicator(&self) -> Option<AnyRef> {
        let own = self.find(Kind::Comm, Handle::COMM_SELF).filter(|own| own.errhandler.borrow().is_some());
        own.or_else(|| self.find(Kind::Comm, Handle::COMM_WORLD))
    }

    /// The handler for this call's error, and the handle to pass it.
    fn choose_errhandler(&self, error_owner: ErrorOwner, class: ErrorClass) -> (ErrhandlerRef, Handle) {
        let named = match error_owner {
            ErrorOwner::Handle(Kind::Errhandler, handle) => match ErrhandlerRef::find(self, handle) {
                Some(given) => {
                    let subject = if let Errhandler::User(kind, _) = *given { kind } else { Kind::Comm };
                    return (given, subject.null());
                }
                None => None,
            },
            ErrorOwner::Handle(kind, handle) => self.find(kind, handle),
            ErrorOwner::Files | ErrorOwner::None => None,
        };
        let is_of_files = matches!(error_owner, ErrorOwner::Files | ErrorOwner::Handle(Kind::File, _));
        let object = self.find(self.error_owner.kind().unwrap_or(Kind::Comm), self.error_owner).or(named);
        // MPICH gives every error of an object whose handler was never set to the fallback. We do so only where no
        // data is at stake, since code that counts on the fatal default checks no result.
        let is_of_argument = matches!(class, ErrorClass::Arg | ErrorClass::Keyval);
        let has_default = |object: &AnyRef| object.errhandler.borrow().is_none() && object.session().is_none();
        let defers = |object: &AnyRef| matches!(object.kind, Kind::Comm | Kind::Win) && has_default(object);
        let object = object.filter(|object| !(is_of_argument && defers(object)));
        match object.or_else(|| self.fallback_communicator().filter(|_| !is_of_files)) {
            Some(object) => (self.errhandler_of(Some(&object)), object.handle.get()),
            None if is_of_files => (self.errhandler_of(None), Handle::FILE_NULL),
            None => (self.initial_errhandler(), Handle::COMM_NULL),
        }
    }

    /// The code for an error of this call.
    pub(crate) fn code_for(&mut self, error: Error) -> i32 {
        match std::mem::take(&mut self.callback_code) {
            0 => error_code(Form { abi: self.abi, large: self.large }, self.name(), error),
            own => own,
        }
    }

    /// Returns the error's code as the handler leaves it, unless that ends the job.
    #[cold]
    pub(crate) fn raise(&mut self, error_owner: ErrorOwner, error: Error) -> i32 {
        let ((handler, subject), code) = (self.choose_errhandler(error_owner, error.class()), self.code_for(error));
        self.call_errhandler(&handler, subject, code)
    }

    /// Ends the job, which may not have been joined.
    pub(crate) fn abort(&mut self, code: i32, message: &str) -> ! {
        let speaker = job().map_or("rankwire".into(), |job| format!("rank {}", job.rank()));
        let abort = || {
            flush_c_output();
            say(&format!("{speaker}: {message}"));
            rankwire_stack::offer_for_error();
            rankwire_runtime::abort(code, "")
        };
        // With no job the program's exit handlers run, and they may call MPI.
        if job().is_some() { abort() } else { self.unlocked(abort) }
    }

    pub(crate) fn call_errhandler(&mut self, handler: &Errhandler, subject: Handle, mut code: i32) -> i32 {
        match handler {
            Errhandler::Return => {}
            Errhandler::User(kind, function) => {
                let mut subject = function.abi.encode(*kind, subject);
                code = codes().translate(code, self.abi, function.abi);
                function.call(self, &[Passed::pointer_to(&mut subject), Passed::pointer_to(&mut code)]);
                code = codes().translate(code, function.abi, self.abi);
            }
            Errhandler::Abort => {
                let text = codes().text(self.abi, code).ok().filter(|text| !text.is_empty());
                let status = codes().class(self.abi, code).unwrap_or(code);
                self.abort(status, &text.unwrap_or_else(|| format!("{}: error code {code}", self.name())))
            }
        }
        code
    }

    /// Turns what a callback returned into this call's result.
    pub fn check_callback(&mut self, callback: Callback, code: i32, which: &str) -> Result<()> {
        if code == self.abi.SUCCESS {
            return Ok(());
        }
        if codes().class(callback.abi, code).is_ok() {
            self.callback_code = codes().translate(code, callback.abi, self.abi);
        }
        Err(Error::new(ErrorClass::Other, format!("{which} returned {code}")))
    }
}
