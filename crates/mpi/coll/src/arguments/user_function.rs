//! Folding with a function of the program's, which takes elements as they lie in memory and not packed.

use std::cell::Cell;

use rankwire_datatype::Datatype;
use rankwire_engine::Result;

use crate::memory::Heap;
use crate::tuning::USER_FOLD_BYTES;

pub struct UserFunction {
    pub datatype: Datatype,
    pub commutative: bool,
    pub function: Box<dyn Fn(usize, usize, usize)>,
}

impl std::fmt::Debug for UserFunction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("UserFunction").field("commutative", &self.commutative).finish_non_exhaustive()
    }
}

thread_local! {
    /// The last fold's memory. It belongs to a thread because folds run without the global lock.
    static SPARE: Cell<Option<Heap>> = const { Cell::new(None) };
}

/// What `malloc` gives, and so the most that a function may expect.
const ALIGNMENT: usize = 16;

impl UserFunction {
    /// The left fold of `len` packed bytes at each of `operands`. It touches nothing that the global lock guards. The
    /// function gets copies of the operands, which other ranks may be reading.
    ///
    /// # Safety
    /// As for [`Reducer::fold`](rankwire_datatype::Reducer::fold), and `len` is a whole number of elements, not zero.
    pub unsafe fn fold(&self, operands: &[usize], into: usize, len: usize) -> Result<()> {
        let (size, layout) = (self.datatype.size() as usize, self.datatype.layout());
        let at_once = (USER_FOLD_BYTES / size.max(self.datatype.extent().unsigned_abs() as usize)).clamp(1, len / size);
        let (start, room) = self.room(at_once);
        // A fold may run while its thread's storage is being destroyed, from a handler of the program's.
        let spare = SPARE.try_with(Cell::take).ok().flatten().filter(|heap| heap.len() / 2 >= room);
        let heap = spare.map_or_else(|| Heap::new(room.saturating_mul(2)), Ok)?;
        let mut bases = [0, room].map(|offset| (heap.address() + offset).wrapping_sub(start as usize));
        let is_packed = self.datatype.dense(2) == Some(0) && self.datatype.lb() == 0;
        for start in (0..len).step_by(at_once * size) {
            let (bytes, into) = ((len - start).min(at_once * size), into + start);
            let mut result = 0;
            // SAFETY: the operands and `into` hold `len` bytes, and each base has room for these elements.
            unsafe {
                for (index, operand) in operands.iter().map(|operand| operand + start).enumerate() {
                    // The last step can work in the output, since every other operand has been read.
                    let is_last = index + 1 == operands.len();
                    let right = if is_last && is_packed && into.is_multiple_of(ALIGNMENT) { into } else { bases[0] };
                    if right != operand {
                        layout.unpack(right as *mut u8, 0, operand as *const u8, bytes);
                    }
                    if index > 0 {
                        (self.function)(result, right, bytes / size);
                    }
                    (result, bases) = (right, [bases[1], bases[0]]);
                }
                if result != into {
                    layout.pack(result as *const u8, 0, into as *mut u8, bytes);
                }
            }
        }
        let _ = SPARE.try_with(|spare| spare.set(Some(heap).filter(|heap| heap.len() <= 4 * USER_FOLD_BYTES)));
        Ok(())
    }

    /// The aligned displacement at which `count` elements start, and their length from there. That covers their padding
    /// too, since a function may assign whole structures.
    fn room(&self, count: usize) -> (i64, usize) {
        let data = self.datatype.layout().span(count as u64 * self.datatype.size());
        let lower = self.datatype.lb();
        let upper = lower.saturating_add(self.datatype.extent().saturating_mul(count as i64));
        let start = data.start.min(lower).min(upper) & -(Heap::ALIGNMENT as i64);
        let len = data.end.max(lower).max(upper).abs_diff(start) as usize;
        (start, len.checked_next_multiple_of(Heap::ALIGNMENT).unwrap_or(len))
    }
}
