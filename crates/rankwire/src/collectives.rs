//! Blocking collectives. Lengths are checked against the number of ranks before anything is sent.

use crate::buffer::Loan;
use crate::{Buffer, BufferMut, Communicator, Element, Reduction};
use rankwire_coll::{Blocks, Operation, Root};
use rankwire_engine::{self as engine, Engine, Error, ErrorClass, Result};

/// All ranks call the same collective, with the same element type, `root` and operator. A buffer that only the root
/// uses may be empty on the others. Reductions give the same bits on every rank and in every run.
impl Communicator {
    /// Waits until all ranks have called it.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.collectively("barrier", |call, inside| inside.collectives().barrier(call))
    }

    /// Copies the root's `data` to every rank's.
    #[inline]
    pub fn broadcast<B: BufferMut + ?Sized>(&self, data: &mut B, root: usize) -> Result<()> {
        let root = self.root(root)?;
        self.run("broadcast", &[], data, |_, _, data| Ok(Operation::broadcast(root, data)))
    }

    /// Combines all ranks' `input`, element by element, into the root's `output`.
    #[inline]
    pub fn reduce<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        op: impl Reduction<T>,
        root: usize,
    ) -> Result<()> {
        let (is_root, root) = (root == self.rank(), self.root(root)?);
        self.run("reduce", input, output, |engine, input, output| {
            let output = if is_root { sized::<T>(output, input.len(), "output")? } else { engine::Buffer::EMPTY };
            Ok(Operation::reduce(root, op.operator(engine)?, Some(input), output))
        })
    }

    /// Combines all ranks' `input`, element by element, into every rank's `output`.
    #[inline]
    pub fn allreduce<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        op: impl Reduction<T>,
    ) -> Result<()> {
        self.run("allreduce", input, output, |engine, input, output| allreduce(engine, input, output, op))
    }

    /// As [`allreduce`](Self::allreduce), with `data` as both input and output.
    #[inline]
    pub fn allreduce_in_place<B: BufferMut + ?Sized>(
        &self,
        data: &mut B,
        op: impl Reduction<B::Element>,
    ) -> Result<()> {
        self.run("allreduce_in_place", &[], data, |engine, _, data| {
            Ok(Operation::allreduce(op.operator(engine)?, None, data))
        })
    }

    /// Combines the `input` of the ranks up to and including this one into `output`.
    pub fn scan<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        op: impl Reduction<T>,
    ) -> Result<()> {
        self.run("scan", input, output, |engine, input, output| {
            let output = sized::<T>(output, input.len(), "output")?;
            Ok(Operation::scan(true, op.operator(engine)?, Some(input), output))
        })
    }

    /// Combines all ranks' `input`, and gives each rank its equal share of the result.
    pub fn reduce_scatter<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        op: impl Reduction<T>,
    ) -> Result<()> {
        self.run("reduce_scatter", input, output, |engine, input, output| {
            let input = self.equal::<T>(input, output.len(), "input")?;
            Ok(Operation::reduce_scatter(op.operator(engine)?, self.rank(), input, Some(output)))
        })
    }

    /// Puts all ranks' equally long `input` end to end in the root's `output`.
    pub fn gather<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        root: usize,
    ) -> Result<()> {
        self.run("gather", input, output, |_, input, output| {
            let output = self.at_root(root, || self.equal::<T>(output, input.len(), "output"))?;
            Ok(Operation::gather(self.root(root)?, true, self.rank(), Some(input), output))
        })
    }

    /// As [`gather`](Self::gather), with `counts[r]` elements from rank `r`. Only the root's `counts` is read.
    pub fn gatherv<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        counts: &[usize],
        root: usize,
    ) -> Result<()> {
        self.run("gatherv", input, output, |_, input, output| {
            let output = self.at_root(root, || self.counted::<T>(output, counts, Some(&input), "output"))?;
            Ok(Operation::gather(self.root(root)?, false, self.rank(), Some(input), output))
        })
    }

    /// Gives each rank its equal share of the root's `input`.
    pub fn scatter<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        root: usize,
    ) -> Result<()> {
        self.run("scatter", input, output, |_, input, output| {
            let input = self.at_root(root, || self.equal::<T>(input, output.len(), "input"))?;
            Ok(Operation::scatter(self.root(root)?, true, self.rank(), input, Some(output)))
        })
    }

    /// As [`scatter`](Self::scatter), with `counts[r]` elements for rank `r`. Only the root's `counts` is read.
    pub fn scatterv<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        counts: &[usize],
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        root: usize,
    ) -> Result<()> {
        self.run("scatterv", input, output, |_, input, output| {
            let input = self.at_root(root, || self.counted::<T>(input, counts, Some(&output), "input"))?;
            Ok(Operation::scatter(self.root(root)?, false, self.rank(), input, Some(output)))
        })
    }

    /// Puts all ranks' equally long `input` end to end in every rank's `output`.
    pub fn allgather<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        self.run("allgather", input, output, |_, input, output| {
            let output = self.equal::<T>(output, input.len(), "output")?;
            Ok(Operation::allgather(self.rank(), Some(input), output))
        })
    }

    /// As [`allgather`](Self::allgather), with `counts[r]` elements from rank `r`.
    pub fn allgatherv<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        counts: &[usize],
    ) -> Result<()> {
        self.run("allgatherv", input, output, |_, input, output| {
            let output = self.counted::<T>(output, counts, Some(&input), "output")?;
            Ok(Operation::allgather(self.rank(), Some(input), output))
        })
    }

    /// Sends each rank its equal share of `input`, and puts the shares that come end to end in `output`.
    pub fn alltoall<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        self.run("alltoall", input, output, |_, input, output| {
            let share = (count_of::<T>(input.len()) / self.size() as u64) * T::DATA_SIZE as u64;
            Ok(Operation::alltoall(
                Some(self.equal::<T>(input, share, "input")?),
                self.equal::<T>(output, share, "output")?,
            ))
        })
    }

    /// As [`alltoall`](Self::alltoall), with `input_counts[r]` elements for rank `r` and `output_counts[r]` from it.
    pub fn alltoallv<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        input_counts: &[usize],
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        output_counts: &[usize],
    ) -> Result<()> {
        self.run("alltoallv", input, output, |_, input, output| {
            let input = self.counted::<T>(input, input_counts, None, "input")?;
            Ok(Operation::alltoall(Some(input), self.counted::<T>(output, output_counts, None, "output")?))
        })
    }
}

