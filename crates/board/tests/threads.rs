//! Threads stand for the members. They sleep whenever they wait, so a lost wake-up fails the test, and the rings are
//! tiny, so that every call laps them.
#![allow(unsafe_code)]

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use rankwire_board::{Board, Mismatch, Tuning, Waiter};
use rankwire_datatype::{Datatype, Named, Op, Reducer};

struct Sleeper<'a> {
    me: usize,
    bells: &'a [(Mutex<()>, Condvar)],
}

impl Waiter for Sleeper<'_> {
    type Error = Mismatch;

    fn spins(&mut self) -> u32 {
        0
    }

    fn wait_until(&mut self, _: usize, ready: impl Fn() -> bool) -> Result<(), Mismatch> {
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
        Ok(())
    }

    fn wake(&mut self, member: usize) {
        let _guard = self.bells[member].0.lock().unwrap();
        self.bells[member].1.notify_one();
    }

    unsafe fn hand_over(&mut self, from: *const u8, to: *mut u8, len: usize, _: usize) {
        // SAFETY: the caller's contract.
        unsafe { Self::stream(from, to, len) }
    }

    unsafe fn copy(from: *const u8, to: *mut u8, len: usize, _: usize, _: bool) {
        // SAFETY: the caller's contract.
        unsafe { Self::stream(from, to, len) }
    }

    unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's contract.
        unsafe { from.copy_to_nonoverlapping(to, len) }
    }
}

