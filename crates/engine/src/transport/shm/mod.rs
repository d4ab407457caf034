//! The transport inside a node: one ring for each ordered pair, made on first use.

#[allow(unsafe_code)]
mod inlets;
#[allow(unsafe_code)]
mod node;
#[allow(unsafe_code)]
mod outlet;
#[allow(unsafe_code)]
mod pipes;
mod sizes;

pub(crate) use inlets::{Inlet, Inlets, Ready};
pub use node::{Desk, NOTICE_WORDS, Node, WIRE_VERSION};
pub(crate) use node::{Seat, ring};
pub(crate) use outlet::Outlet;
pub(crate) use pipes::Pipes;

use crate::memory::{SharedAddress, SharedMemory, Slice};
use crate::naming::{Peer, ProcessName};
use crate::{Error, ErrorClass, Result};
use rankwire_os::memory::SharedFile;
use rankwire_ring::Trays;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

/// Rings share the bell's low bits; the top one announces a new ring.
const RING_BITS: usize = 63;
pub(crate) const INTRODUCTION_BIT: u64 = 1 << RING_BITS;

fn bit_for(introduction: u64) -> u64 {
    1 << (introduction % RING_BITS as u64)
}

pub(crate) struct Shm {
    pub me: Seat,
    pub slice: Rc<Slice>,
    pub pipes: Pipes,
    pub inlets: Inlets,
    pub resting: bool,
    /// The buckets of `Node::gpu_users` that count this rank.
    gpus_used: u64,
    /// By job, the own one included.
    nodes: HashMap<u64, Rc<Node>>,
    /// Introductions from jobs whose file we do not have yet.
    early: Vec<(u64, u64, u64)>,
    _secret: Box<u64>,
}

impl Shm {
    pub fn join(file: SharedFile, name: ProcessName, seat: usize, seats: usize) -> Result<Self> {
        let me = Seat::new(Rc::new(Node::join(file, seats)?), seat);
        let secret = Box::new(rankwire_os::process::random());
        me.node.take_seat(seat, name.rank as u32, &secret);
        let range = me.node.slice(seat);
        Ok(Self {
            slice: Slice::new(
                me.node.file.clone(),
                name.job,
                range.end.min(range.start + sizes::PIPES_BYTES)..range.end,
            ),
            pipes: Pipes::new(&me, name.job)?,
            inlets: Inlets::new(),
            resting: false,
            gpus_used: 0,
            nodes: HashMap::from([(name.job, me.node.clone())]),
            early: Vec::new(),
            _secret: secret,
            me,
        })
    }

    pub fn node(&self, job: u64) -> Option<&Rc<Node>> {
        self.nodes.get(&job)
    }

    pub fn adopt(&mut self, job: u64, file: SharedFile) -> Result<()> {
        if self.node(job).is_none() {
            self.nodes.insert(job, Rc::new(Node::open(file)?));
            ring(&self.me.desk().bell, INTRODUCTION_BIT);
        }
        Ok(())
    }

    /// Undoes `adopt`, and renumbers the inlets that are left.
    pub fn forget(&mut self, job: u64, peers: &[Peer]) {
        self.nodes.remove(&job);
        self.inlets.remove(peers);
    }

    /// The seat of a rank of an adopted job.
    pub fn find(&self, name: ProcessName) -> Option<Seat> {
        let node = self.node(name.job)?;
        let seat = node.desks().position(|desk| desk.rank().map(u64::from) == Some(name.rank))?;
        Some(Seat::new(node.clone(), seat))
    }

    pub fn map(&self, address: SharedAddress) -> Result<SharedMemory> {
        let elsewhere = || Error::new(ErrorClass::Intern, "that shared memory belongs to a job that is not connected");
        SharedMemory::map(&self.node(address.job).ok_or_else(elsewhere)?.file, address)
    }

    pub fn open_outlet(&self, to: Seat, trays: Rc<Trays>) -> Result<Outlet> {
        Outlet::open(&self.slice, sizes::ring_shape(self.me.node.desks().len()), self.pipes.bytes, to, trays)
    }

    /// The next new ring from a known job: its sender, the sender's seat, its offset and the introduction's number.
    pub fn greet(&mut self) -> Option<(ProcessName, Seat, u64, u64)> {
        while let Some(introduction) = self.me.node.greet(self.me.number) {
            self.early.push(introduction);
        }
        let known = self.early.iter().position(|(_, job, _)| self.nodes.contains_key(job))?;
        let (number, job, offset) = self.early.swap_remove(known);
        let node = &self.nodes[&job];
        let from = Seat::new(node.clone(), node.seat_of(offset));
        Some((ProcessName { job, rank: from.desk().rank()?.into() }, from, offset, number))
    }

    /// Records that this rank uses a GPU. True if no other rank that it knows of does.
    pub fn use_gpu(&mut self, uuid: [u8; 16]) -> bool {
        let bucket = uuid.iter().fold(0usize, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte.into())) % 64;
        let users = &self.me.node.gpu_users()[bucket];
        if self.gpus_used & 1 << bucket == 0 {
            self.gpus_used |= 1 << bucket;
            users.fetch_add(1, Relaxed);
        }
        users.load(Relaxed) == 1 && self.nodes.len() == 1
    }

    /// Other jobs count their sleepers in their own files.
    #[inline(always)]
    pub fn may_have_sleepers(&self) -> bool {
        self.me.node.resting().load(Relaxed) != 0 || self.nodes.len() > 1
    }

    /// Makes every sender and signaller ring the bell, and arms it.
    pub fn rest(&mut self) {
        if !std::mem::replace(&mut self.resting, true) {
            self.inlets.set_resting(true);
            self.me.node.resting().fetch_add(1, Relaxed);
        }
        self.me.desk().bell.arm();
    }

    /// Undoes `rest`. Other threads that still sleep wake, since senders will stop ringing.
    #[inline]
    pub fn rouse(&mut self) {
        if std::mem::take(&mut self.resting) {
            self.inlets.set_resting(false);
            self.me.node.resting().fetch_sub(1, Relaxed);
            self.me.desk().nudge();
        }
    }
}

impl Drop for Shm {
    fn drop(&mut self) {
        self.rouse();
        self.me.desk().set_left(true);
    }
}
