//! Threads stand for the members. They sleep whenever they wait, so a lost wake-up fails the test, and the rings are
//! tiny, so that every call laps them.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use rankwire_coll_shm::{Form, Part, Phase, Process, Segment, ShortCall, Signature, Stop, Tuning, run_blocking};

struct Sleeper<'a> {
    me: usize,
    bells: &'a [(Mutex<()>, Condvar)],
}

/// # Safety
/// As for [`Process::fold`], on floats.
unsafe fn sum(operands: &[*const u8], output: *mut u8, len: usize) {
    for at in (0..len).step_by(4) {
        // SAFETY: within every operand and the output.
        unsafe {
            let terms = operands.iter().map(|operand| operand.add(at).cast::<f32>().read());
            output.add(at).cast::<f32>().write(terms.reduce(|left, right| left + right).unwrap());
        }
    }
}

impl Process for Sleeper<'_> {
    fn spins(&mut self) -> u32 {
        0
    }

    async fn wait_until(&mut self, _: usize, ready: impl Fn() -> bool) {
        let (lock, bell) = &self.bells[self.me];
        let mut guard = lock.lock().unwrap();
        if !ready() {
            guard = bell.wait_timeout(guard, Duration::from_micros(100)).unwrap().0;
        }
        while !ready() {
            let slept = bell.wait_timeout(guard, Duration::from_secs(60)).unwrap();
            assert!(!slept.1.timed_out(), "member {} was never woken", self.me);
            guard = slept.0;
        }
    }

    fn wake(&mut self, member: usize) {
        let _guard = self.bells[member].0.lock().unwrap();
        self.bells[member].1.notify_one();
    }

    fn reserve(&mut self, _: Range<usize>) -> Result<(), Stop> {
        Ok(())
    }

    async unsafe fn fold(&mut self, operands: &[*const u8], output: *mut u8, len: usize) -> Result<(), Stop> {
        // SAFETY: the contracts are the same.
        unsafe { sum(operands, output, len) };
        Ok(())
    }
}

