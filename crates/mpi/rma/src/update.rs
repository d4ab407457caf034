//! The atomic operations. They go piece by piece, so that no lock is held and no scratch space is
//! needed for more than one piece.

use crate::data::Data;
use rankwire_copy::copy_bytes;
use rankwire_datatype::{Named, Op, Reducer};
use rankwire_engine::{Engine, Error, ErrorClass, RequestId, Result};
use std::ops::Range;

const PIECE: u64 = 256 << 10;

/// What is done to each element of the target.
#[derive(Clone, Copy)]
pub(crate) struct Update {
    /// `None` is compare-and-swap, on one element. Its operand is the new value and then the expected one.
    pub op: Option<Op>,
    pub element: Named,
}

impl Update {
    /// The piece that starts at `at`, in a target of `len` packed bytes.
    #[inline]
    pub fn piece(self, at: u64, len: u64) -> Range<u64> {
        at..if len - at <= PIECE { len } else { at + PIECE - PIECE % self.element.size() }
    }

    #[inline]
    pub fn pieces(self, len: u64) -> impl Iterator<Item = Range<u64>> {
        let piece_at = move |at| (at < len).then(|| self.piece(at, len));
        std::iter::successors(piece_at(0), move |piece| piece_at(piece.end))
    }

    /// The bytes of the operand that go with these of the target.
    #[inline]
    pub fn operand_of(self, piece: &Range<u64>) -> Range<u64> {
        let ratio = self.op.map_or(2, |op| u64::from(op != Op::NoOp));
        piece.start * ratio..piece.end * ratio
    }

    /// Updates `target`, having copied it to `old` unless that is empty. All three are on the host. False if it has
    /// left the target alone.
    #[inline]
    pub fn apply(self, engine: &mut Engine, target: &Data, operand: &Data, old: &Data) -> Result<bool> {
        let len = target.len();
        assert!(target.is_on_host() && operand.is_on_host() && old.is_on_host());
        assert_eq!(operand.len(), self.operand_of(&(0..len)).end);
        if let (Some(target), Some(operand), Some(start)) =
            (target.contiguous(), operand.contiguous(), old.contiguous())
        {
            assert!(old.is_empty() || old.len() >= len);
            let old = if old.is_empty() { 0 } else { start };
            // SAFETY: all three are host memory in one run, of the lengths just checked.
            return Ok(unsafe {
                self.apply_to_run(target as *mut u8, operand as *const u8, old as *mut u8, len as usize)
            });
        }
        self.apply_packed(engine, target, operand, old)
    }

    #[inline(never)]
    fn apply_packed(self, engine: &mut Engine, target: &Data, operand: &Data, old: &Data) -> Result<bool> {
        if !old.is_empty() {
            engine.copy(old, target)?;
        }
        match self.op {
            Some(Op::NoOp) => return Ok(false),
            Some(Op::Replace) => return engine.copy(target, operand).map(|_| true),
            _ => {}
        }
        let packed = |data: &Data| if data.contiguous().is_some() { data.clone() } else { Data::owning(data.to_vec()) };
        let result = packed(target);
        let has_changed = self.apply(engine, &result, &packed(operand), &Data::EMPTY)?;
        engine.copy(target, &result).map(|_| has_changed)
    }

    /// As `apply`, on `len` bytes of a target. `old` may be null.
    ///
    /// # Safety
    /// Each holds the bytes that go with those.
    #[inline]
    pub unsafe fn apply_to_run(self, target: *mut u8, operand: *const u8, old: *mut u8, len: usize) -> bool {
        // SAFETY: the caller vouches for the lengths.
        unsafe {
            if !old.is_null() {
                copy_bytes(target, old, len);
            }
            match self.op {
                Some(Op::NoOp) => return false,
                None if (0..len).any(|at| target.add(at).read() != operand.add(len + at).read()) => return false,
                None | Some(Op::Replace) => copy_bytes(operand, target, len),
                Some(op) => {
                    let reducer = Reducer::new(op, self.element.basic()).expect("the origin has checked the operator");
                    reducer.apply(target, operand, target, len / self.element.size() as usize);
                }
            }
        }
        true
    }

    /// Whether a kernel can update `target` where it lies.
    pub fn suits_kernel(self, engine: &mut Engine, target: &Data) -> bool {
        let alignment = 1 << self.element.size().trailing_zeros().min(3);
        let (Some(device), Some(op)) = (target.place().device(), self.op) else { return false };
        target.contiguous().is_some_and(|address| address.is_multiple_of(alignment))
            && (op == Op::Replace || op != Op::NoOp && engine.gpus.can_reduce(device, op, self.element.basic()))
    }

    /// Starts updating an admitted `target` that suits a kernel, from an operand in one run on the same GPU.
    pub fn start_kernel(self, engine: &mut Engine, target: &Data, operand: &Data) -> Result<RequestId> {
        assert!(target.place() == operand.place() && target.len() == operand.len());
        let ends = target.contiguous().zip(operand.contiguous());
        let ((left, right), (device, op)) = ends.zip(target.place().device().zip(self.op)).expect("it suits a kernel");
        let count = (target.len() / self.element.size()) as usize;
        // SAFETY: both are runs of that many elements on this GPU, and the request keeps the operand.
        let ticket = unsafe { engine.gpus.reduce(device, op, self.element.basic(), count, &[left, right], &[left]) }?;
        let no_kernel = || Error::new(ErrorClass::Other, "the GPU cannot accumulate: set RANKWIRE_GPU_KERNELS=off");
        engine.request_for(ticket.ok_or_else(no_kernel)?).map(|id| operand.lend(engine, id))
    }
}
