//! What the doctor's ranks do: send real messages, so that the library runs its own probes, and report its findings.

use rankwire_coll::{Operation, Operator};
use rankwire_datatype::{Datatype, Named, Op};
use rankwire_engine::{Buffer, Pattern, Place, Rank, Tag};
use rankwire_gpu::Driver;
use rankwire_shared_array::device::{self, Device};

use super::check::Check;
use crate::console::Outcome;
use crate::tools::job::Member;

pub const HOST_MESSAGES: &str = "host messages";
pub const GPU_MESSAGES: &str = "GPU messages";
/// One size for each way in which the library moves a message.
const SIZES: [usize; 2] = [64, 4 << 20];

pub fn run(member: &mut Member, report: &mut dyn FnMut(Check)) -> Outcome {
    let ranks = member.world.size();
    report(Check::new("launcher", Ok(format!("{ranks} ranks started and found each other"))));
    for bytes in SIZES {
        let (mine, mut received) = (vec![value_of(member.world.rank()); bytes], vec![0; bytes]);
        // SAFETY: both vectors have that size, and outlive the call.
        let from = unsafe { pass_on(member, mine.as_ptr() as usize, received.as_mut_ptr() as usize, bytes) }?;
        check_data(HOST_MESSAGES, &received, value_of(from))?;
    }
    report(Check::new(HOST_MESSAGES, Ok("small and large messages arrived intact".into())));
    // The engine looks at the CPUs when it first needs to, which may be never in so short a job.
    member.call.is_oversubscribed();
    member.call.findings.iter().for_each(|finding| report(Check::of(finding, |peer| format!("rank {}", peer.0))));

    let driver = device::driver(member.call.settings()).ok();
    let own_gpus = driver.map_or(0, |driver| driver.device_count());
    let [gpus] = member.world.collectives().allreduce(&mut member.call, Op::Min, [own_gpus.into()])?;
    if let Some(driver) = driver.filter(|_| gpus > 0) {
        (0..gpus as u32).try_for_each(|gpu| on_gpu(member, driver, gpu))?;
        report(Check::new(GPU_MESSAGES, Ok("messages and a reduction gave right data on each GPU".into())));
        member.call.gpus.findings().iter().for_each(|finding| report(Check::of(finding, String::clone)));
    }
    match rankwire_ucx::probe() {
        Ok(findings) => findings.iter().for_each(|finding| report(Check::of(finding, |_| String::new()))),
        Err(error) => {
            report(Check::new("UCX", Err(error.to_string())).otherwise(Some("jobs run on one node only"), None))
        }
    }
    Ok(())
}

fn on_gpu(member: &mut Member, driver: &'static dyn Driver, gpu: u32) -> Outcome {
    let device = Device::open(driver, gpu)?;
    for bytes in SIZES {
        let (mut mine, theirs, mut received) = (device.allocate(bytes)?, device.allocate(bytes)?, vec![0; bytes]);
        mine.write(0, &vec![value_of(member.world.rank()); bytes])?;
        // SAFETY: both have that size, and outlive the call.
        let from = unsafe { pass_on(member, mine.address(), received.as_mut_ptr() as usize, bytes) }?;
        check_data(GPU_MESSAGES, &received, value_of(from))?;

        // SAFETY: as above.
        unsafe { pass_on(member, mine.address(), theirs.address(), bytes) }?;
        theirs.read(0, &mut received)?;
        check_data(GPU_MESSAGES, &received, value_of(from))?;

        // SAFETY: as above.
        let [input, output] = [&mine, &theirs].map(|memory| unsafe { located(member, memory.address(), bytes) });
        let least =
            Operation::allreduce(Operator::predefined(Op::Min, &Datatype::named(Named::Int32))?, Some(input), output);
        member.world.collectives().run(&mut member.call, &least)?;
        theirs.read(0, &mut received)?;
        check_data(GPU_MESSAGES, &received, value_of(Rank(0)))?;
    }
    Ok(())
}

fn value_of(rank: Rank) -> u8 {
    (rank.0 % 100) as u8 + 1
}

fn check_data(what: &str, received: &[u8], expected: u8) -> Outcome {
    let right = received == vec![expected; received.len()];
    if right { Ok(()) } else { Err(format!("{what} of {} bytes gave wrong data", received.len()).into()) }
}

/// Sends to the next rank and receives from the one before, whose rank it returns.
///
/// # Safety
/// Both addresses are of `bytes` bytes that nothing else uses.
unsafe fn pass_on(member: &mut Member, send: usize, receive: usize, bytes: usize) -> Outcome<Rank> {
    let (me, ranks) = (member.world.rank().0, member.world.size());
    let (next, previous) = (Rank((me + 1) % ranks), Rank((me + ranks - 1) % ranks));
    // SAFETY: the caller's contract; the exchange blocks.
    let [send, receive] = [send, receive].map(|address| unsafe { located(member, address, bytes) });
    let (send, receive) = ((next, Tag(0), send), (Pattern::exactly(previous, Tag(0)), receive));
    member.call.exchange(member.world.comm_context().point_to_point(), Some(send), Some(receive))?.into_result()?;
    Ok(previous)
}

/// # Safety
/// That many bytes stay at the address while the buffer is in use.
unsafe fn located(member: &mut Member, address: usize, bytes: usize) -> Buffer {
    // SAFETY: the caller's contract.
    let mut buffer = unsafe { Buffer::bytes(address, bytes as u64, Place::Host) };
    member.call.locate(&mut buffer);
    buffer
}
