//! Safe collectives on slices of plain values, for the library's own agreements.
//!
//! On an intercommunicator the results come from the remote group. A call ends only when its requests have, even
//! with an error, so the vectors here outlive every transfer.

use bytemuck::Pod;
use rankwire_datatype::{Datatype, Named, Op};
use rankwire_engine::{Buffer, Call, Engine, Place, Result};

use crate::arguments::{Blocks, Operation, Operator, Root};
use crate::collectives::Collectives;

/// # Safety
/// The slice stays where it is, untouched, until the operation has finished.
unsafe fn reading<T: Pod>(values: &[T]) -> Buffer {
    // SAFETY: the slice is host memory of this length, and stays.
    unsafe { Buffer::bytes(values.as_ptr() as usize, size_of_val(values) as u64, Place::Host) }
}

/// # Safety
/// As for [`reading`].
unsafe fn writing<T: Pod>(values: &mut [T]) -> Buffer {
    // SAFETY: the slice is host memory of this length, it stays, and any bytes are a `T`.
    unsafe { Buffer::bytes(values.as_mut_ptr() as usize, size_of_val(values) as u64, Place::Host) }
}

impl Collectives {
    /// One copy of `run` serves all of these.
    #[inline(never)]
    fn run_outlined(&self, call: &mut Call, operation: &Operation) -> Result<()> {
        self.run(call, operation)
    }

    pub fn barrier(&self, call: &mut Call) -> Result<()> {
        self.run_outlined(call, &Operation::barrier())
    }

    pub fn broadcast<T: Pod>(&self, call: &mut Call, root: Root, values: &mut [T]) -> Result<()> {
        // SAFETY: the call blocks.
        self.run_outlined(call, &Operation::broadcast(root, unsafe { writing(values) }))
    }

    /// Only the root knows the length beforehand; what the others pass is replaced.
    pub fn broadcast_vec<T: Pod>(&self, call: &mut Call, root: Root, values: &mut Vec<T>) -> Result<()> {
        let mut len = [values.len() as u64];
        self.broadcast(call, root, &mut len)?;
        values.resize(len[0] as usize, T::zeroed());
        self.broadcast(call, root, values)
    }

    /// An allgather, and the vector that it fills.
    ///
    /// # Safety
    /// As for [`reading`], for `mine` and the vector's contents.
    unsafe fn gathering<T: Pod>(&self, mine: &[T]) -> (Operation, Vec<T>) {
        let mut all = vec![T::zeroed(); mine.len() * self.peers()];
        // SAFETY: `mine` and the vector's contents stay where they are.
        let (input, output) = unsafe { (reading(mine), writing(&mut all)) };
        (
            Operation::allgather(self.me(), Some(input), Blocks::Equal { all: output, size: size_of_val(mine) as u64 }),
            all,
        )
    }

    /// Every rank passes as many values; the result has them in rank order.
    pub fn allgather<T: Pod>(&self, call: &mut Call, mine: &[T]) -> Result<Vec<T>> {
        // SAFETY: the call blocks.
        let (operation, all) = unsafe { self.gathering(mine) };
        self.run_outlined(call, &operation).map(|()| all)
    }

    /// The nonblocking allgather: `then` runs from progress, or before this returns.
    pub fn allgather_then<T: Pod>(
        &self,
        engine: &mut Engine,
        mine: Vec<T>,
        then: impl FnOnce(&mut Engine, Result<Vec<T>>) + 'static,
    ) -> Result<()> {
        // SAFETY: the closure keeps both vectors until the end.
        let (operation, all) = unsafe { self.gathering(&mine) };
        self.start_then(engine, operation, move |engine, result| {
            drop(mine);
            then(engine, result.map(|()| all));
        })
    }

    /// Each rank passes any number of values.
    pub fn allgatherv<T: Pod>(&self, call: &mut Call, mine: &[T]) -> Result<Vec<Vec<T>>> {
        let lens = self.allgather(call, &[mine.len() as u64])?;
        let mut all = vec![T::zeroed(); lens.iter().sum::<u64>() as usize];
        let ends = lens.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len)..*end));
        let ranges: Vec<_> = ends.collect();
        let in_bytes =
            ranges.iter().map(|range| range.start * size_of::<T>() as u64..range.end * size_of::<T>() as u64);
        // SAFETY: the call blocks.
        let (input, output) = unsafe { (reading(mine), writing(&mut all)) };
        self.run_outlined(
            call,
            &Operation::allgather(self.me(), Some(input), Blocks::Ranges { all: output, ranges: in_bytes.collect() }),
        )?;
        Ok(ranges.into_iter().map(|range| all[range.start as usize..range.end as usize].to_vec()).collect())
    }

    /// `outgoing` has the same number of values for each rank.
    pub fn alltoall<T: Pod>(&self, call: &mut Call, outgoing: &[T]) -> Result<Vec<T>> {
        assert!(outgoing.len().is_multiple_of(self.peers()));
        let mut incoming = vec![T::zeroed(); outgoing.len()];
        let equal = |all| Blocks::Equal { all, size: (size_of_val(outgoing) / self.peers()) as u64 };
        // SAFETY: the call blocks.
        let (input, output) = unsafe { (reading(outgoing), writing(&mut incoming)) };
        self.run_outlined(call, &Operation::alltoall(Some(equal(input)), equal(output))).map(|()| incoming)
    }

    /// `outgoing` has any number of values for each rank.
    pub fn alltoallv<T: Pod>(&self, call: &mut Call, outgoing: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        assert_eq!(outgoing.len(), self.peers());
        let outgoing: Vec<&[T]> = outgoing.iter().map(AsRef::as_ref).collect();
        let lens = self.alltoall(call, &outgoing.iter().map(|values| values.len() as u64).collect::<Vec<_>>())?;
        let mut incoming: Vec<_> = lens.into_iter().map(|len| vec![T::zeroed(); len as usize]).collect();
        // SAFETY: the call blocks.
        let input = outgoing.iter().map(|values| unsafe { reading(values) }).collect();
        // SAFETY: the vectors are not touched until the call, which blocks, has returned.
        let output = incoming.iter_mut().map(|values| unsafe { writing(values) }).collect();
        self.run_outlined(call, &Operation::alltoall(Some(Blocks::Each(input)), Blocks::Each(output)))
            .map(|()| incoming)
    }

    pub fn allreduce<const N: usize>(&self, call: &mut Call, op: Op, mine: [i64; N]) -> Result<[i64; N]> {
        let (operator, mut result) = (Operator::predefined(op, &Datatype::named(Named::Int64))?, [0; N]);
        // SAFETY: the call blocks.
        let (input, output) = unsafe { (reading(&mine), writing(&mut result)) };
        self.run_outlined(call, &Operation::allreduce(operator, Some(input), output)).map(|()| result)
    }
}
