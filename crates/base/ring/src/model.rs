//! Loom models of the ring and of the sleep and wake handshake.

use crate::layout::{Control, Slot};
use crate::{Bell, BounceBuffers, BulkBuffer, Header, Reader, Ring, Shape, Writer};
use loom::sync::Arc;
use loom::thread;
use std::rc::Rc;

const SHAPE: Shape = Shape { slots: 2, area_bytes: 256 };
/// Where the payloads of a `Memory` lie, after the ring's own area.
const BULK: usize = 256;
const BOUNCE: usize = 512;

/// A ring built from loom's types, which cannot be laid over zeroed bytes.
struct Memory {
    control: Control,
    slots: [Slot; SHAPE.slots as usize],
    payloads: Box<std::cell::UnsafeCell<[u8; BOUNCE + 128]>>,
    /// One for each cache line of `payloads` that is used, so that loom sees who touches it.
    lines: [loom::cell::UnsafeCell<()>; 12],
    bell: Bell,
}

impl Memory {
    fn new() -> Arc<Self> {
        let (control, slots, lines, bell) = Default::default();
        Arc::new(Self { control, slots, payloads: Box::new([0; _].into()), lines, bell })
    }

    fn at(&self, offset: usize) -> *mut u8 {
        self.payloads.get().cast::<u8>().wrapping_add(offset)
    }

    fn ring(&self) -> Ring {
        Ring { control: &self.control, slots: self.slots.as_ptr(), area: self.at(0), shape: SHAPE }
    }

    /// None for a payload in a slot.
    fn lines_of(&self, start: *const u8, len: usize) -> impl Iterator<Item = &loom::cell::UnsafeCell<()>> {
        self.lines.iter().skip(start.addr().wrapping_sub(self.at(0).addr()) / 64).take(len.div_ceil(64))
    }

    /// Waits for room. The payload lies in this memory, whichever ring `writer` has.
    fn send(&self, writer: &mut Writer, bulk: Option<&BulkBuffer>, tag: u8, len: usize) {
        let fill = |to: *mut u8, _| {
            self.lines_of(to, len).for_each(|line| line.with_mut(|_| ()));
            // SAFETY: the ring gives `len` bytes to fill.
            unsafe { to.write_bytes(tag, len) }
        };
        while !writer.push(bulk, Header { tag: tag.into(), ..Header::default() }, len, fill) {
            thread::yield_now();
            writer.refresh();
        }
    }

    /// Waits for that packet, and gives its payload's offset in this memory.
    fn receive(&self, reader: &mut Reader, tag: u8, len: usize) -> usize {
        let packet = loop {
            match reader.peek() {
                Some(packet) => break packet,
                None => thread::yield_now(),
            }
        };
        self.lines_of(packet.payload, len).for_each(|line| line.with(|_| ()));
        // SAFETY: the payload stays put until it is consumed.
        let payload = unsafe { std::slice::from_raw_parts(packet.payload, packet.len) };
        assert_eq!((packet.header.tag, payload), (tag.into(), &*vec![tag; len]));
        reader.consume(&packet);
        packet.payload.addr().wrapping_sub(self.at(0).addr())
    }
}

fn bounded_model(model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(model);
}

/// Sends payloads of these lengths from one thread to another, and gives where each lay.
fn stream(through_bulk: bool, lengths: [usize; 4]) -> Vec<usize> {
    let memory = Memory::new();
    let theirs = memory.clone();
    let sender = thread::spawn(move || {
        let bulk = through_bulk.then(|| BulkBuffer { offset: 0, bytes: 256, start: theirs.at(BULK) });
        let mut writer = Writer::new(theirs.ring(), Rc::default());
        (1..).zip(lengths).for_each(|(tag, len)| theirs.send(&mut writer, bulk.as_ref(), tag, len));
    });
    let mut reader = Reader::new(memory.ring(), memory.at(BULK), Rc::default());
    let offsets = (1..).zip(lengths).map(|(tag, len)| memory.receive(&mut reader, tag, len)).collect();
    sender.join().unwrap();
    offsets
}

