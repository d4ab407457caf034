//! The ring that this rank writes to one peer.

use super::node::{Seat, ring};
use super::{INTRODUCTION_BIT, bit_for};
use crate::memory::{Handoff, SharedMemory, Slice};
use crate::{Error, ErrorClass, Result};
use rankwire_ring::{Header, Pipe, Ring, Shape, Trays, Writer};
use std::rc::Rc;

pub(crate) struct Outlet {
    pub writer: Writer,
    pub to: Seat,
    /// The pipe that this ring has on loan.
    pub pipe: Option<Pipe>,
    /// For the ring and the pipe, and for trays.
    handoffs: [Handoff; 2],
    bit: u64,
    /// `None` only while it is being freed.
    memory: Option<SharedMemory>,
}

impl Outlet {
    /// Makes a ring and tells the peer, which need not have started yet.
    pub fn open(slice: &Rc<Slice>, shape: Shape, pipe_bytes: usize, to: Seat, trays: Rc<Trays>) -> Result<Self> {
        let memory = slice.allocate(shape.bytes() as u64)?;
        let address = memory.address();
        let number = to.node.introduce(to.number, address.job, address.offset).ok_or_else(|| {
            Error::new(ErrorClass::Other, "too many ranks of other jobs are connecting to one that is outside MPI")
        })?;
        ring(&to.desk().bell, INTRODUCTION_BIT);
        // SAFETY: the memory is fresh and kept beside the writer; only the peer is told of it, and it reads.
        let writer = Writer::new(unsafe { Ring::at(memory.start(), shape) }, trays);
        Ok(Self {
            writer,
            to,
            pipe: None,
            handoffs: [Handoff::new(1, pipe_bytes), Handoff::plain()],
            bit: bit_for(number),
            memory: Some(memory),
        })
    }

    /// Gives the ring's memory back. Its reader must have died.
    pub fn free(mut self) {
        self.memory = None;
    }

    /// `bulk` asks for the pipe, if there is one.
    #[inline(always)]
    pub fn push(&mut self, bulk: bool, header: Header, len: usize, fill: impl FnOnce(*mut u8, &mut Handoff)) -> bool {
        let pushed = self.writer.push(
            self.pipe.as_ref().filter(|_| bulk),
            header,
            len,
            #[inline(always)]
            |to, is_tray| fill(to, &mut self.handoffs[usize::from(is_tray)]),
        );
        if pushed && !self.writer.is_watched() {
            self.ring_bell();
        }
        pushed
    }

    #[cold]
    fn ring_bell(&self) {
        ring(&self.to.desk().bell, self.bit);
    }
}

/// The peer may still have packets to read.
impl Drop for Outlet {
    fn drop(&mut self) {
        self.memory.iter_mut().for_each(SharedMemory::outlive_owner);
    }
}
