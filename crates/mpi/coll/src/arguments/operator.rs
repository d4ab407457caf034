//! A reduction's operator, bound to its datatype.

use std::rc::Rc;

use rankwire_datatype::{Datatype, Op, Reducer};
use rankwire_engine::{Error, ErrorClass, Result};

use crate::arguments::mark::{Mark, Name};
use crate::caller::Caller;
use crate::memory::Heap;
use crate::tuning::USER_FOLD_BYTES;

#[derive(Clone, Debug)]
pub struct Operator(Function);

#[derive(Clone, Debug)]
enum Function {
    Predefined(Predefined),
    User(Rc<UserFunction>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Predefined {
    pub reducer: Reducer,
    /// Its part of a mark.
    mark: Mark,
}

impl From<Predefined> for Operator {
    #[inline(always)]
    fn from(predefined: Predefined) -> Self {
        Self(Function::Predefined(predefined))
    }
}

impl Predefined {
    pub fn new(op: Op, datatype: &Datatype) -> Result<Self> {
        op.check(datatype)?;
        let reducer = match datatype.basic() {
            Some(basic) => Reducer::new(op, basic),
            // A type with no data: any reducer will do.
            None => Datatype::BYTE.basic().and_then(|byte| Reducer::new(Op::Bor, byte)),
        };
        match reducer.filter(|_| op.is_commutative()) {
            Some(reducer) => Ok(Self { reducer, mark: Mark::reducing(&reducer) }),
            None => Err(Error::new(ErrorClass::Op, format!("{} is only for one-sided calls", op.name()))),
        }
    }
}

impl Operator {
    pub fn predefined(op: Op, datatype: &Datatype) -> Result<Self> {
        Predefined::new(op, datatype).map(Self::from)
    }

    /// `function(left, right, count)` sets `right[i] = left[i] op right[i]`. It gets the addresses of host copies laid
    /// out as `datatype` says, with a count that fits an `int`, and is called without the global lock.
    pub fn user(datatype: Datatype, commutative: bool, function: impl Fn(usize, usize, usize) + 'static) -> Self {
        Self(Function::User(Rc::new(UserFunction { datatype, commutative, function: Box::new(function) })))
    }

    #[inline(always)]
    pub fn reducer(&self) -> Option<&Reducer> {
        match &self.0 {
            Function::Predefined(Predefined { reducer, .. }) => Some(reducer),
            Function::User(_) => None,
        }
    }

    #[inline(always)]
    pub(crate) fn mark(&self, name: Name) -> Mark {
        match &self.0 {
            Function::Predefined(Predefined { mark, .. }) => mark.named(name),
            Function::User(user) => Mark::reducing_by_user(user.commutative).named(name),
        }
    }

    /// The packed size of one element.
    #[inline(always)]
    pub(crate) fn element(&self) -> usize {
        match &self.0 {
            Function::Predefined(Predefined { reducer, .. }) => reducer.basic().size() as usize,
            Function::User(user) => user.datatype.size() as usize,
        }
    }

    pub(crate) fn vector(&self, bytes: usize) -> rankwire_plan::Vector {
        let commutative = !matches!(&self.0, Function::User(user) if !user.commutative);
        rankwire_plan::Vector { bytes, element: self.element(), commutative }
    }

    /// The left fold of `len` packed bytes at each of `operands`, on the host. `owner` is the communicator's.
    ///
    /// # Safety
    /// As for [`Reducer::fold`] until the future has finished, and `len` is a whole number of elements.
    pub(crate) async unsafe fn fold(
        &self,
        caller: &mut Caller<'_>,
        owner: u32,
        operands: &[*const u8],
        into: *mut u8,
        len: usize,
    ) -> Result<()> {
        match &self.0 {
            _ if len == 0 => {}
            // SAFETY: the operands and the output are valid for that many elements.
            Function::Predefined(Predefined { reducer, .. }) => unsafe {
                reducer.fold(operands, &[into], len / self.element())
            },
            Function::User(user) => {
                let (user, operands) =
                    (Rc::as_ptr(user), operands.iter().map(|it| it.expose_provenance()).collect::<Vec<_>>());
                // SAFETY: the operands and the output are valid, and this future keeps the function until the
                // callback has run. Its count of references must not change without the global lock.
                return caller
                    .unlocked(owner, move || unsafe { (*user).fold(&operands, into.expose_provenance(), len) })
                    .await;
            }
        }
        Ok(())
    }
}

#[cold]
pub(crate) fn no_kernel() -> Error {
    let message = "the GPU could not start a reduction: set RANKWIRE_GPU_KERNELS=off to reduce on the host";
    Error::new(ErrorClass::Other, message)
}

struct UserFunction {
    datatype: Datatype,
    commutative: bool,
    function: Box<dyn Fn(usize, usize, usize)>,
}

impl std::fmt::Debug for UserFunction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("UserFunction").field("commutative", &self.commutative).finish_non_exhaustive()
    }
}

impl UserFunction {
    /// The left fold of `len` packed bytes at each of `operands`. It touches nothing that the global lock guards.
    ///
    /// # Safety
    /// As for [`Reducer::fold`], and `len` is a whole number of elements, not zero.
    unsafe fn fold(&self, operands: &[usize], into: usize, len: usize) -> Result<()> {
        let (size, layout) = (self.datatype.size() as usize, self.datatype.layout());
        let at_once = (USER_FOLD_BYTES / size.max(self.datatype.extent().unsigned_abs() as usize)).clamp(1, len / size);
        let (_left, mut left) = self.room(at_once)?;
        let (_right, mut right) = self.room(at_once)?;
        for start in (0..len).step_by(at_once * size) {
            let bytes = (len - start).min(at_once * size);
            // SAFETY: the operands and `into` hold `len` bytes, and `left` and `right` have room for these elements.
            unsafe {
                layout.unpack(left, 0, (operands[0] + start) as *const u8, bytes);
                for operand in &operands[1..] {
                    layout.unpack(right, 0, (operand + start) as *const u8, bytes);
                    (self.function)(left as usize, right as usize, bytes / size);
                    (left, right) = (right, left);
                }
                layout.pack(left, 0, (into + start) as *mut u8, bytes);
            }
        }
        Ok(())
    }

    /// Memory for `count` elements, and the aligned base that their displacements count from. It covers their
    /// padding too, since a function may assign whole structures.
    fn room(&self, count: usize) -> Result<(Heap, *mut u8)> {
        let data = self.datatype.layout().span(count as u64 * self.datatype.size());
        let lower = self.datatype.lb();
        let upper = lower.saturating_add(self.datatype.extent().saturating_mul(count as i64));
        let start = data.start.min(lower).min(upper) & -(Heap::ALIGNMENT as i64);
        let heap = Heap::new(data.end.max(lower).max(upper).abs_diff(start) as usize)?;
        let base = heap.address().wrapping_sub(start as usize) as *mut u8;
        Ok((heap, base))
    }
}
