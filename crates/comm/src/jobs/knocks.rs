//! Calling at a port of the same job on another node, where its socket cannot be reached.
//!
//! The caller knocks with a note. The owner lets it in when it accepts, and turns it away if the port is or gets closed.

use super::ports::{OpenPorts, PREFIX};
use crate::notes::{self, Subject};
use rankwire_engine::{Awaited, Call, Engine, Peer, Result, Step};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// What stands for a port's name in a note.
pub fn number_of(port: &str) -> u32 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(port) as u32 >> 1
}

/// The port's owner, if that is a rank of this job on another node.
pub fn distant_owner(engine: &Engine, port: &str) -> Option<Peer> {
    let (rest, rank) = port.strip_prefix(PREFIX)?.rsplit_once('-')?;
    let is_ours = rest.ends_with(&format!("-{:x}", engine.name_of(engine.me()).job));
    rank.parse().ok().map(Peer).filter(|&owner| is_ours && engine.world().contains(owner) && !engine.is_local(owner))
}

/// Waits for the owner's answer. True if it accepts.
pub fn knock(call: &mut Call, owner: Peer, port: &str) -> Result<bool> {
    let number = number_of(port);
    notes::knock(call, owner, number)?;
    let answer = |engine: &mut Engine| match Subject::Accepted(number).take(engine)? {
        Some(_) => Ok(Some(true)),
        None => Ok(Subject::Refused(number).take(engine)?.map(|_| false)),
    };
    let mut outcome = None;
    call.wait_until(Awaited::Other("the port's owner to accept"), |engine| {
        outcome = answer(engine).transpose();
        outcome.is_some()
    })?;
    outcome.expect("the wait ended with one")
}

/// From now on, each knock is queued at its port or refused, in whatever call makes progress.
pub fn answer_knocks(engine: &mut Engine) -> Result<()> {
    let (ports, mut next) = (engine.extension::<OpenPorts>(), notes::expect_knock(engine)?);
    let mut turn = move |engine: &mut Engine, task| {
        while engine.is_complete(next) {
            let status = engine.finish(next).into_result()?;
            let (caller, number) = (Peer(status.source.0), status.tag.0 as u32);
            if !ports.queue(number, caller) {
                Subject::Refused(number).send(engine, caller)?;
            }
            next = notes::expect_knock(engine)?;
        }
        engine.wake_on(next, task);
        Ok(Step::Parked)
    };
    engine.spawn(move |engine, task| {
        turn(engine, task).unwrap_or_else(|error| {
            engine.defer(|_| Err(error));
            Step::Finished
        })
    });
    Ok(())
}
