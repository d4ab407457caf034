//! A few bytes by which members arrange to move data outside the segment.

use crate::layout::Step;
use crate::phase::Phase;
use crate::process::{Process, Stop};

/// Metadata starts with its length.
const HEADER: usize = size_of::<usize>();

impl<P: Process> Phase<'_, P> {
    pub async fn post_metadata(&mut self, step: Step, bytes: &[u8]) -> Result<(), Stop> {
        let len = HEADER + bytes.len();
        assert!(4 * len <= self.segment.tuning.ring_bytes);
        let room = self.room(step, len).await?;
        // SAFETY: the room is aligned, has space for the length and the bytes, and nobody reads it yet.
        unsafe {
            room.data.cast::<usize>().write(bytes.len());
            self.fill(&room, HEADER, bytes.as_ptr(), bytes.len());
        }
        self.publish(room);
        Ok(())
    }

    /// Waits for `member`'s metadata, and copies as much as fits. Returns how much that was.
    pub async fn read_metadata(&mut self, member: usize, step: Step, bytes: &mut [u8]) -> Result<usize, Stop> {
        assert!(member < self.segment.members && 4 * (HEADER + bytes.len()) <= self.segment.tuning.ring_bytes);
        let data = self.read(member, step, bytes.len()).await?;
        // SAFETY: a quarter of a ring can be read from any post, and its writer leaves it alone until this member is done.
        unsafe {
            let len = data.cast::<usize>().read().min(bytes.len());
            data.add(HEADER).copy_to_nonoverlapping(bytes.as_mut_ptr(), len);
            Ok(len)
        }
    }

    /// A whole phase, which gives every member the greatest `value`.
    pub async fn maximum(mut self, mut value: u64) -> Result<u64, Stop> {
        let (step, mut theirs) = (self.take_steps(1), [0; size_of::<u64>()]);
        self.post_metadata(step, &value.to_ne_bytes()).await?;
        for member in self.segment.others() {
            self.read_metadata(member, step, &mut theirs).await?;
            value = value.max(u64::from_ne_bytes(theirs));
        }
        self.end();
        Ok(value)
    }
}
