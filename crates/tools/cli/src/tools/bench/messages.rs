//! The benchmarks that need ranks. Each is checked once at every size before it is timed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rankwire_coll::{Blocks, Operation, Operator, Root};
use rankwire_datatype::{Datatype, Named, Op};
use rankwire_engine::{Buffer, Mode, Pattern, Place, Rank, Result, Tag};
use rankwire_shared_array::device::{self, Device, Memory};

use super::curves::Point;
use super::kinds::{Benchmark, MemoryKind};
use crate::console::Outcome;
use crate::tools::job::Member;

/// Messages in flight at once in `bandwidth`, if their bytes stay within the next limit.
const WINDOW: usize = 64;
const WINDOW_BYTES: usize = 64 << 20;
/// A batch is repeated with more rounds until it lasts this long.
const LONG_ENOUGH: Duration = Duration::from_millis(20);
const ROOT: Root = Root::Rank(0);

type Element = i32;
const ELEMENT: usize = size_of::<Element>();

pub fn measure(
    member: &mut Member,
    benchmark: Benchmark,
    memory: MemoryKind,
    largest: usize,
    report: &mut dyn FnMut(Point),
) -> Outcome {
    let ranks = member.world.size() as usize;
    if ranks < 2 {
        return Err("these benchmarks need at least 2 ranks".into());
    }
    let gpu = match memory {
        MemoryKind::Host => None,
        MemoryKind::Device => Some(member.own_gpu(device::driver(member.call.settings())?)?),
    };
    let room = room(member, gpu.as_deref())?;
    for bytes in sizes(benchmark, ranks, largest, room) {
        let mut round = Round::new(member, benchmark, bytes, gpu.as_ref())?;
        round.run(member)?;
        if !round.is_right()? {
            return Err(format!("{benchmark} of {bytes} bytes gave wrong data on rank {}", round.me).into());
        }
        let per_round = time(member, &round)?;
        let seconds = per_round / if benchmark == Benchmark::Pingpong { 2 } else { round.window } as f64;
        report(Point { benchmark, memory, ranks, bytes: bytes as u64, seconds });
    }
    Ok(())
}

/// The bytes that any rank may use: its part of half of the host's memory, and of what is free on its GPU.
fn room(member: &mut Member, gpu: Option<&Device>) -> Outcome<usize> {
    let on_gpu = gpu.map_or(Ok(usize::MAX), |gpu| gpu.driver().free_memory(gpu.context()))?;
    let mine = on_gpu.min(rankwire_os::memory::total_memory() as usize) / 2 / member.call.transport.neighbours().len();
    let [least] = member.world.collectives().allreduce(&mut member.call, Op::Min, [mine as i64])?;
    Ok(least as usize)
}

fn sizes(benchmark: Benchmark, ranks: usize, largest: usize, room: usize) -> Vec<usize> {
    if benchmark == Benchmark::Barrier {
        return vec![0];
    }
    let fits =
        |&bytes: &usize| bytes <= largest && bytes * blocks(benchmark, ranks, bytes).iter().sum::<usize>() <= room;
    std::iter::successors(Some(ELEMENT), |size| Some(size * 4)).take_while(fits).collect()
}

/// How many blocks of `bytes` a rank's input and its output hold.
fn blocks(benchmark: Benchmark, ranks: usize, bytes: usize) -> [usize; 2] {
    match benchmark {
        Benchmark::Bandwidth => [(WINDOW_BYTES / bytes).clamp(1, WINDOW); 2],
        Benchmark::Scatter | Benchmark::ReduceScatter => [ranks, 1],
        Benchmark::Gather | Benchmark::Allgather => [1, ranks],
        Benchmark::Alltoall => [ranks; 2],
        _ => [1; 2],
    }
}

/// The slowest rank's seconds for one round.
fn time(member: &mut Member, round: &Round) -> Result<f64> {
    let mut rounds = 2;
    loop {
        member.world.collectives().barrier(&mut member.call)?;
        let start = Instant::now();
        (0..rounds).try_for_each(|_| round.run(member))?;
        let [nanoseconds] =
            member.world.collectives().allreduce(&mut member.call, Op::Max, [start.elapsed().as_nanos() as i64])?;
        if Duration::from_nanos(nanoseconds as u64) >= LONG_ENOUGH {
            return Ok(nanoseconds as f64 / 1e9 / f64::from(rounds));
        }
        rounds *= 4;
    }
}

/// One repetition of a benchmark at one size. Every element that rank `r` sends is `r + 1`.
struct Round {
    benchmark: Benchmark,
    me: usize,
    ranks: usize,
    bytes: usize,
    window: usize,
    input: Area,
    output: Area,
    collective: Option<Operation>,
}

