//! What one rank does in one collective: rounds of steps over ranges of packed bytes.
//!
//! The steps of a round may run in any order or at once, and all finish before the next round starts. No step writes
//! what another step of its round touches. Messages between two ranks match in the order of their steps.

mod rewrite;

use std::ops::Range;

/// Memory that a plan names. A side of a call has one block, or one for each rank or neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Area {
    Input(usize),
    Output(usize),
    Scratch,
}

/// A range of an area's packed bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub area: Area,
    pub offset: usize,
    pub len: usize,
}

impl Span {
    /// The body of a message that only says "I am here".
    pub const SIGNAL: Span = Span { area: Area::Scratch, offset: 0, len: 0 };

    pub(crate) fn input(block: usize, len: usize) -> Span {
        Span { area: Area::Input(block), offset: 0, len }
    }

    pub(crate) fn output(block: usize, len: usize) -> Span {
        Span { area: Area::Output(block), offset: 0, len }
    }

    pub(crate) fn part(self, range: Range<usize>) -> Span {
        debug_assert!(range.start <= range.end && range.end <= self.len);
        Span { area: self.area, offset: self.offset + range.start, len: range.len() }
    }

    /// As much of `range` as lies inside the span.
    pub(crate) fn clip(self, range: Range<usize>) -> Span {
        self.part(range.start.min(self.len)..range.end.min(self.len))
    }

    /// For a span that holds a vector's bytes from `origin` on, the part that holds the vector's `range`.
    pub(crate) fn overlap(self, origin: usize, range: Range<usize>) -> Span {
        self.clip(range.start.saturating_sub(origin)..range.end.saturating_sub(origin))
    }

    /// The `index`th run of `len` bytes.
    pub(crate) fn nth(self, index: usize, len: usize) -> Span {
        self.part(index * len..(index + 1) * len)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Send {
        to: usize,
        span: Span,
    },
    Receive {
        from: usize,
        span: Span,
    },
    /// With `MPI_IN_PLACE` both spans may be the same memory.
    Copy {
        from: Span,
        to: Span,
    },
    /// `into = ((a op b) op c) ...` over two or more of [`Plan::operands`]; `into` may be one of them.
    Fold {
        operands: Range<usize>,
        into: Span,
    },
    Node(NodeStep),
    /// Ends a round. A plan's last step is one.
    Wait,
}

/// A collective among all the ranks of this one's node, on their shared memory. They take such steps in the same order,
/// at most one in a round. A root counts those ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeStep {
    Barrier,
    Broadcast {
        root: usize,
        is_root: bool,
        span: Span,
    },
    /// The left fold. Only the root's `output` has a length, and it may be its `input`.
    Reduce {
        root: usize,
        input: Span,
        output: Span,
    },
    /// Each of the node's ranks gets the left fold of its [slice](NodeStep::slice) of `input`.
    ReduceScatter {
        input: Span,
        slice: usize,
        output: Span,
    },
    /// Each has its slice of `span`, and gets the others.
    Allgather {
        span: Span,
        slice: usize,
    },
}

impl NodeStep {
    /// The `index`th run of `slice` bytes in `0..len`, which is empty past the end.
    pub fn slice(len: usize, slice: usize, index: usize) -> Range<usize> {
        len.min(index * slice)..len.min((index + 1) * slice)
    }
}

/// Clearing a plan keeps its memory, so planning a warm call allocates nothing.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    steps: Vec<Step>,
    operands: Vec<Span>,
    scratch_in_use: usize,
    scratch: usize,
    bundled_block: Option<usize>,
}

impl Plan {
    pub fn clear(&mut self) {
        self.steps.clear();
        self.operands.clear();
        self.scratch_in_use = 0;
        self.scratch = 0;
        self.bundled_block = None;
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn operands(&self, range: Range<usize>) -> &[Span] {
        &self.operands[range]
    }

    /// The size of [`Area::Scratch`].
    pub fn scratch_bytes(&self) -> usize {
        self.scratch
    }

    /// Present if blocks travel in bundles. A message with room for more bytes than this must fill it, or the blocks
    /// in it would be misplaced.
    pub fn bundled_block(&self) -> Option<usize> {
        self.bundled_block
    }

    pub(crate) fn bundle(&mut self, block: usize) {
        self.bundled_block = Some(block);
    }

    pub(crate) fn reserve(&mut self, len: usize) -> Span {
        // Aligned for any element, and for a GPU's widest loads.
        let offset = self.scratch_in_use.next_multiple_of(16);
        self.scratch_in_use = offset + len;
        self.scratch = self.scratch.max(self.scratch_in_use);
        Span { area: Area::Scratch, offset, len }
    }

    /// Lets later rounds use the scratch of `span`, and of all that was reserved after it.
    pub(crate) fn release_from(&mut self, span: Span) {
        self.scratch_in_use = span.offset;
    }

    /// Plans `piece` for each run of at most `size` bytes of `0..len`. All the runs share their scratch.
    pub(crate) fn in_pieces(&mut self, len: usize, size: usize, mut piece: impl FnMut(&mut Plan, Range<usize>)) {
        let in_use = self.scratch_in_use;
        for start in (0..len).step_by(size) {
            piece(self, start..len.min(start + size));
            self.wait();
            self.scratch_in_use = in_use;
        }
    }

    /// Both ends know when a message would be empty, and leave it out.
    #[inline]
    pub(crate) fn send(&mut self, to: usize, span: Span) {
        if span.len > 0 {
            self.steps.push(Step::Send { to, span });
        }
    }

    #[inline]
    pub(crate) fn receive(&mut self, from: usize, span: Span) {
        if span.len > 0 {
            self.steps.push(Step::Receive { from, span });
        }
    }

    pub(crate) fn send_even_if_empty(&mut self, to: usize, span: Span) {
        self.steps.push(Step::Send { to, span });
    }

    pub(crate) fn receive_even_if_empty(&mut self, from: usize, span: Span) {
        self.steps.push(Step::Receive { from, span });
    }

    pub(crate) fn signal(&mut self, to: usize) {
        self.send_even_if_empty(to, Span::SIGNAL);
    }

    pub(crate) fn expect_signal(&mut self, from: usize) {
        self.receive_even_if_empty(from, Span::SIGNAL);
    }

    #[inline]
    pub(crate) fn copy(&mut self, from: Span, to: Span) {
        if from.len > 0 && from != to {
            self.steps.push(Step::Copy { from, to });
        }
    }

    /// Ends the round.
    pub(crate) fn on_node(&mut self, step: NodeStep) {
        self.steps.extend([Step::Node(step), Step::Wait]);
    }

    /// A round of its own, after all that came before.
    pub(crate) fn fold(&mut self, operands: impl IntoIterator<Item = Span>, into: Span) {
        self.wait();
        let first = self.operands.len();
        self.operands.extend(operands);
        match self.operands[first..] {
            _ if into.len == 0 => {}
            [only] => self.copy(only, into),
            _ => self.steps.push(Step::Fold { operands: first..self.operands.len(), into }),
        }
        self.wait();
    }

    #[inline]
    pub(crate) fn wait(&mut self) {
        if !matches!(self.steps.last(), None | Some(Step::Wait)) {
            self.steps.push(Step::Wait);
        }
    }
}
