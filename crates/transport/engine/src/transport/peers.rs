//! What the layers above ask about processes and the node's shared memory.

use super::network::Network;
use super::packets::Transport;
use super::shm::{ControlBlock, Node, Reason};
use crate::error::Result;
use crate::memory::{SharedAddress, SharedMemory};
use crate::naming::{Group, Peer, ProcessName};
use crate::report::{Path, Traffic};
use rankwire_os::memory::SharedFile;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

impl Transport {
    /// Replaces the network, which must be flushed.
    pub fn set_network(&mut self, network: Option<Box<dyn Network>>) {
        self.network = network;
    }

    /// The own job's ranks.
    pub fn world(&self) -> Group {
        Group::consecutive(Peer(0), self.directory.job_size())
    }

    /// The own job's ranks on this node, in the order of their control blocks.
    pub fn neighbours(&self) -> &[Peer] {
        self.directory.neighbours()
    }

    pub fn node_of(&self, peer: Peer) -> u32 {
        self.directory.node(peer)
    }

    /// Says where a process of another job is. Nodes that the own job lacks take numbers past its own.
    pub fn set_node_of(&mut self, peer: Peer, node: u32) {
        self.directory.set_node(peer, node);
    }

    pub fn name_of(&self, peer: Peer) -> ProcessName {
        self.directory.name(peer)
    }

    /// Adds the process to the table if it is new. Its job must be adopted before anything is sent to it.
    pub fn peer_named(&mut self, name: ProcessName) -> Peer {
        self.directory.peer(name)
    }

    /// The file of the own job, or of an adopted one, on this node.
    pub fn job_file(&self, job: u64) -> Option<BorrowedFd<'_>> {
        self.shm.node(job).map(|node| node.file.as_fd())
    }

    /// Makes the ranks of another job on this node reachable.
    pub fn adopt_job(&mut self, job: u64, file: SharedFile) -> Result<()> {
        self.shm.adopt(job, file)
    }

    /// Releases the file and the rings of an adopted job, all of whose processes have died.
    pub(crate) fn forget_job(&mut self, job: u64, peers: &[Peer]) {
        for &peer in peers {
            let connection = self.connections.entry(peer);
            connection.incoming = None;
            connection.outgoing.take().into_iter().for_each(|outgoing| outgoing.free());
            self.directory.forget(peer);
        }
        self.shm.forget(job, peers);
        for (index, incoming) in (0..).zip(&self.shm.rings.all) {
            self.connections.entry(incoming.peer).incoming = Some(index);
        }
    }

    /// The own job's control blocks on this node.
    pub fn node(&self) -> &Rc<Node> {
        &self.shm.me.node
    }

    pub fn own_control_block(&self) -> &ControlBlock {
        self.shm.me.control_block()
    }

    /// Looks at the control block of a peer on this node.
    pub fn with_control_block<R>(&self, peer: Peer, look: impl FnOnce(&ControlBlock) -> R) -> Option<R> {
        self.local_rank(peer).map(|local| look(local.control_block()))
    }

    /// Tells the node's ranks that this one has ended its use of MPI, or has begun again.
    pub fn set_left(&self, left: bool) {
        self.own_control_block().set_left(left);
    }

    /// Whether a peer on this node has ended its use of MPI.
    pub fn has_left(&self, peer: Peer) -> bool {
        self.with_control_block(peer, ControlBlock::has_left).unwrap_or(false)
    }

    /// Wakes those of `peers` that sleep in a wait. Call it after changing shared memory that they may watch.
    /// While nobody on the node sleeps it reads one word.
    #[inline(always)]
    pub fn wake(&self, peers: impl IntoIterator<Item = Peer>) {
        if self.shm.may_have_sleepers() {
            peers.into_iter().for_each(|peer| self.wake_one(peer));
        }
    }

    #[cold]
    fn wake_one(&self, peer: Peer) {
        self.with_control_block(peer, ControlBlock::wake);
    }

    /// Wakes the progress thread of a peer on this node, after sending it something to serve.
    pub fn wake_progress_thread(&self, peer: Peer) {
        self.with_control_block(peer, |control_block| control_block.wake_progress_thread(Reason::Work));
    }

    /// Allocates memory that the node's other ranks can map.
    pub fn share(&self, bytes: u64) -> Result<SharedMemory> {
        self.shm.slice.allocate(bytes)
    }

    /// As `share`, but no part may be touched until [`SharedMemory::reserve`] has backed it, unless the kernel
    /// [overcommits](rankwire_os::memory::overcommits).
    pub fn share_unreserved(&self, bytes: u64) -> Result<SharedMemory> {
        self.shm.slice.allocate_unreserved(bytes)
    }

    pub fn map(&self, address: SharedAddress) -> Result<SharedMemory> {
        self.shm.map(address)
    }

    /// The message bytes sent to each peer so far.
    pub fn traffic(&self) -> impl Iterator<Item = (Peer, &Traffic)> {
        self.connections.iter().map(|(peer, connection)| (peer, &connection.traffic))
    }

    /// Counts bytes that went to `peer`, for layers that move some themselves.
    #[inline]
    pub fn count_sent(&mut self, peer: Peer, path: Path, bytes: u64) {
        self.connections.entry(peer).traffic.add(path, bytes);
    }

    /// `handler` ends the job with a message. Until one is set, such an error is a panic.
    pub fn set_fatal_handler(&mut self, handler: fn(&str) -> !) {
        self.fatal_handler = handler;
    }
}
