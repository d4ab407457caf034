//! A queue that is one slice. A `VecDeque`'s wrapping costs as much as the rest of matching a message.

use std::ops::Deref;

/// The room of this many items that have left is kept before the rest move up.
const SLACK: usize = 256;

pub(super) struct Fifo<T> {
    items: Vec<T>,
    /// The items before this have left.
    start: usize,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self { items: Vec::new(), start: 0 }
    }
}

impl<T: Copy> Fifo<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, item: T) {
        self.items.push(item);
    }

    /// Costs as much as there are items before `position`.
    #[inline(always)]
    pub fn remove(&mut self, position: usize) -> T {
        let item = self.items[self.start + position];
        if position != 0 {
            self.items.copy_within(self.start..self.start + position, self.start + 1);
        }
        self.start += 1;
        if self.start >= SLACK && 2 * self.start >= self.items.len() {
            self.move_up();
        } else if self.start == self.items.len() {
            self.items.clear();
            self.start = 0;
        }
        item
    }

    /// Also lets go of the memory that a flood left behind.
    #[cold]
    fn move_up(&mut self) {
        self.items.drain(..std::mem::take(&mut self.start));
        self.items.shrink_to(2 * (self.items.len() + SLACK));
    }
}

impl<T> Deref for Fifo<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.items[self.start..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_vector_and_gives_memory_back() {
        let (mut random, mut fifo, mut plain) = (fastrand::Rng::with_seed(1), Fifo::default(), Vec::new());
        for number in 0..20_000 {
            if plain.is_empty() || random.u32(..10) < if number < 6000 { 9 } else { 3 } {
                fifo.push(number);
                plain.push(number);
            } else {
                let position = random.usize(..plain.len().min(3));
                assert_eq!(fifo.remove(position), plain.remove(position));
            }
            assert_eq!((&*fifo, fifo.is_empty()), (&*plain, plain.is_empty()));
        }
        assert!(fifo.items.capacity() < 8 * SLACK);
    }
}
