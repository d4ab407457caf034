//! Makes a call on the program's own thread, once the stream is idle, straight from its GPU buffers.
//!
//! That is the only way without kernels. Where ranks take turns on a GPU it is also by far the quickest for long
//! messages. But the other ranks may be waiting for something that this one does after the call, so there it is tried
//! only for a while, and the call is then enqueued after all.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rankwire_engine::{Awaited, Call, CommContext, Engine, Mode, Result, Status};
use rankwire_gpu::StreamStatus;

use crate::control::Word;
use crate::group::Group;
use crate::messages::Pending;

/// From this length, going through the proxy costs more than a switch between processes.
const WORTH_WAITING: u64 = 256 << 10;

/// How long a call of `len` bytes may wait: several times what the proxy would take for it.
pub fn deadline(len: u64) -> Option<Instant> {
    (len >= WORTH_WAITING).then(|| Instant::now() + Duration::from_micros((2000 + len / 300).min(1_000_000)))
}

/// False if the deadline has passed first.
fn poll_until(
    call: &mut Call,
    deadline: Option<Instant>,
    mut done: impl FnMut(&mut Engine) -> Result<bool>,
) -> Result<bool> {
    while !done(call)? {
        if deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return Ok(false);
        }
        call.poll();
    }
    Ok(true)
}

pub fn wait_for_stream(call: &mut Call, stream: StreamStatus, deadline: Option<Instant>) -> Result<bool> {
    poll_until(call, deadline, |_| Ok(stream.is_idle()?))
}

/// Gives the outcome of each message that was matched in time. The sends are synchronous, so that any can be taken back.
pub fn exchange(
    call: &mut Call,
    context: &CommContext,
    messages: &[Pending],
    deadline: Instant,
) -> Result<Vec<Option<Result<Status>>>> {
    let start = |pending: &Pending| {
        let started = pending.message.start(call, context, pending.buffer.clone(), Mode::Synchronous);
        call.requests.or_failure(started)
    };
    let requests = messages.iter().map(start).collect::<Result<Vec<_>>>()?;
    let are_complete = |engine: &mut Engine| requests.iter().all(|&request| engine.requests.is_complete(request));
    if !poll_until(call, Some(deadline), |engine| Ok(are_complete(engine)))? {
        // The last first, so that none is matched in the place of an earlier one.
        requests.iter().rev().for_each(|&request| call.cancel(request));
        call.wait_until(Awaited::AllOf(&requests), are_complete);
    }
    let outcomes = requests.iter().map(|&request| call.requests.finish(request).into_result());
    Ok(outcomes
        .map(|outcome| Some(outcome).filter(|outcome| !outcome.as_ref().is_ok_and(|status| status.cancelled)))
        .collect())
}

/// Whether all of the group come for collective `number` in time. All that come get the same answer.
pub fn all_arrive(call: &mut Call, group: &Group, number: u64, deadline: Instant) -> Result<bool> {
    const COUNT: u64 = 0x7f;
    const GIVEN_UP: u64 = 0x80;
    let (control, everyone) = (group.members[0].1, number << 8 | group.members.len() as u64);
    let (arrivals, all_arrived) = (control.word(Word::Arrivals), control.word(Word::AllArrived));
    let is_open = |word: u64| word & !COUNT == number << 8 && word != everyone;
    let _ = arrivals.fetch_update(SeqCst, SeqCst, |word| {
        if word >> 8 < number { Some(number << 8 | 1) } else { is_open(word).then_some(word + 1) }
    });
    poll_until(call, Some(deadline), |_| Ok(!is_open(arrivals.load(SeqCst))))?;
    let (Ok(word) | Err(word)) = arrivals.fetch_update(SeqCst, SeqCst, |word| is_open(word).then_some(word | GIVEN_UP));
    // A rank that has gone on to the next collective has replaced the count.
    if word == everyone {
        all_arrived.store(number, SeqCst);
    }
    Ok(all_arrived.load(SeqCst) == number)
}
