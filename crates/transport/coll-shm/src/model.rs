//! The protocol under loom, which tries every interleaving and every weak memory ordering. A section has one slot here,
//! so that the second call reuses it. Loom watches each slot's bytes through a cell that stands for them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use loom::cell::UnsafeCell;
use loom::sync::Notify;

use crate::layout::{SLOTS, Section, Step, slot_index};
use crate::{Phase, Process, Segment, Signature, Stop, Tuning, run_blocking};

/// Sleeps until the other member has taken a step. Loom also tries the runs in which it need not, where only the
/// segment's own atomics order the members.
/// With no `Notify` it gives up instead, which leaves far fewer runs to try.
struct Sleeper<'a>(Option<&'a Notify>);

impl Process for Sleeper<'_> {
    fn spins(&mut self) -> u32 {
        0
    }

    async fn wait_until(&mut self, _: usize, ready: impl Fn() -> bool) {
        while let Some(step) = self.0.filter(|_| !ready()) {
            step.wait();
        }
    }

    fn wake(&mut self, _: usize) {}

    fn reserve(&mut self, _: Range<usize>) -> Result<(), Stop> {
        Err(Stop::Failed)
    }

    async unsafe fn fold(&mut self, _: &[*const u8], _: *mut u8, _: usize) -> Result<(), Stop> {
        Err(Stop::Failed)
    }
}

#[derive(Default)]
struct Memory {
    sections: [Section; 2],
    steps: [Notify; 2],
    payloads: [[UnsafeCell<u64>; SLOTS]; 2],
}

// SAFETY: that the protocol keeps the members' accesses apart is what loom checks.
unsafe impl Sync for Memory {}

struct Member<'a>(Segment, &'a Memory, Sleeper<'a>);

impl<'a> Member<'a> {
    fn phase(&mut self) -> Phase<'_, Sleeper<'a>> {
        Phase::new(&mut self.0, &mut self.2)
    }

    fn notify(&self) {
        self.1.steps[1 - self.0.me].notify();
    }

    fn begin(&mut self, number: u64, kind: u32) -> Step {
        self.0.begin(number, Signature::new(kind, 8));
        self.phase().take_steps(1)
    }

    fn post(&mut self, step: Step, value: u64) -> Result<(), Stop> {
        let room = self.phase().room_blocking(step, 8)?;
        // SAFETY: loom panics if this races with a read.
        self.1.payloads[self.0.me][slot_index(step)].with_mut(|payload| unsafe { *payload = value });
        self.phase().publish(room);
        self.notify();
        Ok(())
    }

    fn read(&mut self, step: Step) -> Result<u64, Stop> {
        let other = 1 - self.0.me;
        run_blocking(self.phase().read(other, step, 8))?;
        // SAFETY: loom panics if this races with a write.
        Ok(self.1.payloads[other][slot_index(step)].with(|payload| unsafe { *payload }))
    }
}

fn model(body: fn(&mut Member)) {
    let tuning = Tuning {
        ring_bytes: 1024,
        bounce_buffers: 0,
        pieces: 1,
        least_piece: 64,
        most_piece: 64,
        whole_fold: 0,
        non_temporal_from: usize::MAX,
        cached_broadcast: 0,
        shortest_lap: 1024,
        whole_lap_from: 0,
        prefetch_below: 0,
    };
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let run = move |memory: Arc<Memory>, me| {
            // SAFETY: the sections outlive the segment, and no post here is long enough to use a ring.
            let segment = unsafe { Segment::new(memory.sections.as_ptr().cast_mut().cast(), 2, me, tuning) };
            body(&mut Member(segment, &memory, Sleeper(Some(&memory.steps[me]))));
        };
        let memory = Arc::new(Memory::default());
        let shared = memory.clone();
        let other = loom::thread::spawn(move || run(shared, 1));
        run(memory, 0);
        other.join().unwrap();
    });
}

#[test]
fn a_root_that_runs_ahead_overwrites_no_post_that_is_still_being_read() {
    static HAS_FINISHED: AtomicBool = AtomicBool::new(false);
    model(|member| {
        member.2 = Sleeper(None);
        for call in 0..SLOTS as u64 + 1 {
            let step = member.begin(call, 0);
            let done = match member.0.me {
                0 => member.post(step, call + 1),
                _ => member.read(step).map(|value| assert_eq!(value, call + 1)),
            };
            if done.is_err() {
                return;
            }
            member.phase().end();
        }
        HAS_FINISHED.fetch_or(member.0.me == 1, Ordering::Relaxed);
    });
    assert!(HAS_FINISHED.load(Ordering::Relaxed), "no run reused the slot");
}

#[test]
fn members_that_disagree_both_find_out() {
    model(|member| {
        let me = member.0.me;
        let step = member.begin(0, me as u32);
        member.post(step, 1).unwrap();
        let Err(Stop::Mismatch { theirs, .. }) = member.read(step) else { panic!("member {me} noticed nothing") };
        assert_eq!(theirs.map(Signature::kind), Some(1 - me as u32));
    });
}

#[test]
fn a_post_made_before_leaving_is_read_and_one_never_made_is_not_waited_for() {
    model(|member| {
        let step = member.begin(0, 0);
        if member.0.me == 0 {
            member.post(step, 5).unwrap();
            member.phase().leave();
            return member.notify();
        }
        assert_eq!(member.read(step), Ok(5));
        assert_eq!(member.read(step + 1), Err(Stop::Mismatch { member: 0, theirs: None }));
    });
}
