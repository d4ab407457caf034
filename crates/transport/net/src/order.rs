//! Putting one sender's packets back in order. UCX may spread them over several devices, so one can pass another.

use std::collections::HashMap;

pub struct Order<T> {
    next: u32,
    early: HashMap<u32, T>,
}

impl<T> Default for Order<T> {
    fn default() -> Self {
        Self { next: 0, early: HashMap::new() }
    }
}

impl<T> Order<T> {
    /// The packets whose turn has not come.
    pub fn take_early(&mut self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut self.early).into_values()
    }

    /// Lets `take` deal with packet number `sequence` if its turn has come and no other waits. True if it has.
    #[inline]
    pub fn offer(&mut self, sequence: u32, take: impl FnOnce() -> bool) -> bool {
        let is_taken = sequence == self.next && self.early.is_empty() && take();
        self.next = self.next.wrapping_add(is_taken.into());
        is_taken
    }

    /// Takes packet number `sequence`, and gives `deliver` every packet whose turn has now come.
    #[inline]
    pub fn accept(&mut self, sequence: u32, packet: T, mut deliver: impl FnMut(T)) {
        if sequence != self.next {
            self.early.insert(sequence, packet);
            return;
        }
        let mut due = Some(packet);
        while let Some(packet) = due {
            deliver(packet);
            self.next = self.next.wrapping_add(1);
            due = if self.early.is_empty() { None } else { self.early.remove(&self.next) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_come_out_in_order_across_the_wrap() {
        let (mut order, mut seen) = (Order { next: u32::MAX - 1, early: HashMap::new() }, String::new());
        for (sequence, packet) in [(0, 'c'), (u32::MAX, 'b'), (2, 'e'), (u32::MAX - 1, 'a')] {
            order.accept(sequence, packet, |packet| seen.push(packet));
        }
        assert_eq!(seen, "abc");
        order.accept(1, 'd', |packet| seen.push(packet));
        assert_eq!(seen, "abcde");
    }
}
