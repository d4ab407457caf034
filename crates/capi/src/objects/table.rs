//! Handles, and the table that resolves them without hashing.
//!
//! A handle has 32 bits in both binary interfaces. One that the library makes holds its kind, its slot, and a count of
//! the slot's uses; a predefined one maps to one of the first 256 slots. A slot keeps its whole handle, so a handle
//! that is garbage, of another kind or stale finds nothing, until its slot has been reused 32 times.

use rankwire_engine::{Error, ErrorClass};

use super::Kind;

pub const SLOT_BITS: u32 = 22;
pub const KIND_SHIFT: u32 = 27;
const PREDEFINED_SLOTS: usize = 256;
const NO_SLOT: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(pub u32);

impl Kind {
    /// The top five bits of this kind's handles. MPICH's predefined handles begin with 0 or with `10001`.
    const fn prefix(self) -> u32 {
        0b10010 + self as u32
    }
}

impl Handle {
    /// A handle of the library's own that no table gives out.
    pub const fn reserved(kind: Kind) -> Self {
        Self(kind.prefix() << KIND_SHIFT)
    }

    #[inline(always)]
    fn slot(self, kind: Kind) -> usize {
        let made = self.0 >> KIND_SHIFT == kind.prefix();
        (if made { self.0 % (1 << SLOT_BITS) } else { (self.0 ^ self.0 >> 24) % PREDEFINED_SLOTS as u32 }) as usize
    }

    /// `None` for a predefined handle.
    pub fn kind(self) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| kind.prefix() == self.0 >> KIND_SHIFT)
    }

    pub fn is_predefined(self, kind: Kind) -> bool {
        self.slot(kind) < PREDEFINED_SLOTS
    }

    /// The next handle for the same slot.
    #[inline(always)]
    fn successor(self) -> Self {
        let below_kind = (1 << KIND_SHIFT) - 1;
        Self(self.0 & !below_kind | self.0.wrapping_add(1 << SLOT_BITS) & below_kind)
    }
}

struct Slot<T> {
    handle: Handle,
    next_free: u32,
    value: Option<T>,
}

/// The values of one kind. Every method takes that kind, which is a constant where it matters.
pub struct Table<T> {
    slots: Vec<Slot<T>>,
    first_free: u32,
}

impl<T> Table<T> {
    pub const fn new() -> Self {
        Self { slots: Vec::new(), first_free: NO_SLOT }
    }

    #[inline(always)]
    pub fn get(&mut self, kind: Kind, handle: Handle) -> Option<&mut T> {
        self.slots.get_mut(handle.slot(kind)).filter(|slot| slot.handle == handle)?.value.as_mut()
    }

    #[inline(always)]
    pub fn insert(&mut self, kind: Kind, value: T) -> Handle {
        if self.first_free == NO_SLOT {
            self.grow(kind);
        }
        let slot = &mut self.slots[self.first_free as usize];
        self.first_free = slot.next_free;
        // A free slot holds nothing; forgetting it spares the test for a destructor.
        std::mem::forget(slot.value.replace(value));
        slot.handle
    }

    pub fn insert_predefined(&mut self, kind: Kind, handle: Handle, value: T) {
        self.make_predefined_slots();
        self.slots[handle.slot(kind)] = Slot { handle, next_free: NO_SLOT, value: Some(value) };
    }

    #[inline(always)]
    pub fn remove(&mut self, kind: Kind, handle: Handle) -> Option<T> {
        let index = handle.slot(kind);
        let slot = self.slots.get_mut(index).filter(|slot| slot.handle == handle)?;
        let value = slot.value.take()?;
        if index >= PREDEFINED_SLOTS {
            slot.handle = handle.successor();
            slot.next_free = std::mem::replace(&mut self.first_free, index as u32);
        }
        Some(value)
    }

    fn make_predefined_slots(&mut self) {
        if self.slots.is_empty() {
            self.slots.resize_with(PREDEFINED_SLOTS, || Slot { handle: Handle(0), next_free: NO_SLOT, value: None });
        }
    }

    #[cold]
    fn grow(&mut self, kind: Kind) {
        self.make_predefined_slots();
        let index = self.slots.len() as u32;
        if index >> SLOT_BITS != 0 {
            crate::errors::fatal(&exhausted(kind));
        }
        self.slots.push(Slot { handle: Handle(Handle::reserved(kind).0 | index), next_free: NO_SLOT, value: None });
        self.first_free = index;
    }
}

pub fn exhausted(kind: Kind) -> Error {
    let limit = (1 << SLOT_BITS) - PREDEFINED_SLOTS;
    Error::new(ErrorClass::NoMem, format!("the program holds {limit} {}s, the limit: free some", kind.noun()))
}

/// The error for a handle that resolves to nothing.
#[cold]
pub fn invalid(abi: &crate::abi::Abi, kind: Kind, name: &str, handle: Handle) -> Error {
    let noun = kind.noun();
    let message = match abi.predefined(kind).find(|(_, known)| *known == handle) {
        Some((constant, _)) if handle == abi.null(kind) => format!("{name} is {constant}, and a real {noun} is needed"),
        Some((constant, _)) => {
            format!("{name} is {constant}, which does not exist before MPI_Init or after MPI_Finalize")
        }
        None => format!("{name} is {:#x}, which is no {noun}: it was freed already, or never made", handle.0),
    };
    Error::new(kind.error_class(), message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::{MPICH, STANDARD};

    #[test]
    fn predefined_handles_have_slots_of_their_own() {
        for abi in [&MPICH, &STANDARD] {
            for &(kind, name, handle) in abi.predefined {
                let shares = |other: Handle| other != handle && other.slot(kind) == handle.slot(kind);
                let clash = abi.predefined(kind).find(|(_, other)| shares(*other) && *other != abi.null(kind));
                assert!(handle.is_predefined(kind), "{name}");
                assert!(clash.is_none() || handle == abi.null(kind), "{name} and {clash:?}");
            }
        }
    }

    #[test]
    fn a_slot_is_reused_and_its_old_handles_are_refused() {
        let mut table = Table::new();
        let first = table.insert(Kind::Win, 0);
        assert_eq!(table.remove(Kind::Win, first), Some(0));
        for value in 1..32 {
            let handle = table.insert(Kind::Win, value);
            assert_eq!(table.get(Kind::Win, first), None);
            assert_eq!(table.remove(Kind::Win, handle), Some(value));
            assert_eq!(table.remove(Kind::Win, handle), None);
        }
        assert_eq!(table.slots.len(), PREDEFINED_SLOTS + 1);
    }
}
