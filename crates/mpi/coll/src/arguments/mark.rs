//! What a rank takes a collective to be, in the 16 bits that go with each of its messages and posts.
//!
//! | Bits | A reduction | A call that moves data | Setting up a segment | An error in place of data |
//! |---|---|---|---|---|
//! | 15 to 12 | the name | the name | 15 | 15 |
//! | 11 to 8 | the operator | the root's high bits | 0 | 8, a bit for an abort, and the class |
//! | 7 to 4 | the arithmetic | the root's low bits | the name | the lap |
//! | 3 to 0 | a digest of sizes | a digest of sizes, or an index | a digest of sizes | the lap |
//!
//! The ranks of a legal program have one mark.

use rankwire_datatype::{Named, Op, Reducer};
use rankwire_engine::{Error, ErrorClass};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub(crate) enum Name {
    Barrier,
    Broadcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Gatherv,
    Scatterv,
    Alltoallv,
    Neighbours,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
}

const NAMES: [(Name, &str); 15] = [
    (Name::Barrier, "a barrier"),
    (Name::Broadcast, "a broadcast"),
    (Name::Gather, "a gather"),
    (Name::Scatter, "a scatter"),
    (Name::Allgather, "an allgather"),
    (Name::Alltoall, "an alltoall"),
    (Name::Gatherv, "a gatherv"),
    (Name::Scatterv, "a scatterv"),
    (Name::Alltoallv, "an alltoallv or alltoallw"),
    (Name::Neighbours, "a neighbourhood collective"),
    (Name::Reduce, "a reduce"),
    (Name::Allreduce, "an allreduce"),
    (Name::ReduceScatter, "a reduce_scatter"),
    (Name::Scan, "a scan"),
    (Name::Exscan, "an exscan"),
];

impl Name {
    #[inline(always)]
    pub fn rooted(gathers: bool, equal: bool) -> Name {
        match (gathers, equal) {
            (true, true) => Name::Gather,
            (true, false) => Name::Gatherv,
            (false, true) => Name::Scatter,
            (false, false) => Name::Scatterv,
        }
    }

    /// Whether a rank may have nothing to do in the call while others exchange data.
    #[inline(always)]
    pub fn is_sparse(self) -> bool {
        (Name::Gatherv..=Name::Neighbours).contains(&self)
    }

    /// Whether no rank can finish the call before all have begun it.
    #[inline(always)]
    pub fn is_synchronising(self) -> bool {
        matches!(self, Name::Barrier | Name::Allgather | Name::Alltoall | Name::Allreduce | Name::ReduceScatter)
    }

    /// The others send each block to one rank, which a message does as well as a segment could.
    #[inline(always)]
    pub fn may_use_segment(self) -> bool {
        !matches!(self, Name::Gather | Name::Gatherv | Name::Scatter | Name::Scatterv | Name::Neighbours)
    }

    /// Whether every rank has a block for every other.
    #[inline(always)]
    pub fn is_exchange(self) -> bool {
        matches!(self, Name::Allgather | Name::Alltoall)
    }
}