#[test]
fn packets_arrive_whole_and_in_order_when_slots_and_bytes_are_reused() {
    bounded_model(|| assert!(matches!(stream(false, [128, 8, 64, 100])[..], [0, _, 128, 0])));
}

#[test]
fn a_bulk_buffer_is_reused_only_once_it_has_been_read() {
    bounded_model(|| assert_eq!(stream(true, [64, 128, 128, 128]), [0, 64, 0, 128].map(|offset| BULK + offset)));
}

#[test]
fn a_bounce_buffer_comes_back_with_the_answer_and_the_ring_serves_without_one() {
    bounded_model(|| {
        let (out, back) = (Memory::new(), Memory::new());
        let (theirs, their_back) = (out.clone(), back.clone());
        let answerer = thread::spawn(move || {
            let bounce = Rc::<BounceBuffers>::default();
            // SAFETY: the memory outlives both ends.
            unsafe { bounce.map_peers(theirs.at(BOUNCE)) };
            let mut reader = Reader::new(theirs.ring(), std::ptr::null(), bounce.clone());
            assert_eq!([1, 2].map(|tag| theirs.receive(&mut reader, tag, 100)), [BOUNCE, 0]);
            theirs.send(&mut Writer::new(their_back.ring(), bounce), None, 3, 100);
            assert_eq!(theirs.receive(&mut reader, 4, 100), BOUNCE);
        });
        let bounce = Rc::<BounceBuffers>::default();
        // SAFETY: the memory outlives both ends, and no other pair has it.
        unsafe { bounce.add_own(out.at(BOUNCE), 0..1) };
        let mut writer = Writer::new(out.ring(), bounce.clone());
        [1, 2].into_iter().for_each(|tag| out.send(&mut writer, None, tag, 100));
        assert_eq!(out.receive(&mut Reader::new(back.ring(), std::ptr::null(), bounce), 3, 100), BOUNCE);
        out.send(&mut writer, None, 4, 100);
        answerer.join().unwrap();
    });
}

/// Pushes one packet from another thread, as the engine does. That gives whether it must wake the reader.
fn push_and_ring(memory: &Arc<Memory>) -> thread::JoinHandle<bool> {
    let memory = memory.clone();
    thread::spawn(move || {
        let mut writer = Writer::new(memory.ring(), Rc::default());
        memory.send(&mut writer, None, 1, 8);
        !writer.is_watched() && memory.bell.ring(1)
    })
}

#[test]
fn a_reader_that_goes_to_sleep_sees_the_packet_or_is_woken() {
    loom::model(|| {
        let memory = Memory::new();
        let (sender, reader) = (push_and_ring(&memory), Reader::new(memory.ring(), std::ptr::null(), Rc::default()));
        memory.bell.arm();
        let answered = memory.bell.is_rung() && memory.bell.answer() == 1;
        assert!(!answered || reader.peek().is_some(), "the bell rang before its packet could be seen");
        let woken = sender.join().unwrap();
        assert!(answered || woken, "the reader sleeps on a packet");
    });
}

/// This is why every sleep has a time limit.
#[test]
fn a_push_that_races_with_unwatching_can_skip_the_bell_and_a_later_look_finds_it() {
    static WAS_MISSED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    loom::model(|| {
        let memory = Memory::new();
        let mut reader = Reader::new(memory.ring(), std::ptr::null(), Rc::default());
        reader.watch(true);
        let sender = push_and_ring(&memory);
        reader.watch(false);
        memory.bell.arm();
        let is_seen = memory.bell.is_rung() || reader.has_packet();
        let is_woken = sender.join().unwrap();
        WAS_MISSED.fetch_or(!is_seen && !is_woken, std::sync::atomic::Ordering::Relaxed);
        assert!(reader.has_packet());
        memory.receive(&mut reader, 1, 8);
    });
    assert!(WAS_MISSED.load(std::sync::atomic::Ordering::Relaxed));
}