impl Communicator {
    /// `describe` makes the operation from the lent input and output, and writes only the output.
    #[inline(always)]
    fn run<T: Element>(
        &self,
        name: &'static str,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        describe: impl FnOnce(&mut Engine, engine::Buffer, engine::Buffer) -> Result<Operation>,
    ) -> Result<()> {
        let (input, output) = (Loan::of(input)?, Loan::of_mut(output)?);
        self.collectively(name, |call, inside| {
            // SAFETY: the call blocks.
            let (input, output) = unsafe { (input.lend(call)?, output.lend(call)?) };
            let operation = describe(call, input, output)?;
            inside.collectives().run(call, &operation)
        })
    }

    #[inline(always)]
    pub(crate) fn root(&self, root: usize) -> Result<Root> {
        self.member(root, ErrorClass::Root).map(|_| Root::Rank(root))
    }

    fn at_root(&self, root: usize, blocks: impl FnOnce() -> Result<Blocks>) -> Result<Blocks> {
        if root == self.rank() { blocks() } else { Ok(Blocks::NONE) }
    }

    /// One block of `size` bytes for each rank.
    fn equal<T: Element>(&self, all: engine::Buffer, size: u64, what: &str) -> Result<Blocks> {
        Ok(Blocks::Equal { all: sized::<T>(all, size.saturating_mul(self.size() as u64), what)?, size })
    }

    /// One block of `counts[r]` elements for each rank. This rank's must be as long as `own`.
    fn counted<T: Element>(
        &self,
        all: engine::Buffer,
        counts: &[usize],
        own: Option<&engine::Buffer>,
        what: &str,
    ) -> Result<Blocks> {
        if counts.len() != self.size() {
            let message =
                format!("the {what} has {} counts: give one for each of the {} ranks", counts.len(), self.size());
            return Err(Error::new(ErrorClass::Count, message));
        }
        let bytes = |count: usize| count.saturating_mul(T::DATA_SIZE) as u64;
        own.map(|own| sized::<T>(own.clone(), bytes(counts[self.rank()]), "rank's own block")).transpose()?;
        let (mut ranges, mut end) = (Vec::with_capacity(counts.len()), 0);
        for &count in counts {
            let start = end;
            end = bytes(count).saturating_add(start);
            ranges.push(start..end);
        }
        Ok(Blocks::Ranges { all: sized::<T>(all, end, what)?, ranges })
    }
}

#[inline(always)]
pub(crate) fn allreduce<T: Element>(
    engine: &mut Engine,
    input: engine::Buffer,
    output: engine::Buffer,
    op: impl Reduction<T>,
) -> Result<Operation> {
    let output = sized::<T>(output, input.len(), "output")?;
    Ok(Operation::allreduce(op.operator(engine)?, Some(input), output))
}

/// Refuses a buffer that has not `len` packed bytes.
#[inline(always)]
fn sized<T: Element>(buffer: engine::Buffer, len: u64, what: &str) -> Result<engine::Buffer> {
    if buffer.len() == len {
        return Ok(buffer);
    }
    let (has, needs) = (count_of::<T>(buffer.len()), count_of::<T>(len));
    Err(Error::new(ErrorClass::Count, format!("the {what} has {has} elements, but this call needs {needs}")))
}

fn count_of<T: Element>(len: u64) -> u64 {
    len.checked_div(T::DATA_SIZE as u64).unwrap_or(0)
}
