//! A reduction's operator, bound to its datatype.

use std::rc::Rc;

use rankwire_datatype::{Datatype, Op, Reducer};
use rankwire_engine::{Buffer, Error, ErrorClass, Result};
use smallvec::SmallVec;

use super::user_function::UserFunction;
use crate::arguments::mark::{Mark, Name};
use crate::caller::Caller;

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

    /// `inout = input op inout`, if the operator is predefined and both are one run on the host.
    pub(crate) fn try_fold_into(&self, input: &Buffer, inout: &Buffer) -> bool {
        let start =
            |buffer: &Buffer| buffer.contiguous().filter(|_| buffer.is_on_host() && buffer.len() == inout.len());
        let (Some(reducer), Some(from), Some(to)) = (self.reducer(), start(input), start(inout)) else { return false };
        if !inout.is_empty() {
            let count = inout.len() as usize / self.element();
            // SAFETY: both buffers are on the host, and have that many elements.
            unsafe { reducer.fold(&[from as *const u8, to as *const u8], &[to as *mut u8], count) };
        }
        true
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
                    (Rc::as_ptr(user), operands.iter().map(|it| it.expose_provenance()).collect::<SmallVec<[_; 16]>>());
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
