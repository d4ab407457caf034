//! Handles as the core sees them, whatever the binary interface.
//!
//! A predefined handle has MPICH's number. One that the library makes has a prefix for its kind in the top five bits,
//! then a count of its slot's uses, and then the slot in that kind's table.

use rankwire_engine::{Error, ErrorClass};

pub const SLOT_BITS: u32 = 22;
pub const KIND_SHIFT: u32 = 27;
/// The first slots of a table are for predefined handles.
pub const PREDEFINED_SLOTS: usize = 256;
/// Those slots, and a place for the null handle, which may share its slot with another.
pub const PREDEFINED_INDICES: usize = PREDEFINED_SLOTS + 1;
/// The prefix of a handle that holds an engine's request id.
pub const PLAIN_REQUEST: u32 = 31;
/// The other prefixes that none of MPICH's predefined handles has.
const PREFIXES: [u32; 16] = [18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 14, 15, 16];

const _: () = assert!(Kind::COUNT <= PREFIXES.len(), "another kind of object needs a bit from the slot or its count");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(pub u32);

include!(concat!(env!("OUT_DIR"), "/handles.rs"));

macro_rules! kinds {
    ($($kind:ident $noun:literal $class:ident $null:expr,)*) => {
        /// The kinds of object that have handles.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind { $($kind,)* }

        impl Kind {
            pub const COUNT: usize = [$($noun),*].len();
            const ALL: [Self; Self::COUNT] = [$(Self::$kind),*];

            pub fn noun(self) -> &'static str {
                match self { $(Self::$kind => $noun,)* }
            }

            /// The class of the error for a bad handle.
            pub fn error_class(self) -> ErrorClass {
                match self { $(Self::$kind => ErrorClass::$class,)* }
            }

            #[inline(always)]
            pub const fn null(self) -> Handle {
                match self { $(Self::$kind => $null,)* }
            }
        }
    };
}

kinds! {
    Comm "communicator" Comm Handle::COMM_NULL,
    Datatype "datatype" Type Handle::DATATYPE_NULL,
    Errhandler "error handler" Errhandler Handle::ERRHANDLER_NULL,
    File "file" File Handle::FILE_NULL,
    Group "group" Group Handle::GROUP_NULL,
    Info "info object" Info Handle::INFO_NULL,
    Keyval "attribute key" Keyval Handle(0),
    Message "message" Request Handle::MESSAGE_NULL,
    Op "operator" Op Handle::OP_NULL,
    Request "request" Request Handle::REQUEST_NULL,
    Session "session" Session Handle::SESSION_NULL,
    Stream "stream" Arg Handle::STREAM_NULL,
    Win "window" Win Handle::WIN_NULL,
}

impl Kind {
    #[inline(always)]
    const fn prefix(self) -> u32 {
        PREFIXES[self as usize]
    }

    /// The predefined handles of this kind, with their C names.
    pub fn predefined(self) -> impl Iterator<Item = (&'static str, Handle)> {
        PREDEFINED.iter().filter(move |row| row.0 == self).map(|row| (row.1, row.2))
    }

    /// The C name of a predefined handle.
    pub fn name_of(self, handle: Handle) -> Option<&'static str> {
        self.predefined().find(|row| row.1 == handle).map(|row| row.0)
    }

    /// Ends the process, and so the job, when no handle is left.
    #[cold]
    pub fn exhausted(self) -> ! {
        let limit = (1 << SLOT_BITS) - PREDEFINED_SLOTS;
        eprintln!("rankwire: the program holds {limit} {}s, the limit: free some", self.noun());
        std::process::abort()
    }

    /// The error for a handle that resolves to nothing.
    #[cold]
    pub fn invalid(self, name: &str, handle: Handle) -> Error {
        let noun = self.noun();
        let message = match self.name_of(handle) {
            Some(constant) if handle == self.null() => format!("{name} is {constant}, and a real {noun} is needed"),
            Some(constant) => {
                format!("{name} is {constant}, which does not exist before MPI_Init or after MPI_Finalize")
            }
            None => format!("{name} is {:#x}, which is no {noun}: it was freed already, or never made", handle.0),
        };
        Error::new(self.error_class(), message)
    }
}

impl Handle {
    /// A handle of the library's own that no table gives out.
    pub const fn reserved(kind: Kind) -> Self {
        Self(kind.prefix() << KIND_SHIFT)
    }

    /// Whether the library made it, as a handle of this kind.
    #[inline(always)]
    pub const fn is_made(self, kind: Kind) -> bool {
        let prefix = self.0 >> KIND_SHIFT;
        prefix == kind.prefix() || matches!(kind, Kind::Request) && prefix == PLAIN_REQUEST
    }

    #[inline(always)]
    pub const fn slot(self, kind: Kind) -> usize {
        let made = self.is_made(kind);
        (if made { self.0 % (1 << SLOT_BITS) } else { (self.0 ^ self.0 >> 24) % PREDEFINED_SLOTS as u32 }) as usize
    }

    /// A number below `PREDEFINED_INDICES` that no other predefined handle of the kind has.
    #[inline(always)]
    pub const fn predefined_index(self, kind: Kind) -> usize {
        if self.0 == kind.null().0 { PREDEFINED_SLOTS } else { self.slot(kind) % PREDEFINED_SLOTS }
    }

    /// `None` for a predefined handle.
    pub fn kind(self) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| self.is_made(*kind))
    }

    /// The next handle for the same slot.
    #[inline(always)]
    pub fn successor(self) -> Self {
        let below_kind = (1 << KIND_SHIFT) - 1;
        Self(self.0 & !below_kind | self.0.wrapping_add(1 << SLOT_BITS) & below_kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn predefined_handles_have_prefixes_and_slots_of_their_own() {
        for &(kind, name, handle) in PREDEFINED {
            assert!(!PREFIXES.contains(&(handle.0 >> KIND_SHIFT)), "{name}");
            let shares = |other: Handle| other != handle && other.slot(kind) == handle.slot(kind);
            let clash = kind.predefined().find(|(_, other)| shares(*other) && *other != kind.null());
            assert!(clash.is_none() || handle == kind.null(), "{name} and {clash:?}");
        }
    }
}