#[derive(Clone, Copy)]
#[repr(align(128))]
struct Lines(#[expect(dead_code)] [u8; 128]);

fn on_each_member(members: usize, seed: u64, body: impl Fn(&mut Board, &mut Sleeper) + Sync) {
    let mut random = fastrand::Rng::with_seed(seed);
    let tuning = Tuning {
        ring_bytes: 512 * members * [1, 3, 20][seed as usize % 3],
        trays: if members == 2 { random.u8(..4) } else { 0 },
        rotates_trays: seed.is_multiple_of(2),
        pieces: random.usize(1..5),
        least_piece: random.usize(16..200),
        most_piece: random.usize(200..2000),
        whole_fold: random.usize(..2000),
        streaming: random.usize(..8000),
        cached_broadcast: random.usize(..8000),
        shortest_lap: 1024,
        whole_lap_from: 512,
        write_ahead: 256,
    };
    let mut memory = vec![Lines([0; 128]); Board::bytes(members, &tuning) / 128];
    let base = memory.as_mut_ptr().expose_provenance();
    let bells: Vec<_> = (0..members).map(|_| Default::default()).collect();
    std::thread::scope(|scope| {
        for me in 0..members {
            let (bells, body) = (&bells, &body);
            scope.spawn(move || {
                // SAFETY: the memory is zeroed, aligned and outlives the scope.
                let mut board = unsafe { Board::new(std::ptr::with_exposed_provenance_mut(base), members, me, tuning) };
                body(&mut board, &mut Sleeper { me, bells });
            });
        }
    });
}

/// Magnitudes differ widely, so that another order of addition rounds differently.
fn terms(call: usize, member: usize, range: std::ops::Range<usize>) -> Vec<f32> {
    let term = |index: usize| (index * 7919 + member * 104_729 + call * 31) % 1009;
    range.map(term).map(|term| (term as f32 - 500.0) / 7.0 * (1 << (term % 11)) as f32).collect()
}

fn sums(call: usize, members: usize, range: std::ops::Range<usize>) -> Vec<f32> {
    let add = |left: Vec<f32>, right: Vec<f32>| left.iter().zip(right).map(|(left, right)| left + right).collect();
    (0..members).map(|member| terms(call, member, range.clone())).reduce(add).unwrap()
}

fn random_call(board: &mut Board, sleeper: &mut Sleeper, call: usize, random: &mut fastrand::Rng) {
    let (me, members) = (sleeper.me, sleeper.bells.len());
    let sum = Reducer::new(Op::Sum, Datatype::named(Named::Float).basic().unwrap()).unwrap();
    let limit = if random.bool() { 20 } else { 900 };
    let (count, root, in_place) = (random.usize(..limit), random.usize(..members), random.bool());
    let (len, block) = (4 * count, |member: usize| member * count..(member + 1) * count);
    let separate = terms(call, me, 0..count * members);
    let mut data = separate.clone();
    let output: *mut u8 = data.as_mut_ptr().cast();
    let input = if in_place { output.cast_const() } else { separate.as_ptr().cast() };
    // Members take the short forms at different times.
    let wants_short = (call + me).is_multiple_of(2);
    let (short, short_fold) = (wants_short && board.is_short(len), wants_short && board.is_short_fold(len));
    let turn = board.turn(sleeper);
    // SAFETY: both buffers have `count` floats for each member.
    let (result, expected) = unsafe {
        match random.usize(..8) {
            0 => (turn.barrier(), vec![]),
            1 => (turn.broadcast(root, output, len).map(drop), terms(call, root, 0..count)),
            2 if short_fold => (turn.short_allreduce(&sum, input, output, len), sums(call, members, 0..count)),
            2 => (turn.reduce(&sum, None, input, output, len), sums(call, members, 0..count)),
            3 => {
                let expected = if me == root { sums(call, members, 0..count) } else { separate.clone() };
                (turn.reduce(&sum, Some(root), input, output, len), expected)
            }
            4 => (turn.reduce_scatter(&sum, (input, len), output, len), sums(call, members, block(me))),
            5 => {
                let expected = (0..members).flat_map(|member| terms(call, member, block(me))).collect();
                (
                    if short {
                        turn.short_alltoall(input, output, len)
                    } else {
                        turn.alltoall((input, len), (output, len), len)
                    },
                    expected,
                )
            }
            6 => {
                let expected = (0..members).flat_map(|member| terms(call, member, block(member))).collect();
                let (mine, blocks) = (input.add(me * len), |member: usize| (output.add(member * len), len));
                (
                    if short { turn.short_allgather(mine, output, len) } else { turn.allgather(mine, len, blocks) },
                    expected,
                )
            }
            _ => {
                let sent = |member: usize| if member == root { count / 3 } else { count };
                let owner = |index: usize| if index % count < sent(index / count) { index / count } else { me };
                let expected = (0..data.len()).map(|index| terms(call, owner(index), index..index + 1)[0]).collect();
                let blocks = |member: usize| (output.add(member * len), 4 * sent(member));
                (turn.allgather(input.add(me * len), len, blocks), expected)
            }
        }
    };
    assert_eq!(result, Ok(()));
    assert_eq!(data[..expected.len()], expected, "call {call}");
}

#[test]
fn random_calls_give_the_left_fold_and_the_right_blocks() {
    for (seed, members) in [2, 2, 2, 3, 3, 4, 7].into_iter().enumerate() {
        on_each_member(members, seed as u64, |board, sleeper| {
            let mut random = fastrand::Rng::with_seed(seed as u64);
            (0..150).for_each(|call| random_call(board, sleeper, call, &mut random));
        });
    }
}

#[test]
fn a_root_far_ahead_overwrites_nothing() {
    on_each_member(3, 0, |board, sleeper| {
        for call in 0..2000_u32 {
            let mut value = if sleeper.me == 0 { call } else { u32::MAX };
            // SAFETY: four bytes.
            unsafe { board.turn(sleeper).broadcast(0, (&raw mut value).cast(), 4).unwrap() };
            assert_eq!(value, call);
        }
    });
}

#[test]
fn a_short_buffer_is_an_error_and_the_board_stays_in_step() {
    on_each_member(2, 0, |board, sleeper| {
        let mut data = [sleeper.me as u8; 5000];
        let len = [5000, 10][sleeper.me];
        // SAFETY: within `data`.
        let result = unsafe { board.turn(sleeper).broadcast(0, data.as_mut_ptr(), len) };
        assert_eq!(result, [Ok(5000), Err(Mismatch { member: 0, theirs: 5000, mine: 10 })][sleeper.me]);
        assert_eq!(data[9..11], [0, sleeper.me as u8]);
        board.turn(sleeper).barrier().unwrap();
    });
}
