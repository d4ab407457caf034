//! An exchange in which only the two ends know a block's length, and the sender says how each block travels.
//!
//! Cost: one post, of which each reader touches only its own part.

use crate::layout::Step;
use crate::phase::Phase;
use crate::process::{Process, Stop};
use crate::signature::Signature;

/// What one member has for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// A block of up to [`Phase::longest_part`], which the post carries.
    Bytes { start: *const u8, len: usize },
    /// A block for the receiver to copy from the sender's memory.
    Address { start: u64, len: usize },
    /// A block that comes in a message.
    Message { len: usize },
}

/// A part starts with a word that holds its length and, in two bits, its variant. Its bytes or its address follow.
const WORD: usize = size_of::<u64>();

impl<P: Process> Phase<'_, P> {
    pub fn longest_part(&self) -> usize {
        self.segment.short.saturating_sub(WORD) / WORD * WORD
    }

    /// Posts `part(member)` for each other member. With `lengths_agree`, readers check the call's length as usual, and no
    /// part may carry bytes. Otherwise the signature tells them the distance between parts instead.
    ///
    /// # Safety
    /// Every [`Part::Bytes`] is readable.
    pub async unsafe fn post_parts(
        &mut self,
        step: Step,
        lengths_agree: bool,
        part: impl Fn(usize) -> Part,
    ) -> Result<(), Stop> {
        let carried = |member| if let Part::Bytes { len, .. } = part(member) { len } else { 0 };
        let longest = self.segment.others().map(carried).max().unwrap_or(0);
        assert!(longest <= if lengths_agree { 0 } else { self.longest_part() });
        let pitch = WORD + longest.max(WORD).next_multiple_of(WORD);
        let room = self.room(step, pitch * (self.segment.members - 1)).await?;
        for (place, member) in self.segment.others().enumerate() {
            let words = room.data.wrapping_add(place * pitch).cast::<u64>();
            // SAFETY: each place is aligned, and has space for two words, or for one and the longest part's bytes.
            unsafe {
                let (len, variant) = match part(member) {
                    Part::Bytes { start, len } => {
                        self.fill(&room, place * pitch + WORD, start, len);
                        (len, 0)
                    }
                    Part::Address { start, len } => {
                        words.add(1).write(start);
                        (len, 1)
                    }
                    Part::Message { len } => (len, 2),
                };
                words.write((len as u64) << 2 | variant);
            }
        }
        let signature = self.segment.signature;
        self.segment.signature = if lengths_agree { signature } else { Signature::new(signature.kind(), pitch) };
        self.publish(room);
        self.segment.signature = signature;
        Ok(())
    }

    /// Waits for every other member's parts, so that the misses on them overlap.
    pub async fn await_parts(&mut self, step: Step, lengths_agree: bool) -> Result<(), Stop> {
        for member in self.segment.others() {
            let label = self.label(member, step).await?;
            match label.signature().length().filter(|_| !lengths_agree) {
                Some(pitch) => self.segment.prefetch(member, label, pitch, pitch),
                None => self.open(member, step, label, 2 * WORD).map(drop)?,
            }
        }
        Ok(())
    }

    /// Waits for this member's part of what `member` gave [`Phase::post_parts`]. Bytes stay until the phase ends.
    pub async fn read_part(&mut self, member: usize, step: Step, lengths_agree: bool) -> Result<Part, Stop> {
        let label = self.label(member, step).await?;
        let (post, pitch) = match label.signature().length().filter(|_| !lengths_agree) {
            Some(pitch) => (self.segment.open(member, step, label, pitch), pitch),
            None => (self.open(member, step, label, 2 * WORD)?, 2 * WORD),
        };
        let words = post.wrapping_add(self.segment.place_at(member) * pitch).cast::<u64>();
        // SAFETY: a post of this kind was made by `post_parts`, with this pitch.
        let header = unsafe { words.read() };
        let len = (header >> 2) as usize;
        Ok(match header & 3 {
            0 => Part::Bytes { start: words.wrapping_add(1).cast(), len },
            // SAFETY: the header says that the next word was written.
            1 => Part::Address { start: unsafe { words.add(1).read() }, len },
            _ => Part::Message { len },
        })
    }
}
