//! The atomic operations. They go piece by piece, so that no lock is held and no scratch space is
//! needed for more than one piece.

use crate::data::Data;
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
        if !old.is_empty() {
            engine.copy(old, target)?;
        }
        match self.op {
            Some(Op::NoOp) => Ok(false),
            Some(Op::Replace) => engine.copy(target, operand).map(|_| true),
            Some(op) => self.reduce(engine, op, target, operand).map(|()| true),
            None if operand.part(len..2 * len).to_vec() != target.to_vec() => Ok(false),
            None => engine.copy(target, &operand.part(0..len)).map(|_| true),
        }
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

    #[inline]
    fn reduce(self, engine: &mut Engine, op: Op, target: &Data, operand: &Data) -> Result<()> {
        let Some((left, right)) = target.contiguous().zip(operand.contiguous()) else {
            return self.reduce_packed(engine, op, target, operand);
        };
        let reducer = Reducer::new(op, self.element.basic()).expect("the origin has checked the operator");
        let count = (target.len() / self.element.size()) as usize;
        // SAFETY: both are host memory in one run of the same length, as `apply` has checked.
        unsafe { reducer.apply(left as *const u8, right as *const u8, left as *mut u8, count) };
        Ok(())
    }

    #[inline(never)]
    fn reduce_packed(self, engine: &mut Engine, op: Op, target: &Data, operand: &Data) -> Result<()> {
        let packed = |data: &Data| if data.contiguous().is_some() { data.clone() } else { Data::owning(data.to_vec()) };
        let result = packed(target);
        self.reduce(engine, op, &result, &packed(operand))?;
        engine.copy(target, &result).map(drop)
    }
}
