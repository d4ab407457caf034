//! Put, get and the atomic operations, with and without a request.

use rankwire_datatype::{Named, Op};
use rankwire_rma::{Issued, Target};

use crate::api::operators::OpObject;
use crate::prelude::*;

/// An address, a count and a datatype.
type Local<'a> = (Address, usize, &'a TypeRef);

/// Where the data are at the target.
pub struct Remote {
    pub rank: Rank,
    pub displacement: i64,
    pub count: u64,
    pub datatype: TypeRef,
}

#[derive(Clone, Copy)]
pub enum Access<'a> {
    Put,
    Get,
    /// With the buffer for what the target held, if that is wanted.
    Accumulate(&'a OpRef, Option<Local<'a>>),
}

/// `None` for `MPI_PROC_NULL`.
#[inline(always)]
fn target<'a>(win: &WinRef, remote: &'a Remote) -> Result<Option<Target<'a>>> {
    let &Remote { rank, displacement, count, ref datatype } = remote;
    let Some(rank) = win.member(rank)? else { return Ok(None) };
    Ok(Some(Target { rank, displacement, count, datatype: datatype.committed()? }))
}

#[inline(always)]
fn start(mpi: &mut Mpi, win: &WinRef, access: Access, origin: Local, remote: &Remote) -> Result<Issued> {
    let Some(target) = target(win, remote)? else { return Ok(Issued::default()) };
    let buffer = |mpi: &mut Mpi, (address, count, datatype): Local| mpi.buffer(address, count, datatype);
    match access {
        Access::Put => buffer(mpi, origin).and_then(|origin| win.put(mpi, origin, target)),
        Access::Get => buffer(mpi, origin).and_then(|origin| win.get(mpi, origin, target)),
        Access::Accumulate(op, result) => {
            let op = operator(op, result.is_some())?;
            let mut elements = |local: Local| {
                // Where nothing is combined, the elements' types cannot matter.
                let checked =
                    if op == Op::NoOp || local.1 == 0 { Ok(()) } else { check_elements(local.2, &remote.datatype) };
                checked.and_then(|()| buffer(mpi, local))
            };
            let origin = if op == Op::NoOp { Buffer::EMPTY } else { elements(origin)? };
            let result = result.map(elements).transpose()?.filter(|result| !result.is_empty());
            win.accumulate(mpi, origin, result, target, op)
        }
    }
}

#[inline]
fn operator(op: &OpRef, fetches: bool) -> Result<Op> {
    match **op {
        OpObject::Predefined(Op::NoOp) if !fetches => {
            Err(Error::new(ErrorClass::Op, "MPI_NO_OP only fetches: use it with MPI_Get_accumulate"))
        }
        OpObject::Predefined(op) => Ok(op),
        OpObject::User(_) => Err(Error::new(ErrorClass::Op, "one-sided calls take only predefined operators")),
    }
}

/// Two names for one kind of number, such as `MPI_LONG` and `MPI_INT64_T`, may be mixed.
#[inline]
fn check_elements(local: &TypeRef, target: &TypeRef) -> Result<()> {
    let types = [local.core(), target.core()];
    if types[0].basic() == types[1].basic() || types.iter().any(|datatype| datatype.size() == 0) {
        return Ok(());
    }
    let [local, target] = types.map(|datatype| datatype.element().map_or("mixed datatypes", Named::name));
    let message = format!("a buffer of {local} cannot be accumulated with a target of {target}: use one element type");
    Err(Error::new(ErrorClass::Type, message))
}

pub fn transfer(mpi: &mut Mpi, access: Access, origin: Data, remote: Remote, win: WinRef, how: How) -> Result<()> {
    let issued = start(mpi, &win, access, (origin.address, origin.count, &origin.datatype), &remote)?;
    let How::Nonblocking(request) = how else { return Ok(()) };
    let id = issued.request(mpi)?;
    request.set(mpi.request(id, &win))
}

pub fn accumulate(mpi: &mut Mpi, origin: Data, remote: Remote, op: OpRef, win: WinRef, how: How) -> Result<()> {
    transfer(mpi, Access::Accumulate(&op, None), origin, remote, win, how)
}

pub fn get_accumulate(
    mpi: &mut Mpi,
    origin: LaterData,
    result: Data,
    remote: Remote,
    op: OpRef,
    win: WinRef,
    how: How,
) -> Result<()> {
    // The origin means nothing with `MPI_NO_OP`, and may be garbage then.
    let origin = match *op {
        OpObject::Predefined(Op::NoOp) => Data { address: origin.address, count: 0, datatype: result.datatype.clone() },
        _ => origin.get(mpi)?,
    };
    let access = Access::Accumulate(&op, Some((result.address, result.count, &result.datatype)));
    transfer(mpi, access, origin, remote, win, how)
}

pub fn fetch_and_op(
    mpi: &mut Mpi,
    origin: Address,
    result: Address,
    datatype: TypeRef,
    rank: Rank,
    displacement: i64,
    op: OpRef,
    win: WinRef,
) -> Result<()> {
    let remote = Remote { rank, displacement, count: 1, datatype };
    let access = Access::Accumulate(&op, Some((result, 1, &remote.datatype)));
    start(mpi, &win, access, (origin, 1, &remote.datatype), &remote).map(drop)
}

pub fn compare_and_swap(
    mpi: &mut Mpi,
    new: Address,
    expected: Address,
    result: Address,
    datatype: TypeRef,
    rank: Rank,
    displacement: i64,
    win: WinRef,
) -> Result<()> {
    let remote = Remote { rank, displacement, count: 1, datatype };
    let Some(target) = target(&win, &remote)? else { return Ok(()) };
    let [new, expected, result] = [new, expected, result].map(|address| mpi.buffer(address, 1, &remote.datatype));
    win.compare_and_swap(mpi, [new?, expected?, result?], target).map(drop)
}
