//! Making one rank's failure in a collective call every rank's, so that nobody waits for a rank that has given up.

use bytemuck::{Pod, Zeroable};
use rankwire_coll::{Collectives, Root};
use rankwire_engine::{Call, Error, ErrorClass, Result};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Vote<R> {
    record: R,
    /// 0 for success, or one more than the error's class.
    failure: u8,
}

/// Collective over `ranks`, which are one group. If every rank's `outcome` is good, gives this rank's and the `record`
/// of each. Otherwise every rank gets an error: its own, or else that of the first rank that has one.
pub fn agree<T, R: Pod>(
    call: &mut Call,
    ranks: &Collectives,
    outcome: Result<T>,
    record: impl FnOnce(&T) -> R,
) -> Result<(T, Vec<R>)> {
    let mine = match &outcome {
        Ok(value) => Vote { record: record(value), failure: 0 },
        Err(error) => Vote { record: R::zeroed(), failure: error.class() as u8 + 1 },
    };
    let votes = ranks.allgather(call, &[mine])?;
    let Some(rank) = votes.iter().position(|vote| vote.failure != 0) else {
        return Ok((outcome?, votes.iter().map(|vote| vote.record).collect()));
    };
    let mut text: Vec<u8> = outcome.as_ref().err().map_or("", Error::message).into();
    ranks.broadcast_vec(call, Root::Rank(rank), &mut text)?;
    outcome?;
    let class = bytemuck::checked::try_cast(votes[rank].failure - 1).unwrap_or(ErrorClass::Other);
    Err(Error::new(class, format!("the call failed on rank {rank}: {}", String::from_utf8_lossy(&text))))
}