impl Round {
    fn new(member: &mut Member, benchmark: Benchmark, bytes: usize, gpu: Option<&Arc<Device>>) -> Outcome<Self> {
        use Benchmark::*;
        let (me, ranks) = (member.world.rank().0 as usize, member.world.size() as usize);
        let [inputs, outputs] = blocks(benchmark, ranks, bytes);
        let window = if benchmark == Bandwidth { inputs } else { 1 };
        let input = Area::new(member, bytes * inputs, me as Element + 1, gpu)?;
        let first_value = (benchmark == Bcast && me == 0).into();
        let output = Area::new(member, bytes * outputs, first_value, gpu)?;

        let (send, receive) = (input.buffer.clone(), output.buffer.clone());
        let equal = |all| Blocks::Equal { all, size: bytes as u64 };
        let at_root = |all| if me == 0 { equal(all) } else { Blocks::NONE };
        let sum = Operator::predefined(Op::Sum, &Datatype::named(Named::Int32))?;
        let collective = match benchmark {
            Barrier => Some(Operation::barrier()),
            Bcast => Some(Operation::broadcast(ROOT, receive)),
            Reduce => Some(Operation::reduce(ROOT, sum, Some(send), if me == 0 { receive } else { Buffer::EMPTY })),
            Allreduce => Some(Operation::allreduce(sum, Some(send), receive)),
            Gather => Some(Operation::gather(ROOT, true, me, Some(send), at_root(receive))),
            Scatter => Some(Operation::scatter(ROOT, true, me, at_root(send), Some(receive))),
            Allgather => Some(Operation::allgather(me, Some(send), equal(receive))),
            Alltoall => Some(Operation::alltoall(Some(equal(send)), equal(receive))),
            ReduceScatter => Some(Operation::reduce_scatter(sum, me, equal(send), Some(receive))),
            Pingpong | Bandwidth | Collectives | P2p | Share => None,
        };
        Ok(Self { benchmark, me, ranks, bytes, window, input, output, collective })
    }

    /// Two-rank benchmarks pair the first rank with the last, which is the one most likely on another node.
    fn partner(&self) -> Option<usize> {
        [0, self.ranks - 1].contains(&self.me).then(|| self.ranks - 1 - self.me)
    }

    fn run(&self, Member { call, world }: &mut Member) -> Result<()> {
        if let Some(collective) = &self.collective {
            return world.collectives().run(call, collective);
        }
        let Some(partner) = self.partner().map(|partner| Rank(partner as u32)) else { return Ok(()) };
        let (route, from_partner) = (world.comm_context().point_to_point(), Pattern::exactly(partner, Tag(0)));
        let (mut send, mut receive) = (self.input.buffer.clone(), self.output.buffer.clone());
        if self.benchmark == Benchmark::Bandwidth {
            let start = |slot: usize| {
                let part = (slot * self.bytes) as u64..((slot + 1) * self.bytes) as u64;
                match self.me {
                    0 => call.start_send(route, partner, Tag(0), send.part(part), Mode::Standard),
                    _ => call.start_receive(route, from_partner, receive.part(part)),
                }
            };
            let requests = (0..self.window).map(start).collect::<Result<Vec<_>>>()?;
            requests.into_iter().try_for_each(|request| call.wait(request).into_result().map(drop))?;
            // What follows is then only an acknowledgement.
            (send, receive) = (Buffer::EMPTY, Buffer::EMPTY);
        }
        if self.me == 0 {
            call.send(route, partner, Tag(0), send, Mode::Standard)?;
            call.receive(route, from_partner, receive)?.into_result().map(drop)
        } else {
            call.receive(route, from_partner, receive)?.into_result()?;
            call.send(route, partner, Tag(0), send, Mode::Standard)
        }
    }

    fn is_right(&mut self) -> Outcome<bool> {
        use Benchmark::*;
        let Self { benchmark, me, ranks, bytes, .. } = *self;
        self.output.download()?;
        let expected = |block: usize| match benchmark {
            Bandwidth if me == 0 => 0,
            Pingpong | Bandwidth => self.partner().map_or(0, |partner| partner + 1),
            Reduce | Gather if me != 0 => 0,
            Reduce | Allreduce | ReduceScatter => ranks * (ranks + 1) / 2,
            Gather | Allgather | Alltoall => block + 1,
            Bcast | Scatter | Barrier | Collectives | P2p | Share => 1,
        };
        let blocks = self.output.host.chunks((bytes / ELEMENT).max(1));
        Ok(blocks.enumerate().all(|(block, elements)| *elements == [expected(block) as Element].repeat(elements.len())))
    }
}

/// A buffer on the host, or on a GPU with a copy on the host.
struct Area {
    buffer: Buffer,
    host: Vec<Element>,
    gpu: Option<Memory>,
}

impl Area {
    fn new(member: &mut Member, bytes: usize, value: Element, gpu: Option<&Arc<Device>>) -> Outcome<Self> {
        let mut host = [value].repeat(bytes / ELEMENT);
        let mut gpu = gpu.filter(|_| bytes > 0).map(|gpu| gpu.allocate(bytes)).transpose()?;
        gpu.iter_mut().try_for_each(|memory| memory.write(0, bytemuck::cast_slice(&host)))?;
        let address = gpu.as_ref().map_or(host.as_mut_ptr() as usize, Memory::address);
        // SAFETY: the area keeps that many bytes there, and every use of the buffer blocks until it is over.
        let mut buffer = unsafe { Buffer::bytes(address, bytes as u64, Place::Host) };
        member.call.locate(&mut buffer);
        Ok(Self { buffer, host, gpu })
    }

    fn download(&mut self) -> Outcome {
        self.gpu.iter().try_for_each(|memory| memory.read(0, bytemuck::cast_slice_mut(&mut self.host)))?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_stop_where_memory_does() {
        let largest = |benchmark, ranks| *sizes(benchmark, ranks, 16 << 20, 256 << 20).last().unwrap();
        assert_eq!([largest(Benchmark::Alltoall, 2), largest(Benchmark::Allreduce, 128)], [16 << 20; 2]);
        assert_eq!(largest(Benchmark::Alltoall, 128), 1 << 20);
    }
}
