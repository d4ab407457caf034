//! The table that resolves handles without hashing. A slot keeps its whole handle, so a handle that is garbage, of
//! another kind or stale finds nothing, until its slot has been reused 32 times.

use crate::handle::{Handle, Kind, PREDEFINED_SLOTS, SLOT_BITS};

const NO_SLOT: u32 = u32::MAX;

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
            kind.exhausted();
        }
        self.slots.push(Slot { handle: Handle(Handle::reserved(kind).0 | index), next_free: NO_SLOT, value: None });
        self.first_free = index;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
