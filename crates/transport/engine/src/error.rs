//! Errors: one of the standard's classes, and a message that names the value and the remedy.

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The standard's error classes, without the `MPI_ERR_` prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::CheckedBitPattern)]
#[repr(u8)]
#[non_exhaustive]
#[rustfmt::skip]
pub enum ErrorClass {
    Buffer, Count, Type, Tag, Comm, Rank, Request, Root, Group, Op, Topology, Dims, Arg, Unknown, Truncate, Other,
    Intern, Pending, InStatus, Access, Amode, Assert, BadFile, Base, Conversion, Disp, DupDatarep, FileExists,
    FileInUse, File, InfoKey, InfoNokey, InfoValue, Info, Io, Keyval, Locktype, Name, NoMem, NotSame, NoSpace,
    NoSuchFile, Port, Quota, ReadOnly, RmaAttach, RmaConflict, RmaRange, RmaShared, RmaSync, Service, Size, Spawn,
    UnsupportedDatarep, UnsupportedOperation, Win, RmaFlavor, ProcAborted, ValueTooLarge, Session, Errhandler, Abi,
}

/// One pointer wide, so that a `Result` comes back in registers.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.message())]
pub struct Error(Box<(ErrorClass, String)>);

impl Error {
    #[cold]
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self(Box::new((class, message.into())))
    }

    pub fn class(&self) -> ErrorClass {
        self.0.0
    }

    pub fn message(&self) -> &str {
        &self.0.1
    }
}

impl From<rankwire_datatype::Error> for Error {
    fn from(error: rankwire_datatype::Error) -> Self {
        use rankwire_datatype::ErrorKind;
        let class = match error.kind {
            ErrorKind::Arg => ErrorClass::Arg,
            ErrorKind::Count => ErrorClass::Count,
            ErrorKind::Type => ErrorClass::Type,
            ErrorKind::Op => ErrorClass::Op,
            ErrorKind::Conversion => ErrorClass::Conversion,
        };
        Self::new(class, error.message)
    }
}

impl From<rankwire_gpu::Error> for Error {
    fn from(error: rankwire_gpu::Error) -> Self {
        Self::new(ErrorClass::Other, error.to_string())
    }
}

impl From<rankwire_settings::BadSetting> for Error {
    fn from(error: rankwire_settings::BadSetting) -> Self {
        Self::new(ErrorClass::Other, error.to_string())
    }
}
