//! Sets up the memory through which the kernels of a communicator's ranks on one node reach each other.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use rankwire_comm::Communicator;
use rankwire_engine::{Call, Engine, Finding, Place, Rank, Result, SharedAddress, SharedMemory};
use rankwire_gpu::{Device, Export, Imported, ProgramStream, Refusal, Scratch, Span};

use crate::abi::{AREA_HEADER, GroupArguments, MAX_CHANNELS, MAX_PEERS};
use crate::control::{CONTROL_BYTES, Control, Word};

/// Enough blocks to fill a link between two GPUs, and few enough to leave the program most of its GPU.
const CHANNELS_BETWEEN_GPUS: u32 = 32;
/// One slot of every channel and peer takes about this much, which makes an area at most 60 MiB.
const SLOT_BYTES: u32 = 8 << 20;
const CHUNKS: [u32; 2] = [8 << 10, 64 << 10];

/// What the process keeps for all its groups. Control blocks are reused and never unmapped, since they are pinned.
#[derive(Default)]
struct Groups {
    mapped: RefCell<Vec<SharedMemory>>,
    spare: Rc<RefCell<Vec<SharedAddress>>>,
    /// Those in use, and those whose memory another rank's kernels may still write.
    all: RefCell<Vec<Rc<Group>>>,
    generations: Cell<u64>,
}

impl Groups {
    fn control(&self, engine: &Engine, address: SharedAddress) -> Result<Control> {
        let mut mapped = self.mapped.borrow_mut();
        let index = match mapped.iter().position(|memory| memory.address() == address) {
            Some(index) => index,
            None => (mapped.len(), mapped.push(engine.transport.map(address)?)).0,
        };
        // SAFETY: this is a control block. The engine, which keeps the mapping, is never dropped once it has started.
        Ok(unsafe { Control::at(mapped[index].start()) })
    }

    fn new_control(&self, engine: &Engine) -> Result<(SharedAddress, Control)> {
        let address = self.spare.borrow_mut().pop().map_or_else(
            || {
                engine.transport.share(CONTROL_BYTES).map(|mut memory| {
                    memory.outlive_owner();
                    memory.address()
                })
            },
            Ok,
        )?;
        let control = self.control(engine, address)?;
        control.clear();
        self.generations.update(|generation| generation + 1);
        control.set(Word::Generation, self.generations.get());
        Ok((address, control))
    }
}

/// What each rank tells the others first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Member {
    /// The default if the rank runs no kernels.
    control: SharedAddress,
    generation: u64,
    gpu: [u8; 16],
    /// That its GPU can give this communicator.
    multiprocessors: u32,
    has_stream: u16,
    is_time_sliced: u16,
}

pub struct Group {
    /// Its `peers` is 0 unless kernels reach each other.
    pub arguments: GroupArguments,
    pub control: Control,
    /// The node's ranks, with their control blocks and generations. Empty if they are too many, or one has no block.
    pub members: Vec<(Rank, Control, u64)>,
    /// Whether this rank takes turns on its GPU with another.
    pub takes_turns: bool,
    /// Whether any of the node's ranks does.
    pub any_takes_turns: bool,
    /// This rank's share of its GPU's multiprocessors. Each holds two blocks of the message kernel.
    pub multiprocessors: u32,
    /// A bit for each other member on this rank's GPU.
    pub on_same_gpu: u32,
    area: Option<Scratch>,
    _mappings: Vec<Imported>,
    address: SharedAddress,
    spare: Rc<RefCell<Vec<SharedAddress>>>,
}

impl Drop for Group {
    fn drop(&mut self) {
        self.spare.borrow_mut().push(self.address);
    }
}

/// The address at which the device reaches a control block.
fn pin(engine: &mut Engine, device: Device, control: Control) -> Option<u64> {
    // SAFETY: control blocks stay mapped for good.
    unsafe { engine.gpus.register(device, control.start(), CONTROL_BYTES as usize) }.then_some(())?;
    engine.gpus.mapped_address(device, control.start()).map(|address| address as u64)
}

