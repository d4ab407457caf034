//! The ring that this rank writes to one peer.

use super::node::{ATTENTION_BIT, LocalRank, bit_for, ring};
use crate::error::{Error, ErrorClass, Result};
use crate::memory::{SharedMemory, Slice};
use rankwire_copy::StorePolicy;
use rankwire_ring::{BounceBuffers, BulkBuffer, Header, Ring, Shape, Writer};
use std::rc::Rc;

pub(crate) struct SendRing {
    pub writer: Writer,
    pub to: LocalRank,
    /// The bulk buffer that this ring has on loan.
    pub bulk: Option<BulkBuffer>,
    /// For the ring and the bulk buffer, and for bounce buffers.
    stores: [StorePolicy; 2],
    bit: u64,
    /// `None` only while it is being freed.
    memory: Option<SharedMemory>,
}

impl SendRing {
    /// Makes a ring and tells the peer, which need not have started yet.
    pub fn open(
        slice: &Rc<Slice>,
        shape: Shape,
        bulk_bytes: usize,
        to: LocalRank,
        bounce: Rc<BounceBuffers>,
    ) -> Result<Self> {
        let memory = slice.allocate(shape.bytes() as u64)?;
        let address = memory.address();
        let number = to.node.request_connection(to.index, address.job, address.offset).ok_or_else(|| {
            Error::new(ErrorClass::Other, "too many ranks of other jobs are connecting to one that is outside MPI")
        })?;
        ring(&to.control_block().bell, ATTENTION_BIT);
        // SAFETY: the memory is fresh and kept beside the writer; only the peer is told of it, and it reads.
        let writer = Writer::new(unsafe { Ring::at(memory.start(), shape) }, bounce);
        Ok(Self {
            writer,
            to,
            bulk: None,
            stores: [StorePolicy::new(1, bulk_bytes), StorePolicy::cached()],
            bit: bit_for(number),
            memory: Some(memory),
        })
    }

    /// Gives the ring's memory back. Its reader must have died.
    pub fn free(mut self) {
        self.memory = None;
    }

    /// `is_long` asks for the bulk buffer, if there is one.
    #[inline(always)]
    pub fn push(
        &mut self,
        is_long: bool,
        header: Header,
        len: usize,
        fill: impl FnOnce(*mut u8, &mut StorePolicy),
    ) -> bool {
        let pushed = self.writer.push(
            self.bulk.as_ref().filter(|_| is_long),
            header,
            len,
            #[inline(always)]
            |to, is_bounce| fill(to, &mut self.stores[usize::from(is_bounce)]),
        );
        if pushed && !self.writer.is_watched() {
            self.ring_bell();
        }
        pushed
    }

    #[cold]
    fn ring_bell(&self) {
        ring(&self.to.control_block().bell, self.bit);
    }
}

/// The peer may still have packets to read.
impl Drop for SendRing {
    fn drop(&mut self) {
        self.memory.iter_mut().for_each(SharedMemory::outlive_owner);
    }
}
