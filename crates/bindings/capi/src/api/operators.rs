//! Reduction operators.

use std::cell::Cell;

use rankwire_datatype::Op;

use crate::prelude::*;

pub enum OpObject {
    Predefined(Op),
    User(UserOp),
}

pub struct UserOp {
    function: Callback,
    /// A fifth argument, by which the C++ libraries find the program's function.
    state: Cell<i64>,
    pub commutative: bool,
}

impl Holds for kind::Op {
    type Payload = OpObject;
}

impl UserOp {
    /// The function for one reduction. It takes the addresses of its two operands and a count that fits an `int`, and
    /// is called without the global lock. The datatype's handle works while it lives, even if the program frees that.
    pub fn bind(&self, mpi: &Mpi, datatype: &TypeRef) -> impl Fn(usize, usize, usize) + use<> {
        let (function, state, pin) = (self.function, self.state.get(), datatype.pin(mpi));
        let handle = function.abi.encode(Kind::Datatype, datatype.handle());
        move |input, inout, count| {
            let (_, mut count, mut handle) = (&pin, count as i64, handle);
            let (count, handle) = (Passed::pointer_to(&mut count), Passed::pointer_to(&mut handle));
            function.call_here(&[
                Passed::Pointer(input as i64),
                Passed::Pointer(inout as i64),
                count,
                handle,
                Passed::Pointer(state),
            ]);
        }
    }
}

pub(crate) fn predefine(mpi: &Mpi) {
    for (name, handle) in Kind::Op.predefined() {
        if let Some(op) = Op::ALL.iter().find(|op| op.name() == name) {
            OpRef::predefine(mpi, name, handle, OpObject::Predefined(*op));
        }
    }
}

pub fn op_create(mpi: &mut Mpi, function: Callback, commutative: bool, op: Out<OpRef>) -> Result<()> {
    op.set(OpRef::create(mpi, OpObject::User(UserOp { function, state: Cell::new(0), commutative })))
}

pub fn op_set_state(_: &mut Mpi, op: OpRef, state: i64) -> Result<()> {
    let OpObject::User(user) = &*op else { return Err(Error::new(ErrorClass::Op, "the operator is predefined")) };
    user.state.set(state);
    Ok(())
}

pub fn op_commutative(_: &mut Mpi, op: OpRef, commutative: Out<bool>) -> Result<()> {
    commutative.set(match &*op {
        OpObject::Predefined(op) => op.is_commutative(),
        OpObject::User(user) => user.commutative,
    })
}
