//! The standard's error classes: each one's constant and description.

use rankwire_engine::ErrorClass;

use crate::abi::{Abi, Interface};

pub struct Class {
    pub number: i32,
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! classes {
    ($($class:ident $constant:ident $text:literal,)* ; $($other:ident $other_text:literal,)*) => {
        pub fn number(abi: &Abi, class: ErrorClass) -> i32 {
            match class { $(ErrorClass::$class => abi.$constant,)* _ => abi.ERR_OTHER }
        }

        pub fn all(abi: &Abi) -> impl Iterator<Item = Class> {
            let all = [
                $((abi.$constant, concat!("MPI_", stringify!($constant)), $text),)*
                $((abi.$other, concat!("MPI_", stringify!($other)), $other_text),)*
            ];
            all.into_iter().chain(fault_tolerance(abi)).map(|(number, name, text)| Class { number, name, text })
        }
    };
}

pub fn describe(abi: &Abi, number: i32) -> Option<Class> {
    all(abi).find(|class| class.number == number)
}

/// Programs built for MPICH or Open MPI may ask about these, though no call here returns one.
fn fault_tolerance(abi: &Abi) -> impl Iterator<Item = (i32, &'static str, &'static str)> {
    let numbers = match abi.interface {
        Interface::Mpich => 101..104,
        Interface::Standard => 0..0,
        Interface::OpenMpi => 75..78,
    };
    let rows = [
        ("MPIX_ERR_PROC_FAILED", "a process failed"),
        ("MPIX_ERR_PROC_FAILED_PENDING", "a possible sender failed"),
        ("MPIX_ERR_REVOKED", "the communicator was revoked"),
    ];
    numbers.zip(rows).map(|(number, (name, text))| (number, name, text))
}

classes! {
    Abi ERR_ABI "the binary interface does not allow this",
    Access ERR_ACCESS "permission denied",
    Amode ERR_AMODE "invalid access mode",
    Arg ERR_ARG "invalid argument",
    Assert ERR_ASSERT "invalid assertion",
    BadFile ERR_BAD_FILE "invalid file name",
    Base ERR_BASE "invalid base address",
    Buffer ERR_BUFFER "invalid buffer",
    Comm ERR_COMM "invalid communicator",
    Conversion ERR_CONVERSION "data could not be converted",
    Count ERR_COUNT "invalid count",
    Dims ERR_DIMS "invalid dimensions",
    Disp ERR_DISP "invalid displacement",
    DupDatarep ERR_DUP_DATAREP "the data representation exists already",
    Errhandler ERR_ERRHANDLER "invalid error handler",
    File ERR_FILE "invalid file handle",
    FileExists ERR_FILE_EXISTS "the file exists",
    FileInUse ERR_FILE_IN_USE "the file is in use",
    Group ERR_GROUP "invalid group",
    InStatus ERR_IN_STATUS "the statuses hold the errors",
    Info ERR_INFO "invalid info object",
    InfoKey ERR_INFO_KEY "invalid info key",
    InfoNokey ERR_INFO_NOKEY "no such info key",
    InfoValue ERR_INFO_VALUE "invalid info value",
    Intern ERR_INTERN "a fault in the MPI library",
    Io ERR_IO "input or output failed",
    Keyval ERR_KEYVAL "invalid attribute key",
    Locktype ERR_LOCKTYPE "invalid lock type",
    Name ERR_NAME "no such service name",
    NoMem ERR_NO_MEM "out of memory",
    NoSpace ERR_NO_SPACE "no space left",
    NoSuchFile ERR_NO_SUCH_FILE "no such file",
    NotSame ERR_NOT_SAME "the processes disagree on a collective call",
    Op ERR_OP "invalid operator",
    Other ERR_OTHER "an error of no other class",
    Pending ERR_PENDING "the request is still pending",
    Port ERR_PORT "invalid port name",
    ProcAborted ERR_PROC_ABORTED "a peer has aborted",
    Quota ERR_QUOTA "quota exceeded",
    Rank ERR_RANK "invalid rank",
    ReadOnly ERR_READ_ONLY "the file is read-only",
    Request ERR_REQUEST "invalid request",
    RmaAttach ERR_RMA_ATTACH "the memory cannot be attached",
    RmaConflict ERR_RMA_CONFLICT "conflicting accesses to a window",
    RmaFlavor ERR_RMA_FLAVOR "the wrong kind of window",
    RmaRange ERR_RMA_RANGE "an access outside the window",
    RmaShared ERR_RMA_SHARED "the memory cannot be shared",
    RmaSync ERR_RMA_SYNC "wrong synchronisation of a window",
    Root ERR_ROOT "invalid root",
    Service ERR_SERVICE "invalid service name",
    Session ERR_SESSION "invalid session",
    Size ERR_SIZE "invalid size",
    Spawn ERR_SPAWN "processes could not be started",
    Tag ERR_TAG "invalid tag",
    Topology ERR_TOPOLOGY "invalid topology",
    Truncate ERR_TRUNCATE "the message was truncated",
    Type ERR_TYPE "invalid datatype",
    Unknown ERR_UNKNOWN "unknown error",
    UnsupportedDatarep ERR_UNSUPPORTED_DATAREP "unsupported data representation",
    UnsupportedOperation ERR_UNSUPPORTED_OPERATION "unsupported operation",
    ValueTooLarge ERR_VALUE_TOO_LARGE "the value is too large to store",
    Win ERR_WIN "invalid window",
    ;
    SUCCESS "no error",
    ERR_LASTCODE "the last error code",
    T_ERR_CANNOT_INIT "the tool interface cannot start now",
    T_ERR_CVAR_SET_NEVER "the control variable can never be set",
    T_ERR_CVAR_SET_NOT_NOW "the control variable cannot be set now",
    T_ERR_INVALID "invalid use of the tool interface",
    T_ERR_INVALID_HANDLE "invalid tool handle",
    T_ERR_INVALID_INDEX "invalid index",
    T_ERR_INVALID_ITEM "invalid item",
    T_ERR_INVALID_NAME "no such variable or category",
    T_ERR_INVALID_SESSION "invalid tool session",
    T_ERR_MEMORY "out of memory",
    T_ERR_NOT_ACCESSIBLE "not accessible now",
    T_ERR_NOT_INITIALIZED "MPI_T_init_thread has not been called",
    T_ERR_NOT_SUPPORTED "not supported",
    T_ERR_OUT_OF_HANDLES "no tool handles are left",
    T_ERR_OUT_OF_SESSIONS "no tool sessions are left",
    T_ERR_PVAR_NO_ATOMIC "the variable cannot be read and reset at once",
    T_ERR_PVAR_NO_STARTSTOP "the variable cannot be started or stopped",
    T_ERR_PVAR_NO_WRITE "the variable cannot be written or reset",
}
