//! Where the hook finds what among each function's arguments. The rows are generated, and hold argument numbers.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It makes a persistent request.
    Prepare,
    Start,
    CompleteAll,
    CompleteSome,
    Free,
    Finalize,
    Other,
}

impl Role {
    pub fn completes(self) -> bool {
        matches!(self, Self::CompleteAll | Self::CompleteSome)
    }
}

pub enum Counts {
    One,
    /// The same count applies to every rank.
    ForEachRank,
    /// Each rank has its own.
    Array,
}

/// Data that a call moves.
pub struct Block {
    pub buffer: usize,
    pub count: usize,
    pub datatype: usize,
    pub counts: Counts,
}

pub struct Watched {
    pub name: &'static str,
    pub role: Role,
    /// The first that is not `MPI_IN_PLACE` gives the call's bytes.
    pub blocks: &'static [Block],
    /// A rank and its tag.
    pub dest: Option<(usize, usize)>,
    pub source: Option<(usize, usize)>,
    pub comm: Option<usize>,
    /// That of a blocking receive.
    pub status: Option<usize>,
    /// Where a test or a probe says whether it found anything.
    pub flag: Option<usize>,
    pub new_request: Option<usize>,
    /// A request that is passed in, or with `takes_array` as many as the first argument says.
    pub requests: Option<usize>,
    pub takes_array: bool,
}

include!(concat!(env!("OUT_DIR"), "/watched.rs"));
