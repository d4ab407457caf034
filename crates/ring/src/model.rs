//! Loom models of the ring and of the sleep and wake handshake.

use crate::layout::{Control, Slot};
use crate::{Bell, Header, Reader, Ring, Shape, TRAY_BYTES, Trays, Writer};
use loom::sync::Arc;
use loom::thread;
use std::rc::Rc;

const SHAPE: Shape = Shape { slots: 2, area_bytes: 256 };

/// A ring built from loom's types, which cannot be laid over zeroed bytes.
#[derive(Default)]
struct Memory {
    control: Control,
    slots: [Slot; SHAPE.slots as usize],
    area: std::cell::UnsafeCell<[[u8; 32]; 8]>,
    bell: Bell,
}

impl Memory {
    fn ring(&self) -> Ring {
        Ring { control: &self.control, slots: self.slots.as_ptr(), area: self.area.get().cast(), shape: SHAPE }
    }
}

fn push(writer: &mut Writer, tag: u8, len: usize) -> bool {
    writer.refresh();
    // SAFETY: the ring gives `len` bytes to fill.
    writer.push(None, Header { tag: tag.into(), ..Header::default() }, len, |to, _| unsafe { to.write_bytes(tag, len) })
}

#[test]
fn packets_arrive_whole_and_in_order_when_slots_and_bytes_are_reused() {
    const LENGTHS: [usize; 4] = [128, 8, 64, 100];
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(|| {
        let memory = Arc::new(Memory::default());
        let theirs = memory.clone();
        let sender = thread::spawn(move || {
            let mut writer = Writer::new(theirs.ring(), Rc::default());
            for (tag, len) in (1..).zip(LENGTHS) {
                while !push(&mut writer, tag, len) {
                    thread::yield_now();
                }
            }
        });
        let mut reader = Reader::new(memory.ring(), std::ptr::null(), Rc::default());
        for (tag, len) in (1u8..).zip(LENGTHS) {
            let packet = loop {
                match reader.peek() {
                    Some(packet) => break packet,
                    None => thread::yield_now(),
                }
            };
            assert_eq!(packet.header.tag, tag.into());
            // SAFETY: the payload stays put until it is consumed.
            assert_eq!(unsafe { std::slice::from_raw_parts(packet.payload, packet.len) }, vec![tag; len]);
            reader.consume(&packet);
        }
        sender.join().unwrap();
    });
}

#[test]
fn a_tray_comes_back_with_the_answer_and_a_ring_serves_without_one() {
    loom::model(|| {
        let (rings, mut memory) = ([Memory::default(), Memory::default()], vec![0u8; 3 * TRAY_BYTES]);
        let (start, trays) = (memory.as_mut_ptr(), [Rc::<Trays>::default(), Rc::default()]);
        // SAFETY: the vector outlives both ends, and only the first brings a tray.
        unsafe {
            trays[0].bring(start, 2..3);
            trays[1].map_peers(start);
        }
        let mut writers = [0, 1].map(|end| Writer::new(rings[end].ring(), trays[end].clone()));
        let mut readers = [0, 1].map(|end| Reader::new(rings[1 - end].ring(), std::ptr::null(), trays[end].clone()));
        for (tag, (from, is_in_tray)) in (1..).zip([(1, false), (0, true), (0, false), (1, true), (0, true)]) {
            assert!(push(&mut writers[from], tag, 100));
            let packet = readers[1 - from].peek().unwrap();
            assert_eq!(packet.payload == start.wrapping_add(2 * TRAY_BYTES), is_in_tray);
            // SAFETY: the payload stays put until it is consumed.
            assert_eq!(unsafe { std::slice::from_raw_parts(packet.payload, packet.len) }, [tag; 100]);
            readers[1 - from].consume(&packet);
        }
    });
}

#[test]
fn a_reader_that_goes_to_sleep_sees_the_packet_or_is_woken() {
    loom::model(|| {
        let memory = Arc::new(Memory::default());
        let theirs = memory.clone();
        let sender = thread::spawn(move || {
            let mut writer = Writer::new(theirs.ring(), Rc::default());
            assert!(push(&mut writer, 1, 8));
            !writer.is_watched() && theirs.bell.ring(1)
        });
        let reader = Reader::new(memory.ring(), std::ptr::null(), Rc::default());
        memory.bell.arm();
        let answered = memory.bell.is_rung() && memory.bell.answer() == 1;
        assert!(!answered || reader.peek().is_some(), "the bell rang before its packet could be seen");
        let woken = sender.join().unwrap();
        assert!(answered || woken, "the reader sleeps on a packet");
    });
}

#[test]
fn a_push_that_races_with_unwatching_is_found_by_the_later_look() {
    loom::model(|| {
        let memory = Arc::new(Memory::default());
        let reader = Reader::new(memory.ring(), std::ptr::null(), Rc::default());
        reader.watch(true);
        let theirs = memory.clone();
        let sender = thread::spawn(move || {
            let mut writer = Writer::new(theirs.ring(), Rc::default());
            assert!(push(&mut writer, 1, 8));
            !writer.is_watched() && theirs.bell.ring(1)
        });
        reader.watch(false);
        memory.bell.arm();
        // Each turn is one nap with a time limit. Loom fails a model that never leaves the loop.
        while reader.peek().is_none() {
            thread::yield_now();
        }
        sender.join().unwrap();
    });
}
