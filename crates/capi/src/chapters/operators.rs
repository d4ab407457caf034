//! Reduction operators.

use rankwire_datatype::Op;

use crate::prelude::*;

pub enum OpObject {
    Predefined(Op),
    User(UserOp),
}

pub struct UserOp {
    function: Callback,
    pub commutative: bool,
}

impl Holds for kind::Op {
    type Payload = OpObject;
}

impl UserOp {
    /// The function for one reduction, to be called outside the gate with the addresses of its two operands and a
    /// count that fits an `int`. The datatype's handle works for as long as this lives, even if the program frees it.
    pub fn bind(&self, mpi: &Mpi, datatype: &TypeRef) -> impl Fn(usize, usize, usize) + use<> {
        let (function, handle, pin) = (self.function, datatype.handle(), datatype.pin(mpi));
        move |input, inout, count| {
            let (_, mut count, mut handle) = (&pin, count as i64, i64::from(handle.0));
            let (count, handle) = (Callback::pointer_to(&mut count), Callback::pointer_to(&mut handle));
            function.call_here(&[input as i64, inout as i64, count, handle]);
        }
    }
}

pub(crate) fn predefine(mpi: &Mpi) {
    for (name, handle) in mpi.abi.predefined(Kind::Op) {
        if let Some(op) = Op::ALL.iter().find(|op| op.name() == name) {
            OpRef::predefine(mpi, name, handle, OpObject::Predefined(*op));
        }
    }
}

pub fn op_create(mpi: &mut Mpi, function: Callback, commutative: bool, op: Out<OpRef>) -> Result<()> {
    op.set(OpRef::create(mpi, OpObject::User(UserOp { function, commutative })))
}

pub fn op_free(mpi: &mut Mpi, op: InOut<OpRef>) -> Result<()> {
    op.free(mpi).map(drop)
}

pub fn op_commutative(_: &mut Mpi, op: OpRef, commutative: Out<bool>) -> Result<()> {
    commutative.set(match &*op {
        OpObject::Predefined(op) => op.is_commutative(),
        OpObject::User(user) => user.commutative,
    })
}
