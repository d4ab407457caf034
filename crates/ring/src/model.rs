//! Loom models of the ring and of the sleep and wake handshake.

use crate::layout::{Control, Slot};
use crate::{Bell, Header, Reader, Ring, Shape, Writer};
use loom::sync::Arc;
use loom::thread;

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
    writer.push(Header { tag: tag.into(), ..Header::default() }, len, |to| unsafe { to.write_bytes(tag, len) })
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
            let mut writer = Writer::new(theirs.ring());
            for (tag, len) in (1..).zip(LENGTHS) {
                while !push(&mut writer, tag, len) {
                    thread::yield_now();
                }
            }
        });
        let mut reader = Reader::new(memory.ring(), std::ptr::null());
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
fn a_reader_that_goes_to_sleep_sees_the_packet_or_is_woken() {
    loom::model(|| {
        let memory = Arc::new(Memory::default());
        let theirs = memory.clone();
        let sender = thread::spawn(move || {
            let mut writer = Writer::new(theirs.ring());
            assert!(push(&mut writer, 1, 8));
            !writer.is_watched() && theirs.bell.ring(1)
        });
        let reader = Reader::new(memory.ring(), std::ptr::null());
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
        let reader = Reader::new(memory.ring(), std::ptr::null());
        reader.watch(true);
        let theirs = memory.clone();
        let sender = thread::spawn(move || {
            let mut writer = Writer::new(theirs.ring());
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
