//! Performance variables: the bytes that this process has sent on each path. A handle counts while it is started.

use std::collections::BTreeMap;

use rankwire_engine::Path;

use super::{ToolResult, Wanted, fail, found, give, give_index, give_text, nth, ready};
use crate::prelude::*;

struct Counter {
    path: Path,
    counted: u64,
    /// While started, the path's total when `counted` was last brought up to date.
    since: Option<u64>,
}

struct Sessions {
    /// Sessions and handles are numbers, never used twice. Small ones are the interface's constants.
    last_number: i64,
    open: BTreeMap<i64, BTreeMap<i64, Counter>>,
}

static SESSIONS: Locked<Sessions> = Locked::new(Sessions { last_number: 0x1000, open: BTreeMap::new() });

fn name(path: Path) -> String {
    format!("bytes_by_{}", path.name().to_lowercase().replace([' ', '-'], "_"))
}

fn with_session<T>(
    mpi: &Mpi,
    session: i64,
    act: impl FnOnce(&mut BTreeMap<i64, Counter>) -> ToolResult<T>,
) -> ToolResult<T> {
    ready(mpi)?;
    act(found(SESSIONS.borrow(mpi).open.get_mut(&session), mpi.abi.T_ERR_INVALID_SESSION)?)
}

fn bytes_sent(engine: &Engine, path: Path) -> u64 {
    engine.transport.traffic().map(|(_, traffic)| traffic.bytes(path)).sum()
}

fn new_number(mpi: &Mpi) -> i64 {
    let mut sessions = SESSIONS.borrow(mpi);
    sessions.last_number += 1;
    sessions.last_number
}

/// Brings one counter, or all, up to date and lets `act` change it. That gets the path's total too.
fn update(mpi: &mut Mpi, session: i64, handle: i64, mut act: impl FnMut(&mut Counter, u64)) -> ToolResult {
    if mpi.has_engine() {
        rankwire_coll::count_traffic(mpi);
    }
    with_session(mpi, session, |counters| {
        let all = handle == mpi.abi.T_PVAR_ALL_HANDLES;
        if !all && !counters.contains_key(&handle) {
            return fail(mpi.abi.T_ERR_INVALID_HANDLE);
        }
        for (_, counter) in counters.iter_mut().filter(|(own, _)| all || **own == handle) {
            let total = if mpi.has_engine() { bytes_sent(mpi, counter.path) } else { counter.since.unwrap_or(0) };
            if let Some(since) = &mut counter.since {
                counter.counted += total.saturating_sub(std::mem::replace(since, total));
            }
            act(counter, total);
        }
        Ok(())
    })
}

/// Lets `change` replace one counter's value, and returns the old one.
fn exchange(mpi: &mut Mpi, session: i64, handle: i64, change: impl Fn(u64) -> u64) -> ToolResult<u64> {
    let mut old = 0;
    let handle = if handle == mpi.abi.T_PVAR_ALL_HANDLES { mpi.abi.T_PVAR_HANDLE_NULL } else { handle };
    update(mpi, session, handle, |counter, _| (old, counter.counted) = (counter.counted, change(counter.counted)))?;
    Ok(old)
}

pub fn t_pvar_get_num(mpi: &mut Mpi, count: Out<usize>) -> ToolResult {
    ready(mpi).and(give(Some(count), Path::ALL.len()))
}

pub fn t_pvar_get_index(mpi: &mut Mpi, wanted: String, class: i32, index: Out<usize>) -> ToolResult {
    let names = Path::ALL.into_iter().filter(|_| class == mpi.abi.T_PVAR_CLASS_COUNTER).map(name);
    give_index(mpi, &wanted, names, index)
}

pub fn t_pvar_get_info(
    mpi: &mut Mpi,
    index: i32,
    name_text: Option<TextOut>,
    name_length: Wanted<usize>,
    verbosity: Wanted<i32>,
    class: Wanted<i32>,
    datatype: Wanted<Handle>,
    enumeration: Wanted<i64>,
    description: Option<TextOut>,
    description_length: Wanted<usize>,
    bind: Wanted<i32>,
    readonly: Wanted<bool>,
    continuous: Wanted<bool>,
    atomic: Wanted<bool>,
) -> ToolResult {
    let (abi, path) = (mpi.abi, nth(mpi, index, Path::ALL.into_iter())?);
    give_text(mpi, name_text, name_length, &name(path))?;
    give_text(mpi, description, description_length, &format!("Message bytes sent by {}.", path.name()))?;
    give(verbosity, abi.T_VERBOSITY_USER_BASIC).and(give(class, abi.T_PVAR_CLASS_COUNTER))?;
    give(datatype, Handle::UNSIGNED_LONG_LONG).and(give(enumeration, abi.T_ENUM_NULL))?;
    give(bind, abi.T_BIND_NO_OBJECT).and(give(readonly, false)).and(give(continuous, false)).and(give(atomic, true))
}

pub fn t_pvar_session_create(mpi: &mut Mpi, session: Out<i64>) -> ToolResult {
    ready(mpi)?;
    let number = new_number(mpi);
    SESSIONS.borrow(mpi).open.insert(number, BTreeMap::new());
    give(Some(session), number)
}

pub fn t_pvar_session_free(mpi: &mut Mpi, session: InOut<i64>) -> ToolResult {
    ready(mpi)?;
    found(SESSIONS.borrow(mpi).open.remove(&session.get(mpi)?), mpi.abi.T_ERR_INVALID_SESSION)?;
    give(Some(session), mpi.abi.T_PVAR_SESSION_NULL)
}

pub fn t_pvar_handle_alloc(
    mpi: &mut Mpi,
    session: i64,
    index: i32,
    _: Address,
    handle: Out<i64>,
    count: Wanted<usize>,
) -> ToolResult {
    let (path, number) = (nth(mpi, index, Path::ALL.into_iter())?, new_number(mpi));
    with_session(mpi, session, |counters| Ok(counters.insert(number, Counter { path, counted: 0, since: None })))?;
    give(Some(handle), number).and(give(count, 1))
}

pub fn t_pvar_handle_free(mpi: &mut Mpi, session: i64, handle: InOut<i64>) -> ToolResult {
    let number = handle.get(mpi)?;
    with_session(mpi, session, |counters| found(counters.remove(&number), mpi.abi.T_ERR_INVALID_HANDLE))?;
    give(Some(handle), mpi.abi.T_PVAR_HANDLE_NULL)
}

pub fn t_pvar_start(mpi: &mut Mpi, session: i64, handle: i64) -> ToolResult {
    update(mpi, session, handle, |counter, total| counter.since = Some(total))
}

pub fn t_pvar_stop(mpi: &mut Mpi, session: i64, handle: i64) -> ToolResult {
    update(mpi, session, handle, |counter, _| counter.since = None)
}

pub fn t_pvar_reset(mpi: &mut Mpi, session: i64, handle: i64) -> ToolResult {
    update(mpi, session, handle, |counter, _| counter.counted = 0)
}

pub fn t_pvar_read(mpi: &mut Mpi, session: i64, handle: i64, value: Out<u64>) -> ToolResult {
    give(Some(value), exchange(mpi, session, handle, |same| same)?)
}

pub fn t_pvar_readreset(mpi: &mut Mpi, session: i64, handle: i64, value: Out<u64>) -> ToolResult {
    give(Some(value), exchange(mpi, session, handle, |_| 0)?)
}

pub fn t_pvar_write(mpi: &mut Mpi, session: i64, handle: i64, value: InOut<u64>) -> ToolResult {
    let new = value.get(mpi)?;
    exchange(mpi, session, handle, |_| new).map(drop)
}
