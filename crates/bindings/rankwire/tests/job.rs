//! The whole API, on one rank when Cargo runs it and on several when `tests/tests/rust.rs` launches it.

use rankwire::{ANY_SOURCE, ANY_TAG, Communicator, DeviceBuffer, Element, ErrorClass, Op, Placement, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

#[derive(Clone, Copy, Debug, Default, PartialEq, Element)]
#[repr(C)]
struct Padded<T> {
    small: u8,
    inner: [T; 2],
    last: u16,
}

fn main() -> Result<()> {
    let world = rankwire::init()?;
    if has_argument("panic-inside") {
        return panic_inside(&world);
    }
    if has_argument("counted") {
        return counted(&world);
    }
    if has_argument("overflow") {
        recurse(0);
    }
    for test in [messages, structs, scopes, failed_scopes, threads, gpu_buffers, panics_inside_end_the_job] {
        test(&world.duplicate()?)?;
    }
    for test in [movement, reductions, empty_elements, refusals, disagreements] {
        test(&world.duplicate()?)?;
        test(&with_board(&world)?)?;
    }
    if has_argument("panic") {
        assert_ne!(world.rank(), 1, "on purpose");
        world.barrier()?;
    }
    Ok(())
}

/// For a profile to count.
fn counted(world: &Communicator) -> Result<()> {
    let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    let (data, mut room) = ([1; 3], [0; 10]);
    world.send(&data, next, 0)?;
    world.receive(&mut room, ANY_SOURCE, 0)?;
    world.scope(|scope| scope.receive(&mut room, previous, 1).and(scope.send(&data, next, 1)).map(drop))?;
    world.send_receive(&data, next, &mut room, previous, 2)?;
    world.allreduce(&data, &mut room[..3], Op::Sum)?;
    world.allreduce_in_place(&mut room[..3], Op::Sum)?;
    world.broadcast(&mut room, 0)
}

fn recurse(depth: u64) -> u64 {
    if std::hint::black_box(true) { std::hint::black_box(recurse(depth + 1)) } else { depth }
}

fn has_argument(word: &str) -> bool {
    std::env::args().any(|argument| argument == word)
}

/// A duplicate that has been used enough for its collectives to run on shared memory instead of messages.
fn with_board(comm: &Communicator) -> Result<Communicator> {
    let duplicate = comm.duplicate()?;
    (0..40).try_for_each(|_| duplicate.barrier()).map(|()| duplicate)
}

fn neighbours(comm: &Communicator) -> (usize, usize) {
    ((comm.rank() + 1) % comm.size(), (comm.rank() + comm.size() - 1) % comm.size())
}

fn messages(comm: &Communicator) -> Result<()> {
    let ((next, previous), mut room) = (neighbours(comm), [0; 5]);
    comm.send(&[comm.rank(); 3], next, 4)?;
    let probed = std::iter::repeat_with(|| comm.probe::<usize>(ANY_SOURCE, 4)).find_map(Result::transpose).unwrap()?;
    let status = comm.receive(&mut room, previous, ANY_TAG)?;
    assert_eq!((status, status.source, status.tag, status.count), (probed, previous, 4, 3));
    assert_eq!(room, [previous, previous, previous, 0, 0]);

    let long: Vec<u32> = (0..100_000).collect();
    let (received, _) =
        comm.scope(|scope| scope.send(&long, next, 5).and_then(|_| comm.receive_vec::<u32>(previous, 5)))?;
    assert_eq!(received, long);
    Ok(())
}

fn structs(comm: &Communicator) -> Result<()> {
    let (next, previous) = neighbours(comm);
    let inner = |rank| Padded { small: 1, inner: [rank as f64, 0.5], last: 2 };
    let of = |rank| vec![Padded { small: 3, inner: [inner(rank), inner(9)], last: 4 }; 1000];
    let mut received = vec![Padded::default(); 1000];
    assert_eq!(comm.send_receive(&of(comm.rank()), next, &mut received, previous, 0)?.count, 1000);
    assert_eq!(received, of(previous));

    comm.send(&[Padded { small: 1, inner: [0x0202_0202_u32; 2], last: 0x0303 }], next, 1)?;
    assert_eq!(comm.receive_vec::<u8>(previous, 1)?.0, [1, 2, 2, 2, 2, 2, 2, 2, 2, 3, 3]);
    Ok(())
}

fn movement(comm: &Communicator) -> Result<()> {
    let (rank, size, root) = (comm.rank(), comm.size(), comm.size() - 1);
    let ranks: Vec<_> = (0..size).collect();
    let at_root = |data: &[usize]| if rank == root { data.to_vec() } else { Vec::new() };
    let (mut one, mut all) = (rank, vec![0; size]);
    comm.broadcast(&mut one, root)?;
    assert_eq!(one, root);
    comm.scatter(&at_root(&ranks), &mut one, root)?;
    comm.allgather(&one, &mut all)?;
    assert_eq!((one, &all), (rank, &ranks));
    comm.alltoall(&ranks, &mut all)?;
    assert_eq!(all, vec![rank; size]);
    let mut gathered = at_root(&all);
    comm.gather(&rank, &mut gathered, root)?;
    assert_eq!(gathered, at_root(&ranks));

    // Rank r has r elements.
    let uneven: Vec<_> = ranks.iter().flat_map(|&rank| vec![rank; rank]).collect();
    let (mut mine, mut all) = (vec![0; rank], vec![0; uneven.len()]);
    let mut gathered = at_root(&all);
    comm.scatterv(&at_root(&uneven), &at_root(&ranks), &mut mine, root)?;
    comm.gatherv(&mine, &mut gathered, &at_root(&ranks), root)?;
    comm.allgatherv(&mine, &mut all, &ranks)?;
    assert_eq!((&mine, &gathered, &all), (&vec![rank; rank], &at_root(&uneven), &uneven));
    let mut copies = vec![0; rank * size];
    comm.alltoallv(&uneven, &ranks, &mut copies, &vec![rank; size])?;
    assert_eq!(copies, mine.repeat(size));

    let half = comm.split(rank as u32 % 2, -(rank as i32))?;
    assert_eq!((half.size(), half.rank()), ((size + 1 - rank % 2) / 2, (size - 1 - rank) / 2));
    assert_eq!(comm.split_by_node()?.rank(), rank);
    Ok(())
}

fn reductions(comm: &Communicator) -> Result<()> {
    let (rank, size) = (comm.rank() as i64, comm.size() as i64);
    type Function = fn(i64, i64) -> i64;
    let operators: [(Op, Function); 7] = [
        (Op::Sum, |a, b| a + b),
        (Op::Product, |a, b| a * b),
        (Op::Min, i64::min),
        (Op::Max, i64::max),
        (Op::BitAnd, |a, b| a & b),
        (Op::BitOr, |a, b| a | b),
        (Op::BitXor, |a, b| a ^ b),
    ];
    for (op, function) in operators {
        let up_to = |end| (0..end).map(|rank| rank + 5).reduce(function).unwrap();
        let mut results = [0; 4];
        comm.allreduce(&(rank + 5), &mut results[0], op)?;
        comm.scan(&(rank + 5), &mut results[1], op)?;
        comm.reduce(&(rank + 5), &mut results[2], op, 0)?;
        comm.reduce_scatter(&vec![rank + 5; comm.size()], &mut results[3], op)?;
        assert_eq!(results, [up_to(size), up_to(rank + 1), if rank == 0 { up_to(size) } else { 0 }, up_to(size)]);
    }
    let mut span = [Padded { small: 1, inner: [rank; 2], last: 0 }; 3];
    let join =
        |a: Padded<i64>, b: Padded<i64>| Padded { small: a.small + b.small, inner: [a.inner[0], b.inner[1]], ..a };
    comm.allreduce_in_place(&mut span, join)?;
    assert_eq!(span, [Padded { small: size as u8, inner: [0, size - 1], last: 0 }; 3]);
    Ok(())
}

fn scopes(comm: &Communicator) -> Result<()> {
    let (next, previous) = neighbours(comm);
    let (long, mut forgotten, mut sum, mut word) = (vec![7_u8; 1 << 20], vec![0; 1 << 20], 0, comm.rank() + 40);
    comm.scope(|scope| {
        #[allow(clippy::forget_non_drop)]
        std::mem::forget((scope.receive(&mut forgotten[..], previous, 0)?, scope.send(&long, next, 0)?));
        let (barrier, total) = (scope.barrier()?, scope.allreduce(&2, &mut sum, Op::Sum)?);
        scope.broadcast(&mut word, 0)?;
        while !barrier.is_complete()? {}
        let (sum, status) = total.wait()?;
        *sum += status.count;
        barrier.wait()
    })?;
    assert_eq!((forgotten, sum, word), (long, 2 * comm.size() + 1, 40));
    Ok(())
}

/// A receive that outlived its scope would take the message that is sent afterwards.
fn failed_scopes(comm: &Communicator) -> Result<()> {
    let mut never = 0;
    let failed =
        comm.scope(|scope| scope.receive(&mut never, comm.rank(), 0).and_then(|_| comm.send(&0, usize::MAX, 0)));
    assert_eq!(failed.unwrap_err().class(), ErrorClass::Rank);
    let quiet_panic = |_| std::panic::resume_unwind(Box::new(()));
    let panics = || comm.scope::<()>(|scope| scope.receive(&mut never, comm.rank(), 0).map(drop).and_then(quiet_panic));
    assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    comm.send(&5, comm.rank(), 0)?;
    assert_eq!((comm.receive_vec(comm.rank(), 0)?.0, never), (vec![5], 0));
    Ok(())
}

fn refusals(comm: &Communicator) -> Result<()> {
    fn refused<T>(result: Result<T>, class: ErrorClass, text: &str) {
        let error = result.map(drop).unwrap_err();
        assert!(error.class() == class && error.message().contains(text), "{error:?}");
    }
    let (me, size) = (comm.rank(), comm.size());
    refused(rankwire::init(), ErrorClass::Other, "called before");
    refused(comm.send(&0, size, 0), ErrorClass::Rank, &format!("rank {size}"));
    refused(comm.send(&0, me, u32::MAX), ErrorClass::Tag, "4294967295");
    refused(comm.broadcast(&mut 0, 99), ErrorClass::Root, "rank 99");
    refused(comm.allreduce(&[0; 3], &mut [0; 2], Op::Sum), ErrorClass::Count, "has 2 elements, but this call needs 3");
    refused(comm.allreduce(&0.0, &mut 0.0, Op::BitOr), ErrorClass::Op, "MPI_BOR");
    refused(comm.allgather(&[0; 9], &mut [0; 8]), ErrorClass::Count, "has 8 elements");
    refused(comm.allgatherv(&0, &mut 0, &[1; 77]), ErrorClass::Count, "77 counts");
    refused(comm.alltoallv(&0, &vec![usize::MAX; size], &mut 0, &vec![1; size]), ErrorClass::Count, "has 1 elements");
    refused(comm.send_receive(&[0_u8; 8], me, &mut 0_u32, me, 0), ErrorClass::Truncate, "8 bytes");
    refused(comm.send(&[0_u8; 3], me, 0).and_then(|()| comm.receive_vec::<u16>(me, 0)), ErrorClass::Truncate, "u16");
    refused(comm.gather(&0, &mut 0, size), ErrorClass::Root, &format!("rank {size}"));
    refused(comm.alltoall(&vec![0; size + 1], &mut vec![0; size]), ErrorClass::Count, "elements");

    // A refusal does not end the job merely because something else is in flight.
    let mut inbox = 0;
    comm.scope(|scope| {
        scope.receive(&mut inbox, me, 1)?;
        assert!(comm.share_array(&[0], 0, 99, Placement::Auto).is_err());
        comm.send(&7, me, 1)
    })?;
    assert_eq!(inbox, 7);
    Ok(())
}

fn empty_elements(comm: &Communicator) -> Result<()> {
    let mut nothing = [[0_u32; 0]; 3];
    comm.allreduce_in_place(&mut nothing, |a: [u32; 0], _| a)?;
    comm.reduce_scatter(&nothing.repeat(comm.size()), &mut nothing, |a: [u32; 0], _| a)?;
    assert_eq!(comm.send_receive(&[[0_u32; 0]; 2], comm.rank(), &mut nothing, comm.rank(), 0)?.count, 0);
    Ok(())
}

/// Ranks pass different lengths, types and roots. Each writes only its own output, and a short one hears of it.
fn disagreements(comm: &Communicator) -> Result<()> {
    const GUARD: u64 = u64::MAX;
    type Collective = fn(&Communicator, &[u64], &mut [u64]) -> Result<()>;
    let size = comm.size();
    // Each with the number of blocks in its input and in its output.
    let collectives: [(Collective, usize, usize); 8] = [
        (|comm, _, output| comm.broadcast(output, 0), 0, 1),
        (|comm, input, output| comm.allreduce(input, output, Op::Min), 1, 1),
        (|comm, input, output| comm.allreduce(input, output, u64::min), 1, 1),
        (|comm, input, output| comm.scan(input, output, Op::Min), 1, 1),
        (|comm, input, output| comm.reduce_scatter(input, output, Op::Min), size, 1),
        (|comm, input, output| comm.scatter(input, output, 0), size, 1),
        (|comm, input, output| comm.allgather(input, output), 1, size),
        (|comm, input, output| comm.alltoall(input, output), size, size),
    ];
    for (index, (collective, inputs, outputs)) in collectives.into_iter().enumerate() {
        let block = if comm.rank() == 0 { 40 } else { 3 };
        let mut memory = [vec![GUARD; 1000], vec![1; block * outputs], vec![GUARD; 1000]].concat();
        let result = collective(comm, &vec![2; block * inputs], &mut memory[1000..][..block * outputs]);
        memory.drain(1000..1000 + block * outputs);
        assert_eq!(memory, [GUARD; 2000], "collective {index}");
        assert!(comm.rank() != 1 || result.is_err(), "collective {index}");
    }

    let mut memory = [9_u8; 64];
    let result = match comm.rank() {
        0 => comm.allreduce_in_place(&mut [1.0_f64; 3], Op::Sum),
        _ => comm.allreduce_in_place(&mut memory[..3], Op::Sum),
    };
    assert!(memory[3..] == [9; 61] && (comm.rank() != 1 || result.is_err()));

    let mut own = [comm.rank(); 4];
    comm.broadcast(&mut own, comm.rank())?;
    assert_eq!(own, [comm.rank(); 4]);
    Ok(())
}

/// Unwinding out of a call could free a buffer in flight, so not even `catch_unwind` may see it.
fn panics_inside_end_the_job(comm: &Communicator) -> Result<()> {
    if comm.size() == 1 {
        let child = Command::new(std::env::current_exe().unwrap()).arg("panic-inside").output().unwrap();
        let report = String::from_utf8_lossy(&child.stderr);
        assert!(!child.status.success() && report.contains("a panic inside a call has ended the job"), "{report}");
    }
    Ok(())
}

#[allow(unsafe_code)]
fn panic_inside(comm: &Communicator) -> Result<()> {
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Faulty([u8; 2]);
    // SAFETY: it lists no runs, so no message writes it.
    unsafe impl Element for Faulty {
        const DATA_SIZE: usize = 1;

        fn data_runs(_: usize, _: &mut dyn FnMut(usize, usize)) {
            panic!("on purpose");
        }
    }
    catch_unwind(AssertUnwindSafe(|| comm.send(&[Faulty([0; 2])], 0, 0))).unwrap_or(Ok(()))
}

fn threads(comm: &Communicator) -> Result<()> {
    let ((next, previous), own) = (neighbours(comm), [comm.duplicate()?, comm.duplicate()?]);
    let work = |own: Communicator, tag| {
        (0..20).try_for_each(|round| {
            let mut value = 0;
            comm.send_receive(&(round + tag), next, &mut value, previous, tag)?;
            own.allreduce_in_place(&mut value, Op::Sum).map(|()| assert_eq!(value, (round + tag) * own.size() as u32))
        })
    };
    std::thread::scope(|threads| {
        let running: Vec<_> =
            own.into_iter().zip(0..).map(|(own, tag)| threads.spawn(move || work(own, tag))).collect();
        running.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

/// Rank `r` has blocks of `r + 1` elements.
fn varying_blocks_in_a_stream(comm: &Communicator, stream: &rankwire::InStream) -> Result<()> {
    let (me, size) = (comm.rank(), comm.size());
    let counts: Vec<usize> = (1..=size).collect();
    let owners: Vec<u32> = (0..size).flat_map(|rank| vec![rank as u32; rank + 1]).collect();
    let unset = |len| DeviceBuffer::from_slice(0, &vec![u32::MAX; len]);
    let (own, mut all) = (DeviceBuffer::from_slice(0, &vec![me as u32; me + 1])?, unset(owners.len())?);
    let (mut returned, mut sums) = (unset(size * (me + 1))?, unset(me + 1)?);
    stream.allgatherv(&own, &mut all, &counts)?;
    stream.alltoallv(&all, &counts, &mut returned, &vec![me + 1; size])?;
    stream.reduce_scatterv(&all, &counts, &mut sums, Op::Sum)?;
    assert_eq!(all.to_vec()?, owners);
    assert_eq!(returned.to_vec()?, vec![me as u32; size * (me + 1)]);
    assert_eq!(sums.to_vec()?, vec![(me * size) as u32; me + 1]);
    let mut on_host = vec![0; me + 1];
    comm.reduce_scatterv(&owners, &counts, &mut on_host, Op::Sum)?;
    assert_eq!(on_host, sums.to_vec()?);
    assert_eq!(stream.allgatherv(&own, &mut all, &counts[1..]).map_err(|error| error.class()), Err(ErrorClass::Count));
    Ok(())
}

#[allow(unsafe_code)]
fn gpu_buffers(comm: &Communicator) -> Result<()> {
    if !has_argument("gpu") {
        return Ok(());
    }
    let ((next, previous), mine) = (neighbours(comm), comm.rank() as f32);
    let mut values = DeviceBuffer::from_slice(0, &vec![mine; 60_000])?;
    let (outgoing, incoming) = values.split_at_mut(20_000);
    comm.send_receive(outgoing, next, &mut incoming[..20_000], previous, 0)?;
    comm.allreduce_in_place(&mut values[40_000..], Op::Max)?;
    let expected = [mine, previous as f32, comm.size() as f32 - 1.0];
    assert_eq!(values.to_vec()?, expected.map(|value| vec![value; 20_000]).concat());
    let mut on_host = [0.0; 2];
    comm.send_receive(&values[19_999..=20_000], comm.rank(), &mut on_host, comm.rank(), 0)?;
    assert_eq!(on_host, expected[..2]);
    assert_eq!(DeviceBuffer::from_slice(99, &[0]).err().map(|error| error.class()), Some(ErrorClass::Arg));

    // SAFETY: the default stream lasts, and reading a buffer back waits for that stream.
    let stream = unsafe { comm.in_stream(rankwire::RawStream::Cuda(std::ptr::null_mut())) }?;
    let mut chained = DeviceBuffer::from_slice(0, &[mine, -1.0, -1.0])?;
    let (first, rest) = chained.split_at_mut(1);
    let (second, third) = rest.split_at_mut(1);
    stream.receive(second, previous, 0).and(stream.send(first, next, 0)).and(stream.wait())?;
    stream.allreduce(second, third, Op::Max)?;
    assert_eq!(chained.to_vec()?, expected);
    varying_blocks_in_a_stream(comm, &stream)?;

    // One rank does the GPU's work for all, and must not take its own length for theirs.
    let (warm, len) = (with_board(comm)?, if comm.rank() == 0 { 60_000 } else { 20_000 });
    let mut ones = DeviceBuffer::from_slice(0, &vec![1_u32; 60_000])?;
    let result = warm.allreduce_in_place(&mut ones[..len], Op::Sum);
    assert!(ones.to_vec()?[len..].iter().all(|&value| value == 1), "a write past the end of the buffer");
    assert!(comm.size() == 1 || result.is_err());

    #[cfg(feature = "cudarc")]
    {
        let stream = cudarc::driver::CudaContext::new(0).unwrap().new_stream().unwrap();
        let (input, mut output) = (stream.clone_htod(&[mine; 8]).unwrap(), stream.clone_htod(&[-1.0; 8]).unwrap());
        comm.allreduce(&input, &mut output, Op::Max)?;
        comm.send_receive(&input.slice(..4), next, &mut output.slice_mut(4..), previous, 0)?;
        assert_eq!(stream.clone_dtoh(&output).unwrap(), [[expected[2]; 4], [expected[1]; 4]].concat());
    }
    Ok(())
}
