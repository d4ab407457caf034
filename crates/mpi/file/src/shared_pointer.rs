//! The shared file pointer: one integer in a window on rank 0, which any rank can change while rank 0 is busy.

use rankwire_comm::Communicator;
use rankwire_datatype::{Datatype, Named, Op};
use rankwire_engine::{Buffer, Call, Place, Rank, Result};
use rankwire_rma::{Options, Target, Window};

const HOLDER: Rank = Rank(0);
const SIZE: u64 = size_of::<i64>() as u64;

pub struct SharedPointer(Window);

impl SharedPointer {
    /// Collective. It starts at 0.
    pub fn new(call: &mut Call, comm: &Communicator) -> Result<SharedPointer> {
        let window = Window::allocate(call, comm, Ok(Options::new(if comm.rank() == HOLDER { SIZE } else { 0 }, 1)))?;
        window.lock(call, HOLDER, None)?;
        Ok(SharedPointer(window))
    }

    /// Moves it on by `etypes`, and returns where it was.
    pub fn advance(&self, call: &mut Call, etypes: u64) -> Result<i64> {
        self.update(call, Op::Sum, etypes as i64)
    }

    pub fn set(&self, call: &mut Call, position: i64) -> Result<()> {
        self.update(call, Op::Replace, position).map(drop)
    }

    fn update(&self, call: &mut Call, op: Op, operand: i64) -> Result<i64> {
        let mut words = std::mem::ManuallyDrop::new(vec![operand, 0]);
        // SAFETY: the words stay until the flush has succeeded, or else for ever.
        let both = unsafe { Buffer::bytes(words.as_mut_ptr() as usize, 2 * SIZE, Place::Host) };
        let target = Target { rank: HOLDER, displacement: 0, count: 1, datatype: &Datatype::named(Named::Int64) };
        self.0.accumulate(call, both.part(0..SIZE), Some(both.part(SIZE..2 * SIZE)), target, op)?;
        self.0.flush(call, Some(HOLDER))?;
        Ok(std::mem::ManuallyDrop::into_inner(words)[1])
    }

    /// Collective.
    pub fn free(&self, call: &mut Call) -> Result<()> {
        self.0.unlock(call, HOLDER)?;
        self.0.free(call)
    }
}
