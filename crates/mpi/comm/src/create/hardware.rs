//! Splitting a communicator by the hardware that its ranks run on.

use crate::Communicator;
use rankwire_engine::{Call, Engine, Group, Peer, Result};
use rankwire_os::cpus::{self, Cpu};

/// A kind of hardware that ranks can share, from the largest down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Node,
    Package,
    NumaNode,
    Core,
    Thread,
}

impl Resource {
    pub const ALL: [Self; 5] = [Self::Node, Self::Package, Self::NumaNode, Self::Core, Self::Thread];

    /// The name that other MPI libraries use too.
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "hwloc://Machine",
            Self::Package => "hwloc://Package",
            Self::NumaNode => "hwloc://NUMANode",
            Self::Core => "hwloc://Core",
            Self::Thread => "hwloc://PU",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        let bare = |name: &str| name.trim_start_matches("hwloc://").to_ascii_lowercase();
        match bare(name).as_str() {
            "mpi_shared_memory" | "node" | "host" => Some(Self::Node),
            "socket" => Some(Self::Package),
            "numa" => Some(Self::NumaNode),
            "hwthread" => Some(Self::Thread),
            name => Self::ALL.into_iter().find(|resource| bare(resource.name()) == name),
        }
    }

    /// Which one of this node's the calling thread is confined to, if it is.
    pub fn instance(self) -> Option<u32> {
        let part: fn(Cpu) -> usize = match self {
            Self::Node => return Some(0),
            Self::Package => |cpu| cpu.package,
            Self::NumaNode => |cpu| cpu.numa_node,
            Self::Core => |cpu| cpu.core,
            Self::Thread => |cpu| cpu.number,
        };
        let mut parts = cpus::allowed().into_iter().map(Cpu::describe).map(part);
        parts.next().filter(|&first| parts.all(|other| other == first)).map(|part| part as u32)
    }
}

/// What the ranks of each part of a split have in common.
#[derive(Clone, Debug)]
pub enum Sharing {
    /// They are confined to one instance of this.
    Resource(Resource),
    /// The largest resource that leaves some rank out.
    Anything,
    ProcessSet(Group),
    /// This rank is in no part.
    Nothing,
}

impl Communicator {
    /// Ranks on the same node get a communicator.
    pub fn split_by_node(&self, call: &mut Call, key: i32) -> Result<Self> {
        self.check_intra()?;
        let colour = self.colour_of(call, Resource::Node);
        Ok(self.split_wide(call, colour, key)?.expect("every rank is on a node"))
    }

    /// Also returns the resource that `Sharing::Anything` came to.
    pub fn split_by(&self, call: &mut Call, sharing: Sharing, key: i32) -> Result<(Option<Self>, Option<Resource>)> {
        let is_open = matches!(sharing, Sharing::Anything);
        let colours = Resource::ALL.map(|resource| is_open.then(|| self.colour_of(call, resource)).flatten());
        let mine = colours.map(|colour| colour.unwrap_or(u64::MAX));
        let all = self.gather_all(call, mine)?;
        let level = (0..mine.len()).find(|&level| is_open && all.iter().any(|theirs| theirs[level] != mine[level]));
        let colour = match sharing {
            Sharing::Resource(resource) => self.colour_of(call, resource),
            Sharing::Anything => level.and_then(|level| colours[level]),
            Sharing::ProcessSet(set) => self.first_member(|peer| set.contains(peer)),
            Sharing::Nothing => None,
        };
        Ok((self.split_wide(call, colour, key)?, colour.and(level).map(|level| Resource::ALL[level])))
    }

    fn first_member(&self, test: impl FnMut(Peer) -> bool) -> Option<u64> {
        self.everyone().local().peers().position(test).map(|position| position as u64)
    }

    /// Jobs number their nodes differently, so a node goes by its first member.
    fn colour_of(&self, engine: &Engine, resource: Resource) -> Option<u64> {
        Some(self.first_member(|peer| engine.transport.is_local(peer))? << 32 | u64::from(resource.instance()?))
    }
}