const SPECIAL: u16 = 0xf000;
const ERROR: u16 = SPECIAL | 0x800;
const ABORT: u16 = ERROR | 0x400;
/// Operator codes past those of [`Op`] that a collective takes.
const USER: u16 = 14;
const CLASSES: [ErrorClass; 8] = {
    use ErrorClass::*;
    [Other, Truncate, Count, Root, Op, Type, NotSame, NoMem]
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark(pub u16);

impl Mark {
    /// A call with no root passes 0.
    #[inline(always)]
    pub fn moving(name: Name, root: usize) -> Mark {
        Mark((name as u16) << 12 | u16::from(root as u8) << 4)
    }

    #[inline(always)]
    pub fn reducing(reducer: &Reducer) -> Mark {
        Mark((reducer.op() as u16) << 8 | u16::from(reducer.arithmetic()) << 4)
    }

    /// Handles and addresses of functions may differ between ranks, and so may their datatypes.
    pub fn reducing_by_user(commutative: bool) -> Mark {
        Mark((USER + u16::from(commutative)) << 8)
    }

    /// Completes a reduction's mark.
    #[inline(always)]
    pub fn named(self, name: Name) -> Mark {
        Mark(self.0 | (name as u16) << 12)
    }

    /// For the messages that make a segment during this call.
    pub fn setting_up(self) -> Mark {
        Mark(SPECIAL | (self.name() as u16) << 4)
    }

    /// For an error that is sent in place of data. After an `abort`, its sender takes no more part in the call.
    pub fn error(class: ErrorClass, abort: bool, lap: u64) -> Mark {
        let class = CLASSES.iter().position(|&known| known == class).unwrap_or(0) as u16;
        Mark(if abort { ABORT } else { ERROR } | class << 7 | lap as u16 & 0x7f)
    }

    /// `digest` is below 16.
    #[inline(always)]
    pub fn with_digest(self, digest: u16) -> Mark {
        Mark(self.0 | digest)
    }

    #[inline(always)]
    pub fn name(self) -> Name {
        let code = if self.0 < SPECIAL { self.0 >> 12 } else { self.0 >> 4 & 0xf };
        NAMES.get(usize::from(code)).map_or(Name::Barrier, |known| known.0)
    }

    /// `None` unless it is from [`Mark::error`].
    pub fn error_class(self) -> Option<ErrorClass> {
        (self.0 >= ERROR).then(|| CLASSES[usize::from(self.0 >> 7 & 7)])
    }

    pub fn is_setting_up(self) -> bool {
        (SPECIAL..ERROR).contains(&self.0)
    }

    pub fn is_abort(self) -> bool {
        self.0 >= ABORT
    }

    pub fn is_from_lap(self, lap: u64) -> bool {
        (self.0 ^ lap as u16) & 0x7f == 0
    }

    fn is_reduction(self) -> bool {
        self.0 < SPECIAL && self.name() >= Name::Reduce
    }

    fn operator(self) -> Option<&'static str> {
        self.is_reduction().then(|| match self.0 >> 8 & 0xf {
            USER => "a user's operator that does not commute",
            code => Op::ALL.get(usize::from(code)).map_or("a user's operator that commutes", |op| op.name()),
        })
    }

    /// The first predefined datatype that is reduced in this way.
    fn datatype(self) -> Option<&'static str> {
        let op = *Op::ALL.get(usize::from(self.0 >> 8 & 0xf)).filter(|_| self.is_reduction())?;
        let is_alike = |named: &Named| {
            let reducer = Reducer::new(op, named.basic()).filter(|_| op.takes(*named));
            reducer.is_some_and(|reducer| u16::from(reducer.arithmetic()) == self.0 >> 4 & 0xf)
        };
        Named::ALL.iter().copied().find(is_alike).map(Named::name)
    }

    fn root(self) -> Option<usize> {
        (self.0 < SPECIAL && !self.is_reduction() && !self.name().is_exchange())
            .then_some(usize::from(self.0 >> 4 & 0xff))
    }
}

/// What is known of one rank's arguments.
pub(crate) struct Claim {
    pub who: String,
    pub mark: Mark,
    /// Where the mark has none.
    pub root: Option<usize>,
    /// Of the whole call, or of the message that crossed.
    pub bytes: Option<u64>,
}

impl Claim {
    pub fn of_rank(rank: usize, mark: Mark, bytes: Option<u64>) -> Claim {
        Claim { who: format!("rank {rank}"), mark, root: None, bytes }
    }

    /// The error for a rank that has this claim, and has met `theirs`. Roots are among `peers` ranks.
    #[cold]
    pub fn against(&self, theirs: &Claim, peers: usize) -> Error {
        fn differing<T: PartialEq>(theirs: Option<T>, mine: Option<T>) -> Option<(T, T)> {
            theirs.zip(mine).filter(|(theirs, mine)| theirs != mine)
        }
        let [their_call, call] = [theirs, self].map(|claim| NAMES[claim.mark.name() as usize].1);
        let [their_root, root] = [theirs, self].map(|claim| claim.root.or(claim.mark.root()));
        let (them, me) = (&theirs.who, &self.who);
        let (class, what, given) = if their_call != call {
            let remedy = "all ranks must make the same collective calls in the same order";
            return Error::new(ErrorClass::NotSame, format!("{them} is in {their_call} but {me} in {call}: {remedy}"));
        } else if let Some((theirs, mine)) = differing(theirs.mark.operator(), self.mark.operator()) {
            (ErrorClass::Op, "operator", format!("{theirs} but {me} {mine}"))
        } else if let Some((theirs, mine)) = differing(theirs.mark.datatype(), self.mark.datatype()) {
            (ErrorClass::Type, "datatype", format!("elements like {theirs} but {me} like {mine}"))
        } else if let Some((theirs, mine)) = differing(their_root, root) {
            let precision = if peers > 256 { " (both modulo 256)" } else { "" };
            (ErrorClass::Root, "root", format!("root {theirs} but {me} root {mine}{precision}"))
        } else if let Some((theirs, mine)) = differing(theirs.bytes, self.bytes) {
            let class = if theirs > mine { ErrorClass::Truncate } else { ErrorClass::Count };
            (class, "length", format!("{theirs} bytes but {me} {mine}"))
        } else {
            (ErrorClass::Count, "arguments", format!("another number of bytes, or another root, than {me}"))
        };
        Error::new(class, format!("in {call}, {them} gave {given}: all ranks must give the same {what}"))
    }
}
