//! Blocking collectives. Lengths are checked against the number of ranks before anything is sent.

use crate::buffer::Loan;
use crate::{Buffer, BufferMut, Communicator, Element, Reduction};
use rankwire_coll::{Blocks, Collectives, Operation, Root};
use rankwire_engine::{self as engine, Call, Error, ErrorClass, Result};

/// All ranks call the same collective, with the same element type, `root` and operator. A buffer that only the root
/// uses may be empty on the others. Reductions give the same bits on every rank and in every run.
///
/// Ranks that disagree on the call, the root, the operator or a length get an error wherever one's data reaches another.
impl Communicator {
    /// Waits until all ranks have called it.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.collectively("barrier", |call, inside| inside.collectives().run(call, Operation::barrier()))
    }

    /// Copies the root's `data` to every rank's.
    #[inline]
    pub fn broadcast<B: BufferMut + ?Sized>(&self, data: &mut B, root: usize) -> Result<()> {
        let checked = self.root(root)?;
        self.run("broadcast", &[], data, |call, ranks, _, data| ranks.run(call, Operation::broadcast(checked, data)))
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
        self.run("reduce", input, output, |call, ranks, input, output| {
            let output = if is_root { sized::<T>(output, input.len(), "output")? } else { engine::Buffer::EMPTY };
            let operation = Operation::reduce(root, op.operator(call)?, Some(input), output);
            ranks.run(call, operation)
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
        self.run("allreduce", input, output, |call, ranks, input, output| {
            let output = sized::<T>(output, input.len(), "output")?;
            allreduce(call, ranks, op, Some(input), output)
        })
    }

    /// As [`allreduce`](Self::allreduce), with `data` as both input and output.
    #[inline]
    pub fn allreduce_in_place<B: BufferMut + ?Sized>(
        &self,
        data: &mut B,
        op: impl Reduction<B::Element>,
    ) -> Result<()> {
        self.run("allreduce_in_place", &[], data, |call, ranks, _, data| allreduce(call, ranks, op, None, data))
    }

    /// Combines the `input` of the ranks up to and including this one into `output`.
    pub fn scan<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        op: impl Reduction<T>,
    ) -> Result<()> {
        self.run("scan", input, output, |call, ranks, input, output| {
            let output = sized::<T>(output, input.len(), "output")?;
            let operation = Operation::scan(true, op.operator(call)?, Some(input), output);
            ranks.run(call, operation)
        })
    }

    /// Combines all ranks' `input`, and gives each rank its equal share of the result.
    pub fn reduce_scatter<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        op: impl Reduction<T>,
    ) -> Result<()> {
        self.run("reduce_scatter", input, output, |call, ranks, input, output| {
            let input = self.equal::<T>(input, output.len(), "input")?;
            let operation = Operation::reduce_scatter(op.operator(call)?, self.rank(), input, Some(output));
            ranks.run(call, operation)
        })
    }

    /// As [`reduce_scatter`](Self::reduce_scatter), with `counts[r]` elements of the result for rank `r`.
    pub fn reduce_scatterv<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        counts: &[usize],
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        op: impl Reduction<T>,
    ) -> Result<()> {
        self.run("reduce_scatterv", input, output, |call, ranks, input, output| {
            let input = self.counted::<T>(input, counts, Some(&output), "input")?;
            let operation = Operation::reduce_scatter(op.operator(call)?, self.rank(), input, Some(output));
            ranks.run(call, operation)
        })
    }

    /// Puts all ranks' equally long `input` end to end in the root's `output`.
    pub fn gather<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        root: usize,
    ) -> Result<()> {
        self.run("gather", input, output, |call, ranks, input, output| {
            let output = self.at_root(root, || self.equal::<T>(output, input.len(), "output"))?;
            ranks.run(call, Operation::gather(Root::Rank(root), true, self.rank(), Some(input), output))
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
        self.run("gatherv", input, output, |call, ranks, input, output| {
            let output = self.at_root(root, || self.counted::<T>(output, counts, Some(&input), "output"))?;
            ranks.run(call, Operation::gather(Root::Rank(root), false, self.rank(), Some(input), output))
        })
    }

    /// Gives each rank its equal share of the root's `input`.
    pub fn scatter<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        root: usize,
    ) -> Result<()> {
        self.run("scatter", input, output, |call, ranks, input, output| {
            let input = self.at_root(root, || self.equal::<T>(input, output.len(), "input"))?;
            ranks.run(call, Operation::scatter(Root::Rank(root), true, self.rank(), input, Some(output)))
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
        self.run("scatterv", input, output, |call, ranks, input, output| {
            let input = self.at_root(root, || self.counted::<T>(input, counts, Some(&output), "input"))?;
            ranks.run(call, Operation::scatter(Root::Rank(root), false, self.rank(), input, Some(output)))
        })
    }

    /// Puts all ranks' equally long `input` end to end in every rank's `output`.
    pub fn allgather<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        self.run("allgather", input, output, |call, ranks, input, output| {
            let output = self.equal::<T>(output, input.len(), "output")?;
            ranks.run(call, Operation::allgather(self.rank(), Some(input), output))
        })
    }

    /// As [`allgather`](Self::allgather), with `counts[r]` elements from rank `r`.
    pub fn allgatherv<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        counts: &[usize],
    ) -> Result<()> {
        self.run("allgatherv", input, output, |call, ranks, input, output| {
            let output = self.counted::<T>(output, counts, Some(&input), "output")?;
            ranks.run(call, Operation::allgather(self.rank(), Some(input), output))
        })
    }

    /// Sends each rank its equal share of `input`, and puts the shares that come end to end in `output`.
    pub fn alltoall<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<()> {
        self.run("alltoall", input, output, |call, ranks, input, output| {
            let [input, output] = self.shares::<T>(input, output)?;
            ranks.run(call, Operation::alltoall(Some(input), output))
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
        self.run("alltoallv", input, output, |call, ranks, input, output| {
            let input = self.counted::<T>(input, input_counts, None, "input")?;
            ranks.run(call, Operation::alltoall(Some(input), self.counted::<T>(output, output_counts, None, "output")?))
        })
    }
}

impl Communicator {
    /// `work` gets the lent input and output, writes only the output, and blocks.
    #[inline(always)]
    fn run<T: Element>(
        &self,
        name: &'static str,
        input: &(impl Buffer<Element = T> + ?Sized),
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        work: impl FnOnce(&mut Call, &Collectives, engine::Buffer, engine::Buffer) -> Result<()>,
    ) -> Result<()> {
        let (input, output) = (Loan::of(input)?, Loan::of_mut(output)?);
        self.collectively_on(name, [input.bytes(), output.bytes()], |call, inside| {
            // SAFETY: the call blocks.
            let (input, output) = unsafe { (input.lend(call)?, output.lend(call)?) };
            work(call, inside.collectives(), input, output)
        })
    }

    #[inline(always)]
    pub(crate) fn root(&self, root: usize) -> Result<Root> {
        self.member(root, ErrorClass::Root).map(|_| Root::Rank(root))
    }

    /// Checks `root` too.
    fn at_root(&self, root: usize, blocks: impl FnOnce() -> Result<Blocks>) -> Result<Blocks> {
        self.root(root)?;
        if root == self.rank() { blocks() } else { Ok(Blocks::NONE) }
    }

    /// Both sides of an all-to-all.
    pub(crate) fn shares<T: Element>(&self, input: engine::Buffer, output: engine::Buffer) -> Result<[Blocks; 2]> {
        let size = (count_of::<T>(input.len()) / self.size() as u64) * T::DATA_SIZE as u64;
        Ok([self.equal::<T>(input, size, "input")?, self.equal::<T>(output, size, "output")?])
    }

    /// One block of `size` bytes for each rank.
    pub(crate) fn equal<T: Element>(&self, all: engine::Buffer, size: u64, what: &str) -> Result<Blocks> {
        Ok(Blocks::Equal { all: sized::<T>(all, size.saturating_mul(self.size() as u64), what)?, size })
    }

    /// One block of `counts[r]` elements for each rank. This rank's must be as long as `own`.
    pub(crate) fn counted<T: Element>(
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

/// No `input` means in place.
#[inline(always)]
fn allreduce<T>(
    call: &mut Call,
    ranks: &Collectives,
    op: impl Reduction<T>,
    input: Option<engine::Buffer>,
    output: engine::Buffer,
) -> Result<()> {
    let operator = match op.predefined() {
        Some((op, datatype)) => ranks.operator(op, &datatype)?,
        None => op.operator(call)?,
    };
    let operation = Operation::allreduce(operator, input, output);
    ranks.run(call, operation)
}

/// Refuses a buffer that has not `len` packed bytes.
#[inline(always)]
pub(crate) fn sized<T: Element>(buffer: engine::Buffer, len: u64, what: &str) -> Result<engine::Buffer> {
    if buffer.len() == len { Ok(buffer) } else { Err(wrong_length::<T>(buffer.len(), len, what)) }
}

#[cold]
fn wrong_length<T: Element>(has: u64, needs: u64, what: &str) -> Error {
    let (has, needs) = (count_of::<T>(has), count_of::<T>(needs));
    Error::new(ErrorClass::Count, format!("the {what} has {has} elements, but this call needs {needs}"))
}

fn count_of<T: Element>(len: u64) -> u64 {
    len.checked_div(T::DATA_SIZE as u64).unwrap_or(0)
}
