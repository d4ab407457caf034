//! Many engines in one thread: real rings inside each node, and between nodes a network with random delays.

use rankwire_engine::{
    Arrival, Bulk, CommContext, Engine, Header, Network, Payload, Place, Polled, ProcessName, Rank, Result, Setup,
};
use rankwire_os::memory::SharedFile;
use rankwire_settings::Settings;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::os::fd::AsFd;
use std::rc::Rc;

const JOB: u64 = 7;
const PACKETS_IN_FLIGHT: usize = 6;

struct Wires {
    random: fastrand::Rng,
    /// By receiver and sender.
    packets: BTreeMap<(u64, u64), VecDeque<Arrival>>,
    /// By receiver and cookie.
    awaited: HashMap<(u64, u32), Bulk>,
    finished: HashMap<u64, Vec<u32>>,
}

struct Port {
    rank: u64,
    wires: Rc<RefCell<Wires>>,
    /// By receiver: how many packets have left, and those that only more progress will send.
    queued: BTreeMap<u64, (u64, VecDeque<Arrival>)>,
}

impl Port {
    fn transmit(&mut self) {
        let Wires { random, packets, .. } = &mut *self.wires.borrow_mut();
        for (&to, (left, queue)) in self.queued.iter_mut().filter(|(_, (_, queue))| !queue.is_empty()) {
            let wire = packets.entry((to, self.rank)).or_default();
            while wire.len() < PACKETS_IN_FLIGHT
                && let Some(packet) = queue.pop_front_if(|_| random.u8(..4) != 0)
            {
                wire.push_back(packet);
                *left += 1;
            }
        }
    }
}

impl Network for Port {
    fn longest_payload(&self) -> usize {
        6000
    }

    fn send(&mut self, to: ProcessName, header: Header, len: usize, fill: &mut dyn FnMut(*mut u8)) -> Result<bool> {
        let (_, queue) = self.queued.entry(to.rank).or_default();
        if queue.len() == PACKETS_IN_FLIGHT {
            return Ok(false);
        }
        let mut payload = vec![0; len];
        fill(payload.as_mut_ptr());
        queue.push_back(Arrival {
            from: ProcessName { job: JOB, rank: self.rank },
            header,
            payload: Payload::Owned(payload),
        });
        self.transmit();
        Ok(true)
    }

    fn unsent(&self, to: ProcessName) -> Range<u64> {
        self.queued.get(&to.rank).map_or(0..0, |(left, queue)| *left..left + queue.len() as u64)
    }

    fn progress(&mut self) -> Result<Polled> {
        self.transmit();
        Ok(Polled { arrivals: usize::MAX, bulk_moved: false, bulk_finished: true })
    }

    fn receive(&mut self) -> Option<Arrival> {
        let Wires { random, packets, .. } = &mut *self.wires.borrow_mut();
        let mine = packets.range_mut((self.rank, 0)..(self.rank + 1, 0));
        mine.filter(|_| random.bool()).find_map(|(_, queue)| queue.pop_front())
    }

    fn carries(&self, place: Place) -> bool {
        place == Place::Host
    }

    fn send_bulk(&mut self, from: Bulk) -> Result<()> {
        let wires = &mut *self.wires.borrow_mut();
        let to = wires.awaited.remove(&(from.process.rank, from.cookie)).expect("the receiver goes first");
        assert_eq!(to.len, from.len);
        // SAFETY: both engines keep their bytes valid until the tokens come back.
        unsafe { std::ptr::copy_nonoverlapping(from.address as *const u8, to.address as *mut u8, to.len) };
        wires.finished.entry(self.rank).or_default().push(from.token);
        wires.finished.entry(from.process.rank).or_default().push(to.token);
        Ok(())
    }

    fn receive_bulk(&mut self, bulk: Bulk) -> Result<()> {
        self.wires.borrow_mut().awaited.insert((self.rank, bulk.cookie), bulk);
        Ok(())
    }

    fn finished_bulk(&mut self) -> Option<u32> {
        let Wires { random, finished, .. } = &mut *self.wires.borrow_mut();
        finished.get_mut(&self.rank).filter(|_| random.bool())?.pop()
    }

    fn is_flushed(&self) -> bool {
        self.queued.values().all(|(_, queue)| queue.is_empty())
    }
}

pub struct Member {
    pub engine: Engine,
    pub world: CommContext,
}

/// `ranks` engines, `per_node` to a node.
pub fn cluster(ranks: u32, per_node: u32, seed: u64, settings: &Settings) -> Vec<Member> {
    let random = fastrand::Rng::with_seed(seed);
    let wires = Wires { random, packets: BTreeMap::new(), awaited: HashMap::new(), finished: HashMap::new() };
    let wires = Rc::new(RefCell::new(wires));
    let nodes: Vec<u32> = (0..ranks).map(|rank| rank / per_node).collect();
    let files: Vec<_> = (0..ranks.div_ceil(per_node)).map(|_| SharedFile::create("simulation").unwrap()).collect();
    let join = |rank: u32| {
        let file = files[(rank / per_node) as usize].as_fd().try_clone_to_owned().unwrap().into();
        let network = (files.len() > 1)
            .then(|| Box::new(Port { rank: rank.into(), wires: wires.clone(), queued: BTreeMap::new() }) as _);
        let setup = Setup { settings: settings.clone(), job: JOB, rank, nodes: nodes.clone(), file, network };
        let mut engine = Engine::new(setup).unwrap();
        let world = CommContext::new(
            Rank(rank),
            engine.transport.world(),
            engine.transport.world(),
            engine.open_context().unwrap(),
            &[],
        );
        Member { engine, world }
    };
    (0..ranks).map(join).collect()
}

/// Steps every engine until nothing has happened for long enough to outlast the network's delays.
pub fn settle(members: &mut [Member]) {
    let mut quiet_rounds = 0;
    while quiet_rounds < 40 {
        let moved = members.iter_mut().filter_map(|member| member.engine.progress().then_some(())).count();
        quiet_rounds = if moved == 0 { quiet_rounds + 1 } else { 0 };
    }
}
