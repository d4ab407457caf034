//! What differs between the binary interfaces: the constants, and how a handle is written. Every call and every
//! callback has its own [`Abi`], and nothing else in the core depends on one, so a process may use several.

use crate::addresses;
use crate::handle::{Handle, Kind, PREDEFINED, PREDEFINED_INDICES};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interface {
    Mpich,
    Standard,
    OpenMpi,
}

#[allow(non_snake_case, dead_code)]
mod generated {
    use super::{Handle, Interface, Kind};
    include!(concat!(env!("OUT_DIR"), "/abis.rs"));
}

pub use generated::*;

/// Which of a function's forms was called.
#[derive(Clone, Copy)]
pub struct Form {
    pub abi: &'static Abi,
    /// The `_c` form.
    pub large: bool,
}

impl Form {
    /// From an entry's first argument: the interface, above a bit for Fortran, above a bit for the large form.
    #[inline(always)]
    pub fn of(number: u32) -> Self {
        static ALL: [&Abi; 6] = [
            &MPICH,
            &Abi { fortran: true, ..MPICH },
            &STANDARD,
            &Abi { fortran: true, ..STANDARD },
            &OPEN_MPI,
            &Abi { fortran: true, ..OPEN_MPI },
        ];
        Self { abi: ALL[number as usize >> 1], large: number & 1 == 1 }
    }
}

/// Numbers below this are predefined handles, in an interface that does not number them as the core does.
const SMALL_NUMBERS: usize = 1024;

/// One such interface's numbers for the predefined handles, both ways round. Other handles are the same in all.
struct Numbering {
    to_core: [[u32; SMALL_NUMBERS]; Kind::COUNT],
    from_core: [[u32; PREDEFINED_INDICES]; Kind::COUNT],
}

static STANDARD_NUMBERING: Numbering = Numbering::new(STANDARD_HANDLES);
/// These are for Fortran. In C, Open MPI's predefined handles are addresses.
static OPEN_MPI_NUMBERING: Numbering = Numbering::new(OPEN_MPI_HANDLES);

/// `libmpi.so.40` calls this when it is loaded.
///
/// # Safety
/// `objects` has an address for each row of `OPEN_MPI_HANDLES`.
#[unsafe(no_mangle)]
unsafe extern "C" fn rankwire_open_mpi_objects(objects: *const [i64; OPEN_MPI_HANDLES.len()]) {
    // SAFETY: the library's list is generated from the same rows.
    for (&(kind, handle, _), &address) in OPEN_MPI_HANDLES.iter().zip(unsafe { &*objects }) {
        addresses::register(kind, handle, address);
    }
}

impl Numbering {
    /// A handle that the interface lacks keeps the core's number, and an unused number stays as it is.
    const fn new(numbers: &[(Kind, Handle, u32)]) -> Self {
        let (mut unchanged, mut at) = ([0; SMALL_NUMBERS], 0);
        while at < SMALL_NUMBERS {
            (unchanged[at], at) = (at as u32, at + 1);
        }
        let (mut to_core, mut from_core, mut at) = ([unchanged; Kind::COUNT], [[0; _]; _], 0);
        while at < PREDEFINED.len() {
            let (kind, _, handle) = PREDEFINED[at];
            (from_core[kind as usize][handle.predefined_index(kind)], at) = (handle.0, at + 1);
        }
        at = 0;
        while at < numbers.len() {
            let (kind, handle, number) = numbers[at];
            to_core[kind as usize][number as usize] = handle.0;
            (from_core[kind as usize][handle.predefined_index(kind)], at) = (number, at + 1);
        }
        Self { to_core, from_core }
    }
}

impl Abi {
    #[inline(always)]
    fn numbering(&self) -> Option<&'static Numbering> {
        match self.interface {
            Interface::Mpich => None,
            Interface::Standard => Some(&STANDARD_NUMBERING),
            Interface::OpenMpi => Some(&OPEN_MPI_NUMBERING),
        }
    }

    #[inline(always)]
    fn has_addresses(&self) -> bool {
        self.interface == Interface::OpenMpi && !self.fortran
    }

    /// Whether a handle of this kind has 64 bits rather than 32.
    #[inline(always)]
    pub fn is_wide(&self, kind: Kind) -> bool {
        !self.fortran && (self.interface != Interface::Mpich || kind == Kind::File)
    }

    /// The handle for one of Fortran's or of `MPI_Comm_toint`.
    #[inline(always)]
    pub fn decode_integer(&self, kind: Kind, number: u32) -> Handle {
        Handle(
            self.numbering().and_then(|it| it.to_core[kind as usize].get(number as usize).copied()).unwrap_or(number),
        )
    }

    #[inline(always)]
    pub fn encode_integer(&self, kind: Kind, handle: Handle) -> u32 {
        match self.numbering() {
            Some(numbering) if !handle.is_made(kind) => {
                numbering.from_core[kind as usize][handle.predefined_index(kind)]
            }
            _ => handle.0,
        }
    }

    /// The handle that the program has passed.
    #[inline(always)]
    pub fn decode(&self, kind: Kind, raw: i64) -> Handle {
        if self.has_addresses() { addresses::decode(raw) } else { self.decode_integer(kind, raw as u32) }
    }

    /// The handle that the program has passed by pointer.
    ///
    /// # Safety
    /// `place` points at a handle of this kind and interface.
    #[inline(always)]
    pub unsafe fn decode_at(&self, kind: Kind, place: i64) -> Handle {
        // SAFETY: `is_wide` gives the size of what it points at.
        self.decode(kind, unsafe {
            if self.is_wide(kind) { *(place as *const i64) } else { (*(place as *const u32)).into() }
        })
    }

    /// The handle as the program holds it.
    #[inline(always)]
    pub fn encode(&self, kind: Kind, handle: Handle) -> i64 {
        if self.has_addresses() { addresses::encode(kind, handle) } else { self.encode_integer(kind, handle).into() }
    }

    /// The same, for a handle that is known not to be predefined.
    #[inline(always)]
    pub fn encode_made(&self, handle: Handle) -> i64 {
        if self.has_addresses() { addresses::encode_made(handle) } else { handle.0.into() }
    }
}
