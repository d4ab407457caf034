//! Moves packets between pairs of processes, in order: through shared memory on a node, else over a network.

mod directory;
mod network;
mod parting;
pub(crate) mod shm;

pub(crate) use directory::{Directory, PerPeer};
pub use network::{Arrival, Bulk, Network, Polled};

use crate::memory::Handoff;
use crate::naming::Peer;
use crate::report::{Path, Traffic};
use crate::{Error, ErrorClass, Result};
use rankwire_os::cpus::favours_rotation;
use rankwire_os::memory::SharedFile;
use rankwire_ring::{Bell, Header, Trays};
use shm::{INTRODUCTION_BIT, Inlet, Outlet, Ready, Seat, Shm};
use std::rc::Rc;

#[derive(Default)]
pub(crate) struct Link {
    outlet: Option<Outlet>,
    inlet: Option<u32>,
    trays: Option<Rc<Trays>>,
    slow_sends: u8,
    pub traffic: Traffic,
}

impl Link {
    fn trays(&mut self) -> Rc<Trays> {
        self.trays.get_or_insert_with(|| Rc::new(Trays::new(favours_rotation()))).clone()
    }
}

pub(crate) struct Transport {
    pub directory: Directory,
    pub links: PerPeer<Link>,
    pub network: Option<Box<dyn Network>>,
    pub shm: Shm,
}

impl Transport {
    pub fn new(directory: Directory, file: SharedFile, network: Option<Box<dyn Network>>) -> Result<Self> {
        let (me, seats) = (directory.me(), directory.neighbours().len());
        let shm = Shm::join(file, directory.name(me), directory.seat(me).unwrap_or_default(), seats)?;
        Ok(Self { directory, links: PerPeer::default(), network, shm })
    }

    /// Where `peer` sits, if it is on this node.
    pub fn seat(&self, peer: Peer) -> Option<Seat> {
        if let Some(outlet) = self.outlet_to(peer) {
            return Some(outlet.to.clone());
        }
        match self.directory.seat(peer) {
            Some(seat) => Some(Seat::new(self.shm.me.node.clone(), seat)),
            None if peer.0 < self.directory.job_size() => None,
            None => self.shm.find(self.directory.name(peer)),
        }
    }

    #[inline]
    pub fn is_local(&self, peer: Peer) -> bool {
        self.directory.node(peer) == self.directory.node(self.directory.me())
    }

    /// The small-message path: a ring that exists and is known to have room, or false.
    #[inline(always)]
    pub fn try_push(
        &mut self,
        peer: Peer,
        header: Header,
        len: usize,
        fill: impl FnOnce(*mut u8, &mut Handoff),
    ) -> bool {
        let Some(Link { outlet: Some(outlet), traffic, .. }) = self.links.get_mut(peer) else { return false };
        let pushed = outlet.push(len >= self.shm.pipes.shortest, header, len, fill);
        if pushed {
            traffic.add(Path::SharedMemory, len as u64);
        }
        pushed
    }

    /// Connects if need be, and says how long a payload may be. `bulk` asks for a pipe.
    #[inline]
    pub fn prepare(&mut self, peer: Peer, bulk: bool) -> Result<usize> {
        let Some(Link { outlet: Some(outlet), .. }) = self.links.get(peer) else { return self.connect(peer, bulk) };
        let (own_area, has_pipe) = (outlet.writer.longest() / 2, outlet.pipe.is_some());
        Ok(if bulk && (has_pipe || self.borrow_pipe(peer)) { self.shm.pipes.bytes / 4 } else { own_area })
    }

    /// For a peer that is worth them, once `prepare` has connected to it.
    #[inline]
    pub fn bring_trays(&mut self, peer: Peer) {
        if let Some(Link { trays: Some(trays), .. }) = self.links.get(peer)
            && !trays.has_brought()
            && peer != self.directory.me()
            && peer.0 < self.directory.job_size()
        {
            self.shm.pipes.bring_trays(&self.shm.me, trays);
        }
    }

