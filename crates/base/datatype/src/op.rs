//! The predefined operators, and which datatypes each takes.

use crate::named::Family;
use crate::{Datatype, ErrorKind, Named, Result};

/// A predefined operator. [`Reducer`](crate::Reducer) defines each to the bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Op {
    Max,
    Min,
    Sum,
    Prod,
    Land,
    Band,
    Lor,
    Bor,
    Lxor,
    Bxor,
    Minloc,
    Maxloc,
    Replace,
    NoOp,
}

impl Op {
    pub const ALL: &[Op] = {
        use Op::*;
        &[Max, Min, Sum, Prod, Land, Band, Lor, Bor, Lxor, Bxor, Minloc, Maxloc, Replace, NoOp]
    };

    /// The name in `mpi.h`.
    pub const fn name(self) -> &'static str {
        match self {
            Op::Max => "MPI_MAX",
            Op::Min => "MPI_MIN",
            Op::Sum => "MPI_SUM",
            Op::Prod => "MPI_PROD",
            Op::Land => "MPI_LAND",
            Op::Band => "MPI_BAND",
            Op::Lor => "MPI_LOR",
            Op::Bor => "MPI_BOR",
            Op::Lxor => "MPI_LXOR",
            Op::Bxor => "MPI_BXOR",
            Op::Minloc => "MPI_MINLOC",
            Op::Maxloc => "MPI_MAXLOC",
            Op::Replace => "MPI_REPLACE",
            Op::NoOp => "MPI_NO_OP",
        }
    }

    #[inline]
    pub const fn is_commutative(self) -> bool {
        !matches!(self, Op::Replace | Op::NoOp)
    }

    /// The standard's table, and what programs rely on beyond it: `MPI_CHAR` and `MPI_BYTE` are integers, and every
    /// integer and real type takes the logical operators.
    #[inline]
    pub const fn takes(self, element: Named) -> bool {
        use Family::*;
        let family = element.family();
        match self {
            Op::Max | Op::Min => matches!(family, Integer | Real),
            Op::Sum | Op::Prod => matches!(family, Integer | Real | Complex),
            Op::Land | Op::Lor | Op::Lxor => matches!(family, Integer | Real | Logical),
            Op::Band | Op::Bor | Op::Bxor => matches!(family, Integer),
            Op::Minloc | Op::Maxloc => matches!(family, Pair),
            Op::Replace | Op::NoOp => true,
        }
    }

    /// A derived datatype is taken when it is made of one predefined datatype that is. After this check
    /// `Reducer::new(self, datatype.basic()?)` succeeds; `basic()` is then `None` only for a type with no data.
    #[inline]
    pub fn check(self, datatype: &Datatype) -> Result<()> {
        match datatype.element() {
            Some(element) if self.takes(element) => Ok(()),
            None if datatype.size() == 0 => Ok(()),
            element => Err(self.refusal(element)),
        }
    }

    #[cold]
    fn refusal(self, element: Option<Named>) -> crate::Error {
        let what = element.map_or("a datatype that mixes predefined datatypes", Named::name);
        ErrorKind::Op.because(format!(
            "{} is not defined for {what}: use another datatype, or an operator from MPI_Op_create",
            self.name()
        ))
    }
}