impl Group {
    /// Collective. Gives the group, if this rank can run kernels, and a rank that has no stream, if there is one.
    pub fn new(
        call: &mut Call,
        ranks: &Communicator,
        stream: Option<&ProgramStream>,
    ) -> Result<(Option<Rc<Self>>, Option<usize>)> {
        let groups = call.extension::<Groups>();
        groups.all.borrow_mut().retain(|group| Rc::strong_count(group) > 1 || group.is_open_elsewhere());
        let open = groups.all.borrow().iter().filter(|group| Rc::strong_count(group) > 1).count();
        let mut mine = Member { has_stream: stream.is_some().into(), ..Member::zeroed() };
        let mut group =
            stream.filter(|stream| stream.has_kernels()).and_then(|stream| Self::alone(call, &groups, stream.device));
        if let Some((group, stream)) = group.as_ref().zip(stream) {
            (mine.control, mine.generation) = (group.address, group.control.get(Word::Generation));
            (mine.gpu, mine.is_time_sliced) =
                (call.gpus.uuid(stream.device), call.gpus.is_time_sliced(stream.device).into());
            // Waiting blocks must all fit on the GPU at once, so each further communicator gets half as many.
            mine.multiprocessors = stream.multiprocessors >> open.min(16);
        }
        let all = ranks.gather_all(call, mine)?;
        let is_local = |&rank: &Rank| !ranks.is_inter() && call.transport.is_local(ranks.group().peer(rank));
        let local: Vec<_> =
            (0..ranks.size()).map(Rank).filter(is_local).map(|rank| (rank, all[rank.0 as usize])).collect();

        let mut outcome = match group.as_mut().zip(stream) {
            Some((group, stream)) => group.allocate(call, &groups, stream.device, ranks.rank(), &local),
            None => Err(String::new()),
        };
        let exports = ranks.gather_all(call, outcome.clone().unwrap_or(Export::zeroed()))?;
        if let (Ok(_), Some((group, stream))) = (&outcome, group.as_mut().zip(stream)) {
            outcome = group.map(call, ranks, stream.device, &exports).and(outcome);
        }
        let works = ranks.gather_all(call, u8::from(outcome.is_ok()))?;
        if let Some((rank, _)) = local.iter().find(|(rank, _)| works[rank.0 as usize] == 0) {
            outcome = outcome.and(Err(format!("rank {} cannot map the others' memory", rank.0)));
        }
        const NAME: &str = "calls in a stream";
        match (&mut group, outcome) {
            (Some(_), Ok(_)) => {
                call.findings.record(Finding::works(NAME, None, "the node's kernels signal each other"))
            }
            (Some(group), Err(reason)) => {
                (group.arguments.peers, group.area) = (0, None);
                call.findings.record(Finding::fails(NAME, None, reason, "they go through the proxy thread"));
            }
            (None, _) if stream.is_some() => {
                let reason = "they need GPU kernels and host registration";
                call.findings.record(Finding::fails(NAME, None, reason, "they wait on the host"));
            }
            (None, _) => {}
        }
        let group = group.map(Rc::new);
        groups.all.borrow_mut().extend(group.clone());
        Ok((group, all.iter().position(|member| member.has_stream == 0)))
    }

    fn alone(engine: &mut Engine, groups: &Groups, device: Device) -> Option<Self> {
        let (address, control) = groups.new_control(engine).ok()?;
        let mut group = Self {
            arguments: Zeroable::zeroed(),
            control,
            members: Vec::new(),
            takes_turns: false,
            any_takes_turns: false,
            multiprocessors: 0,
            on_same_gpu: 0,
            area: None,
            _mappings: Vec::new(),
            address,
            spare: groups.spare.clone(),
        };
        group.arguments.own_control = pin(engine, device, control)?;
        Some(group)
    }