    fn connect(&mut self, peer: Peer, bulk: bool) -> Result<usize> {
        match (self.seat(peer), &self.network) {
            (Some(seat), _) => {
                let link = self.links.entry(peer);
                link.outlet = Some(self.shm.open_outlet(seat, link.trays())?);
                if self.shm.pipes.has_trays_for_all {
                    self.bring_trays(peer);
                }
                self.prepare(peer, bulk)
            }
            (None, Some(network)) if !self.is_local(peer) => Ok(network.longest_payload()),
            (None, _) => {
                let name = self.directory.name(peer);
                let problem =
                    format!("rank {} of job {:x} is on another node and cannot be reached", name.rank, name.job);
                Err(Error::new(ErrorClass::Other, problem + "; only ranks of one job talk across nodes"))
            }
        }
    }

    fn borrow_pipe(&mut self, peer: Peer) -> bool {
        let links = &mut self.links;
        let pipe = self.shm.pipes.lend(&self.shm.me, peer, |borrower| {
            links.entry(borrower).outlet.as_mut().is_none_or(|outlet| {
                outlet.writer.refresh();
                outlet.writer.pipe_is_empty() && outlet.pipe.take().is_some()
            })
        });
        if let Some(outlet) = &mut links.entry(peer).outlet {
            outlet.pipe = pipe;
        }
        pipe.is_some()
    }

    /// Sends a packet that `prepare`, called just before with the same `bulk`, allows. False for lack of room.
    #[inline]
    pub fn push(
        &mut self,
        peer: Peer,
        bulk: bool,
        header: Header,
        len: usize,
        mut fill: impl FnMut(*mut u8, &mut Handoff),
    ) -> Result<bool> {
        let Some(outlet) = &mut self.links.entry(peer).outlet else {
            let name = self.directory.name(peer);
            return self.network.as_mut().map_or(Ok(false), |network| {
                network.send(name, header, len, &mut |to| fill(to, &mut Handoff::new(1, usize::MAX)))
            });
        };
        let mut attempt = |outlet: &mut Outlet| outlet.push(bulk, header, len, &mut fill);
        Ok(attempt(outlet) || {
            outlet.writer.refresh();
            attempt(outlet)
        })
    }

    /// Starts the count of `count_slow_send` afresh.
    #[inline]
    pub fn heard_from(&mut self, peer: Peer) {
        self.links.entry(peer).slow_sends = 0;
    }

    /// True for one in every few calls.
    #[inline]
    pub fn count_slow_send(&mut self, peer: Peer) -> bool {
        let count = &mut self.links.entry(peer).slow_sends;
        *count = count.wrapping_add(1);
        count.is_multiple_of(8)
    }

    /// The path that packets to `peer` take.
    pub fn packet_path(&self, peer: Peer) -> Path {
        if self.is_local(peer) { Path::SharedMemory } else { Path::Network }
    }

    /// Has `peer` wake this rank when it makes room.
    pub fn ask_for_room(&self, peer: Peer) {
        if let Some(outlet) = self.outlet_to(peer) {
            outlet.writer.ask_for_room();
        }
    }

    pub fn outlet_to(&self, peer: Peer) -> Option<&Outlet> {
        self.links.get(peer)?.outlet.as_ref()
    }

    #[inline(always)]
    pub fn inlet_from(&mut self, peer: Peer) -> Option<(&mut Inlet, &Bell)> {
        Some((self.shm.inlets.all.get_mut(self.links.get(peer)?.inlet? as usize)?, &self.shm.me.desk().bell))
    }

    /// Lists the rings that have packets.
    #[inline(always)]
    pub fn poll(&mut self, ready: &mut Ready) -> Result<()> {
        self.shm.inlets.poll(ready);
        if self.shm.me.desk().bell.is_rung() { self.answer_bell(ready) } else { Ok(()) }
    }

    fn answer_bell(&mut self, ready: &mut Ready) -> Result<()> {
        let mut bits = self.shm.me.desk().bell.answer();
        if bits & INTRODUCTION_BIT != 0 {
            while let Some((name, from, offset, number)) = self.shm.greet() {
                let peer = self.directory.peer(name);
                let inlet = Inlet::open(peer, from, name.job, offset, number, self.links.entry(peer).trays())?;
                // Its bit may have been answered before the ring was known.
                bits |= inlet.bit;
                self.links.entry(peer).inlet = Some(self.shm.inlets.add(inlet));
            }
        }
        self.shm.inlets.answer(bits & !INTRODUCTION_BIT, self.shm.resting, ready);
        Ok(())
    }
}
