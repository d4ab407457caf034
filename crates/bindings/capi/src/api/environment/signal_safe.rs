//! The calls that signal handlers make before they end the job. The interrupted thread, or another, may hold the global
//! lock or the allocator's lock, so these take neither where they can avoid it.

use rankwire_os::signal_safe::ShortText;
use rankwire_runtime::{abort_on_request, job};

use super::start::{has_world, not_started};
use crate::abi::Form;
use crate::prelude::*;

pub fn abort(_: &Abi, _: Address, code: i32) -> Result<()> {
    let speaker = match job() {
        Some(job) => ShortText::new(format_args!("rank {}", job.rank())),
        None => ShortText::new(format_args!("rankwire")),
    };
    let message = ShortText::new(format_args!("{}: MPI_Abort was called with the code {code}", speaker.as_str()));
    abort_on_request(code, message.as_str())
}

fn rank_and_size(abi: &'static Abi, call: &'static str, comm: Handle) -> Result<(u32, u32)> {
    if let Some(job) = job().filter(|_| comm == Handle::COMM_WORLD && has_world()) {
        return Ok((job.rank(), job.size()));
    }
    let mpi = Mpi::enter(Form { abi, large: false }, call);
    if !mpi.has_engine() {
        return Err(not_started());
    }
    let found = CommRef::find(&mpi, comm).ok_or_else(|| Kind::Comm.invalid("comm", comm))?;
    Ok((found.rank().0, found.size()))
}

pub fn comm_rank(abi: &'static Abi, comm: Handle, rank: Out<u32>) -> Result<()> {
    rank.set(rank_and_size(abi, "MPI_Comm_rank", comm)?.0)
}

pub fn comm_size(abi: &'static Abi, comm: Handle, size: Out<u32>) -> Result<()> {
    size.set(rank_and_size(abi, "MPI_Comm_size", comm)?.1)
}