#[derive(Clone, Copy)]
#[repr(align(128))]
struct Lines(#[expect(dead_code)] [u8; 128]);

fn on_each_member(members: usize, seed: u64, body: impl Fn(&mut Segment, &mut Sleeper) + Sync) {
    let mut random = fastrand::Rng::with_seed(seed);
    let tuning = Tuning {
        ring_bytes: 512 * members * [1, 3, 20][seed as usize % 3],
        bounce_buffers: if members == 2 { random.u8(..4) } else { 0 },
        pieces: random.usize(1..5),
        least_piece: random.usize(16..200),
        most_piece: random.usize(200..2000),
        whole_fold: random.usize(..2000),
        non_temporal_from: random.usize(..8000),
        cached_broadcast: random.usize(..8000),
        shortest_lap: 1024,
        whole_lap_from: 512,
        prefetch_below: 256,
    };
    let mut memory = vec![Lines([0; 128]); Segment::bytes(members, &tuning) / 128];
    let base = memory.as_mut_ptr().expose_provenance();
    let bells: Vec<_> = (0..members).map(|_| Default::default()).collect();
    std::thread::scope(|scope| {
        for me in 0..members {
            let (bells, body) = (&bells, &body);
            scope.spawn(move || {
                // SAFETY: the memory is zeroed, aligned and outlives the scope.
                let mut segment =
                    unsafe { Segment::new(std::ptr::with_exposed_provenance_mut(base), members, me, tuning) };
                body(&mut segment, &mut Sleeper { me, bells });
            });
        }
    });
}

/// Magnitudes differ widely, so that another order of addition rounds differently.
fn terms(call: usize, member: usize, range: Range<usize>) -> Vec<f32> {
    let term = |index: usize| (index * 7919 + member * 104_729 + call * 31) % 1009;
    range.map(term).map(|term| (term as f32 - 500.0) / 7.0 * (1 << (term % 11)) as f32).collect()
}

fn sums(call: usize, members: usize, range: Range<usize>) -> Vec<f32> {
    let add = |left: Vec<f32>, right: Vec<f32>| left.iter().zip(right).map(|(left, right)| left + right).collect();
    (0..members).map(|member| terms(call, member, range.clone())).reduce(add).unwrap()
}

fn random_call(segment: &mut Segment, sleeper: &mut Sleeper, call: usize, random: &mut fastrand::Rng) {
    let (me, members) = (sleeper.me, sleeper.bells.len());
    let limit = if random.bool() { 20 } else { 900 };
    let (count, root, in_place) = (random.usize(..limit), random.usize(..members), random.bool());
    let (len, block) = (4 * count, |member: usize| member * count..(member + 1) * count);
    let separate = terms(call, me, 0..count * members);
    let mut data = separate.clone();
    let output: *mut u8 = data.as_mut_ptr().cast();
    let input = if in_place { output.cast_const() } else { separate.as_ptr().cast() };
    let kind = random.u32(..11);
    let uneven = |member: usize| if member == root { count / 3 } else { count };
    let starts = |member: usize| (0..member).map(uneven).sum::<usize>();
    let reduces_to = Some(root).filter(|_| kind == 3);
    let expected = match kind {
        0 => vec![],
        1 => terms(call, root, 0..count),
        3 if me != root => separate.clone(),
        9 if me == 0 => separate.clone(),
        2 | 3 => sums(call, members, 0..count),
        4 => sums(call, members, starts(me)..starts(me + 1)),
        5 => (0..members).flat_map(|member| terms(call, member, block(me))).collect(),
        6 => (0..members).flat_map(|member| terms(call, member, block(member))).collect(),
        7 => {
            let owner = |index: usize| if index % count < uneven(index / count) { index / count } else { me };
            (0..data.len()).map(|index| terms(call, owner(index), index..index + 1)[0]).collect()
        }
        8 | 9 => sums(call, me + usize::from(kind == 8), 0..count),
        _ => vec![],
    };
    segment.begin(call as u64 * 3 / 2, Signature::new(kind, len));
    let form = match kind {
        0 => Form::Barrier,
        1 => Form::Broadcast(root),
        2 | 3 => Form::Reduce(reduces_to),
        4 => Form::ReduceScatter,
        5 => Form::Alltoall,
        6 | 7 => Form::Allgather,
        8 | 9 => Form::Scan { inclusive: kind == 8 },
        _ => Form::Alltoallv,
    };
    // Members take the short forms at different times.
    let is_short =
        !(call + me).is_multiple_of(4) && segment.is_short(form, len) && !(in_place && matches!(kind, 4 | 5));
    let short = || ShortCall {
        form,
        input: if form == Form::Allgather { input.wrapping_add(me * len) } else { input },
        output,
        len: if kind == 0 { 0 } else { len },
        block: |member: usize| match kind {
            0 => 0..0,
            4 => 4 * starts(member)..4 * starts(member + 1),
            _ => member * len..member * len + if kind == 7 { 4 * uneven(member) } else { len },
        },
        // SAFETY: the operands and the output have `len` bytes.
        fold: |operands: &[*const u8], len| unsafe { sum(operands, output, len) },
    };
    let signature = segment.signature();
    // SAFETY: both buffers have `count` floats for each member.
    let is_done = is_short && (call + me) % 4 == 3 && unsafe { Phase::new(segment, sleeper).try_short(short()) };
    segment.begin(call as u64 * 3 / 2, signature);
    let phase = Phase::new(segment, sleeper);
    let result = run_blocking(async {
        // SAFETY: both buffers have `count` floats for each member.
        unsafe {
            match kind {
                _ if is_done => Ok(()),
                _ if is_short && (call + me) % 4 == 1 => phase.short_blocking(short()).map(|is_done| assert!(is_done)),
                _ if is_short => phase.short(short()).await.map(|is_done| assert!(is_done)),
                0 => phase.barrier().await,
                1 => phase.broadcast(root, output, len).await,
                2 | 3 => phase.reduce(4, reduces_to, input, output, len).await,
                4 => {
                    phase
                        .reduce_scatter(4, |member| (input.add(4 * starts(member)), 4 * uneven(member)), output, len)
                        .await
                }
                5 => phase.alltoall((input, len), (output, len), len).await,
                6 => phase.allgather(input.add(me * len), len, |member| (output.add(member * len), len)).await,
                7 => {
                    phase
                        .allgather(input.add(me * len), len, |member| (output.add(member * len), 4 * uneven(member)))
                        .await
                }
                8 | 9 => phase.scan(4, kind == 8, input, output, len).await,
                _ => exchange_parts(phase, me, members, call).await,
            }
        }
    });
    assert_eq!(result, Ok(()));
    assert_eq!(data[..expected.len()], expected, "call {call} of kind {kind}");
}

async fn exchange_parts(mut phase: Phase<'_, Sleeper<'_>>, me: usize, members: usize, call: usize) -> Result<(), Stop> {
    let (step, longest) = (phase.take_steps(1), phase.longest_part());
    let bytes = vec![me as u8; longest];
    let part =
        |from: usize, to: usize, start| match ((call + from + 2 * to) % 3, (call * 7 + from * to) % (longest + 1)) {
            (0, len) => Part::Bytes { start, len },
            (1, len) => Part::Address { start: (call + from) as u64, len },
            (_, len) => Part::Message { len: len << 40 },
        };
    // SAFETY: no part is longer than `bytes`.
    unsafe { phase.post_parts(step, false, |to| part(me, to, bytes.as_ptr())).await? };
    for from in (0..members).filter(|&from| from != me) {
        let got = phase.read_part(from, step, false).await?;
        let (start, len) = if let Part::Bytes { start, len } = got { (start, len) } else { (bytes.as_ptr(), 0) };
        assert_eq!(got, part(from, me, start));
        // SAFETY: the part stays until the phase ends.
        assert_eq!(unsafe { std::slice::from_raw_parts(start, len) }, vec![from as u8; len]);
    }
    phase.end();
    Ok(())
}

#[test]
fn random_calls_give_the_left_fold_and_the_right_blocks() {
    for (seed, members) in [2, 2, 2, 3, 3, 4, 7].into_iter().enumerate() {
        on_each_member(members, seed as u64, |segment, sleeper| {
            let mut random = fastrand::Rng::with_seed(seed as u64);
            (0..150).for_each(|call| random_call(segment, sleeper, call, &mut random));
        });
    }
}

#[test]
fn a_root_far_ahead_overwrites_nothing() {
    on_each_member(3, 0, |segment, sleeper| {
        for call in 0..2000_u32 {
            let mut value = if sleeper.me == 0 { call } else { u32::MAX };
            segment.begin(call.into(), Signature::new(0, 4));
            // SAFETY: four bytes.
            run_blocking(unsafe { Phase::new(segment, sleeper).broadcast(0, (&raw mut value).cast(), 4) }).unwrap();
            assert_eq!(value, call);
        }
    });
}

#[test]
fn readers_learn_the_length_of_a_broadcast_of_any_number_of_steps() {
    on_each_member(2, 0, |segment, sleeper| {
        // A piece is at most 256 bytes, so the long one has more steps than one call's number covers.
        for (call, sent) in [10, 5000, 17 << 20, 10].into_iter().enumerate() {
            let mut data = vec![sleeper.me as u8 + 1; sent + 7 * sleeper.me];
            segment.begin(call as u64, Signature::new(0, data.len()));
            let mut phase = Phase::new(segment, sleeper);
            assert_eq!(run_blocking(phase.root_length(0, data.len(), 4000)), Ok(sent));
            // SAFETY: within `data`.
            run_blocking(unsafe { phase.broadcast(0, data.as_mut_ptr(), sent) }).unwrap();
            Phase::new(segment, sleeper).leave();
            assert_eq!(data.iter().filter(|&&byte| byte == 1).count(), sent);
        }
    });
}

#[test]
fn members_that_disagree_fail_and_are_in_step_for_the_next_call() {
    for (seed, members) in [2, 2, 3, 4].into_iter().enumerate() {
        on_each_member(members, seed as u64, |segment, sleeper| {
            let mut random = fastrand::Rng::with_seed(seed as u64);
            for call in (0..120).step_by(2) {
                let (odd_one, kind, len) = (random.usize(..members), random.u32(..3), 4 * random.usize(1..900));
                let other = if random.bool() { ((kind + 1) % 3, len) } else { (kind, len + 4 * random.usize(1..900)) };
                let (kind, len) = if sleeper.me == odd_one { other } else { (kind, len) };
                let mut data = vec![0_f32; len / 4 * members];
                let start = data.as_mut_ptr().cast::<u8>();
                segment.begin(call as u64 * 3 / 2, Signature::new(kind, len));
                let phase = Phase::new(segment, sleeper);
                // SAFETY: `data` has `len` bytes for each member.
                let result = unsafe {
                    match kind {
                        0 => run_blocking(phase.reduce(4, None, start, start, len)),
                        1 => run_blocking(phase.alltoall((start, len), (start, len), len)),
                        _ => run_blocking(phase.reduce_scatter(4, |member| (start.add(member * len), len), start, len)),
                    }
                };
                assert!(result.is_err(), "call {call}");
                Phase::new(segment, sleeper).leave();
                random_call(segment, sleeper, call + 1, &mut random);
            }
        });
    }
}

#[test]
fn members_that_wait_for_each_other_without_a_post_fail() {
    on_each_member(2, 0, |segment, sleeper| {
        let root = 1 - sleeper.me;
        segment.begin(0, Signature::new(root as u32, 4));
        let result = run_blocking(Phase::new(segment, sleeper).root_length(root, 4, 4000));
        assert_eq!(result, Err(Stop::Mismatch { member: root, theirs: Some(Signature::new(sleeper.me as u32, 0)) }));
        Phase::new(segment, sleeper).leave();
    });
}
