//! What happens when a call fails: the error gets a code, and an error handler hears of it.

mod classes;
mod codes;

use rankwire_comm::job;
use rankwire_engine::{Error, ErrorClass, Result};

pub use codes::codes;

use crate::abi::Form;
use crate::args::Callback;
use crate::context::{Gated, Mpi};
use crate::objects::{AnyRef, ErrhandlerRef, Handle, Holds, Kind, Object, kind};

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

/// The argument whose error handler hears of a failure.
pub enum Culprit {
    Nobody,
    /// `MPI_FILE_NULL`.
    Files,
    Handle(Kind, i64),
}

static OF_NULL_FILE: Gated<Option<ErrhandlerRef>> = Gated::new(None);

pub(crate) fn predefine(mpi: &Mpi) {
    ErrhandlerRef::predefine(mpi, "", mpi.abi.ERRORS_ARE_FATAL, Errhandler::Abort);
    ErrhandlerRef::predefine(mpi, "", mpi.abi.ERRORS_ABORT, Errhandler::Abort);
    mpi.set_default_file_errhandler(ErrhandlerRef::predefine(mpi, "", mpi.abi.ERRORS_RETURN, Errhandler::Return));
}

/// The code for an error of the call `name`.
pub(crate) fn error_code(form: Form, name: &str, error: Error) -> i32 {
    codes().issue(form.abi, error.class(), format!("{name}{}: {error}", if form.large { "_c" } else { "" }))
}

/// Ends the process, and so the job, where no error can be returned.
#[cold]
pub(crate) fn fatal(error: &Error) -> ! {
    eprintln!("rankwire: {error}");
    std::process::abort()
}

impl Mpi {
    pub(crate) fn default_file_errhandler(&self) -> Option<ErrhandlerRef> {
        OF_NULL_FILE.borrow(self).clone()
    }

    pub(crate) fn set_default_file_errhandler(&self, handler: ErrhandlerRef) {
        *OF_NULL_FILE.borrow(self) = Some(handler);
    }

    /// No object means `MPI_FILE_NULL`.
    pub(crate) fn errhandler_of(&self, object: Option<&Object>) -> ErrhandlerRef {
        let own = object.map_or_else(|| self.default_file_errhandler(), |object| object.errhandler.borrow().clone());
        own.unwrap_or_else(|| self.initial_errhandler())
    }

    fn initial_errhandler(&self) -> ErrhandlerRef {
        ErrhandlerRef::find(self, self.abi.ERRORS_ARE_FATAL).expect("it is predefined")
    }

    /// The standard sends errors of no object to `MPI_COMM_SELF`, but programs older than MPI 4 set their handler on
    /// `MPI_COMM_WORLD` alone.
    fn fallback_communicator(&self) -> Option<AnyRef> {
        let own = self.find(Kind::Comm, self.abi.COMM_SELF).filter(|own| own.errhandler.borrow().is_some());
        own.or_else(|| self.find(Kind::Comm, self.abi.COMM_WORLD))
    }

    /// The handler for this call's error, and the handle to pass it.
    fn choose_errhandler(&self, culprit: Culprit) -> (ErrhandlerRef, Handle) {
        let named = match culprit {
            Culprit::Handle(Kind::Errhandler, raw) => match ErrhandlerRef::find(self, Handle(raw as u32)) {
                Some(given) => {
                    let subject = if let Errhandler::User(kind, _) = *given { kind } else { Kind::Comm };
                    return (given, self.abi.null(subject));
                }
                None => None,
            },
            Culprit::Handle(kind, raw) => self.find(kind, Handle(raw as u32)),
            Culprit::Files | Culprit::Nobody => None,
        };
        let is_of_files = matches!(culprit, Culprit::Files | Culprit::Handle(Kind::File, _));
        let object = self.find(self.blamed.kind().unwrap_or(Kind::Comm), self.blamed).or(named);
        match object.or_else(|| self.fallback_communicator().filter(|_| !is_of_files)) {
            Some(object) => (self.errhandler_of(Some(&object)), object.handle.get()),
            None if is_of_files => (self.errhandler_of(None), self.abi.FILE_NULL),
            None => (self.initial_errhandler(), self.abi.COMM_NULL),
        }
    }

    /// The code for an error of this call.
    pub(crate) fn code_for(&mut self, error: Error) -> i32 {
        match std::mem::take(&mut self.callback_code) {
            0 => error_code(Form { abi: self.abi, large: self.large }, self.name(), error),
            own => own,
        }
    }

    /// Returns the error's code, unless the handler ends the job.
    #[cold]
    pub(crate) fn raise(&mut self, culprit: Culprit, error: Error) -> i32 {
        let (code, (handler, subject)) = (self.code_for(error), self.choose_errhandler(culprit));
        self.call_errhandler(&handler, subject, code);
        code
    }

    /// Ends the job, which may not have been joined.
    pub(crate) fn abort(&mut self, code: i32, message: &str) -> ! {
        let speaker = job().map_or("rankwire".into(), |job| format!("rank {}", job.rank()));
        let abort = || rankwire_comm::abort(code, &format!("{speaker}: {message}"));
        // With no job the program's exit handlers run, and they may call MPI.
        if job().is_some() { abort() } else { self.outside(abort) }
    }

    pub(crate) fn call_errhandler(&mut self, handler: &Errhandler, subject: Handle, mut code: i32) {
        match handler {
            Errhandler::Return => {}
            Errhandler::User(_, function) => {
                let mut subject = i64::from(subject.0);
                function.call(self, &[Callback::pointer_to(&mut subject), Callback::pointer_to(&mut code)]);
            }
            Errhandler::Abort => {
                let text = codes().text(self.abi, code).ok().filter(|text| !text.is_empty());
                let status = codes().class(self.abi, code).unwrap_or(code);
                self.abort(status, &text.unwrap_or_else(|| format!("{}: error code {code}", self.name())))
            }
        }
    }

    /// Turns what a callback returned into this call's result.
    pub fn check_callback(&mut self, code: i32, which: &str) -> Result<()> {
        if code == self.abi.SUCCESS {
            return Ok(());
        }
        if codes().class(self.abi, code).is_ok() {
            self.callback_code = code;
        }
        Err(Error::new(ErrorClass::Other, format!("{which} returned {code}")))
    }
}