    /// Makes this rank's area, or says why the node's kernels cannot reach each other.
    fn allocate(
        &mut self,
        engine: &mut Engine,
        groups: &Groups,
        device: Device,
        me: Rank,
        local: &[(Rank, Member)],
    ) -> Result<Export, String> {
        let sharers = |member: &Member| local.iter().filter(|(_, other)| other.gpu == member.gpu).count() as u32;
        let takes_turns = |member: &Member| member.is_time_sliced != 0 && sharers(member) > 1;
        let me = local.iter().position(|&(rank, _)| rank == me).ok_or("this is an intercommunicator")?;
        self.takes_turns = takes_turns(&local[me].1);
        self.any_takes_turns = local.iter().any(|(_, member)| takes_turns(member));
        if local.len() > MAX_PEERS {
            return Err(format!("the node has more than {MAX_PEERS} of the communicator's ranks"));
        }
        if let Some((rank, _)) = local.iter().find(|(_, member)| member.control.size() == 0) {
            return Err(format!("rank {} runs no kernels", rank.0));
        }
        let members =
            local.iter().map(|(rank, member)| Ok((*rank, groups.control(engine, member.control)?, member.generation)));
        self.members = members.collect::<Result<_>>().map_err(|error| error.to_string())?;
        if self.any_takes_turns {
            return Err("ranks take turns on a GPU, which `mpirun --mps` ends".into());
        }
        let (peers, is_one_gpu) = (local.len() as u32, sharers(&local[me].1) as usize == local.len());
        let is_on_same_gpu = |&other: &usize| other != me && local[other].1.gpu == local[me].1.gpu;
        self.on_same_gpu = (0..local.len()).filter(is_on_same_gpu).map(|other| 1 << other).sum();
        self.multiprocessors = local[me].1.multiprocessors / sharers(&local[me].1);
        let most = if is_one_gpu { MAX_CHANNELS } else { CHANNELS_BETWEEN_GPUS };
        let channels =
            local.iter().map(|(_, member)| member.multiprocessors / sharers(member)).min().unwrap_or(1).clamp(1, most);
        let channels = 1 << channels.ilog2();
        let chunk = 1 << (SLOT_BYTES / peers / channels).clamp(CHUNKS[0], CHUNKS[1]).ilog2();
        self.arguments =
            GroupArguments { me: me as u32, peers, channels, chunk, is_one_gpu: is_one_gpu.into(), ..self.arguments };

        let bytes = self.arguments.area_bytes();
        let area =
            self.area.insert(engine.gpus.coherent_scratch(device, bytes).map_err(|error| error.to_string())?).address();
        let zeros = vec![0_u8; AREA_HEADER];
        let (to, from) = (Span::plain(area, Place::Device(device)), Span::plain(zeros.as_ptr() as usize, Place::Host));
        // SAFETY: the area is ours and longer than its header, and the wait ends before the zeros are dropped.
        let cleared =
            unsafe { engine.gpus.copy(to, from, AREA_HEADER as u64) }.and_then(|token| engine.gpus.wait(token));
        cleared.map_err(|error| error.to_string())?;
        self.arguments.own_area = area as u64;
        engine.gpus.export(area, 0..bytes as i64).ok_or_else(|| "device memory cannot be exported".into())
    }

    fn map(&mut self, call: &mut Call, ranks: &Communicator, device: Device, exports: &[Export]) -> Result<(), String> {
        for (index, &(rank, control, _)) in self.members.iter().enumerate() {
            let export = &exports[rank.0 as usize];
            if *export == Export::zeroed() {
                return Err(format!("rank {} has no device memory to share", rank.0));
            }
            self.arguments.controls[index] = pin(call, device, control).ok_or("shared memory cannot be pinned")?;
            self.arguments.areas[index] = self.arguments.own_area;
            while rank != ranks.rank() {
                match call.gpus.import(ranks.group().peer(rank).0.into(), export, device) {
                    Ok(mapping) => {
                        self.arguments.areas[index] = mapping.address() as u64;
                        self._mappings.push(mapping);
                        break;
                    }
                    Err(Refusal::Probing) => call.unlocked(|| std::thread::sleep(Duration::from_millis(2))),
                    Err(refusal) => return Err(refusal.to_string()),
                }
            }
        }
        Ok(())
    }

    fn is_open_elsewhere(&self) -> bool {
        self.members.iter().any(|&(_, control, generation)| control.get(Word::Generation) == generation)
    }

    /// A rank's place among the peers whose kernels this rank's reach.
    pub fn peer_index(&self, rank: Rank) -> Option<usize> {
        self.members[..self.arguments.peers as usize].iter().position(|member| member.0 == rank)
    }
}
