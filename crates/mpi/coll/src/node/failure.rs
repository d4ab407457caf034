//! How a call on the segment ends when a rank cannot finish it.

use rankwire_coll_shm::{Phase, Segment, Signature, Stop};
use rankwire_engine::{Error, ErrorClass, Pattern, Result};

use super::member::Member;
use super::shape::{UNEVEN, mark_and_root};
use crate::arguments::mark::{Claim, Name};
use crate::messages::Link;
use crate::messages::abort::{abort, find_abort, read_error, told};

pub enum Outcome {
    Done(Result<()>),
    /// All the node's ranks have stopped with their inputs whole, and make the call by messages.
    ByMessages,
}

/// How a rank stops that has itself declined.
pub const DECLINED: Stop = Stop::Mismatch { member: 0, theirs: Some(Signature::DECLINED) };

/// Leaves the segment, and tells the other ranks why.
///
/// In an allgather or an alltoall on one node, lengths that differ need not be an error. Every rank reads a post of
/// every other before it changes its input, so all find out, and all go on by messages.
pub async fn conclude(segment: &mut Segment, member: &mut Member<'_, '_>, stop: Stop) -> Outcome {
    let (Link { ranks, id, .. }, kind) = (member.link, segment.signature().kind());
    let may_differ = id.mark.name().is_exchange() && !member.mapping.spans_nodes;
    let (error, is_relayed) = match stop {
        Stop::Failed => (member.mapping.failure.take().expect("a failure has its error"), false),
        Stop::Mismatch { theirs, .. }
            if theirs.is_some_and(|theirs| theirs.kind() == Signature::DECLINED.kind())
                || may_differ && theirs.is_none_or(|theirs| theirs.kind() == kind) =>
        {
            Phase::new(segment, member).leave();
            return Outcome::ByMessages;
        }
        Stop::Mismatch { member: other, theirs: Some(theirs) } => {
            (of_signatures(segment, member, other, theirs), false)
        }
        Stop::Mismatch { member: other, theirs: None } => of_absence(member, member.mapping.members[other]).await,
    };
    // The reason goes first, so that a rank that sees this one leave finds it.
    if id.is_marked() {
        abort(member.caller, ranks, id, &if is_relayed { error.clone() } else { told(ranks, &error) });
    }
    Phase::new(segment, member).leave();
    Outcome::Done(Err(error))
}

fn of_signatures(segment: &Segment, member: &Member, other: usize, theirs: Signature) -> Error {
    let claim = |place: usize, signature: Signature| {
        let (mark, root) = mark_and_root(signature);
        let bytes = segment.length_at(place, signature).filter(|len| (1..UNEVEN).contains(len));
        let root = Some(root).filter(|_| mark.name() == Name::Reduce);
        Claim { root, ..Claim::of_rank(member.mapping.members[place], mark, bytes.map(|bytes| bytes as u64)) }
    };
    claim(member.mapping.me, segment.signature()).against(&claim(other, theirs), member.link.ranks.peers)
}

/// Why rank `other` made no post, and whether that is another rank's error.
async fn of_absence(member: &mut Member<'_, '_>, other: usize) -> (Error, bool) {
    let (Link { ranks, id, .. }, caller) = (member.link, &mut *member.caller);
    caller.next_round().await;
    let sent = caller.probe(ranks.comm_context.collective(), Pattern::exactly(ranks.rank(other), id.matched));
    let found = sent.or_else(|| find_abort(caller, ranks, id));
    let Some((found, mark)) = found.and_then(|found| Some((found, id.mark_in(found.tag)?))) else {
        let problem = format!("rank {other} has gone past this collective without its part in it");
        let remedy = "all ranks must make the same collective calls, with the same root and length";
        return (Error::new(ErrorClass::NotSame, format!("{problem}: {remedy}")), false);
    };
    match mark.error_class() {
        Some(_) => (read_error(caller, ranks, id, found), true),
        None => {
            (Claim::of_rank(ranks.me, id.mark, None).against(&Claim::of_rank(other, mark, None), ranks.peers), false)
        }
    }
}
