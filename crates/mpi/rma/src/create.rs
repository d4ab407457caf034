//! Making and freeing windows. Both are collective, and all ranks fail together if one has a bad argument or no memory.

use crate::allocation;
use crate::batch::perform_offered;
use crate::block::{Block, BlockAddress};
use crate::client::Client;
use crate::ipc::GpuMemory;
use crate::local::LocalWindow;
use crate::memory::{Exposed, LockMemory};
use crate::neighbour::Location;
use crate::rdma;
use crate::region::Region;
use crate::server::Server;
use crate::window::{Access, Flavor, Member, Window};
use crate::wire::{self, Action, Header};
use bytemuck::{Pod, Zeroable};
use rankwire_comm::Communicator;
use rankwire_engine::{Call, Engine, Error, ErrorClass, Peer, Place, Result};
use rankwire_gpu::Export;
use std::cell::RefCell;
use std::rc::Rc;

/// What a rank asks of its part of a new window. A rank that could not make these passes the error in their place, so
/// that the others do not wait for it.
pub struct Options {
    pub size: u64,
    /// The bytes in one step of a displacement.
    pub unit: i64,
    /// Of memory that the library allocates; a power of two.
    pub alignment: u64,
    /// Whether a shared window's parts may lie apart. They do only if all ranks allow it.
    pub may_scatter: bool,
    /// For the window's communicator.
    pub hints: Vec<(String, String)>,
}

impl Options {
    pub fn new(size: u64, unit: i64) -> Self {
        Self { size, unit, alignment: 1, may_scatter: false, hints: Vec::new() }
    }
}

/// What each rank tells the others of its part.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct PartInfo {
    size: u64,
    unit: u64,
    on_device: u64,
    /// Its lock, and its memory if the library has allocated that.
    block: BlockAddress,
}

impl PartInfo {
    fn member(&self) -> Member {
        Member { size: self.size, unit: self.unit, direct: None, access: Access::None, lock_memory: None }
    }
}

/// What a rank tells the others of a part that is the program's own memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CreatedPart {
    part: PartInfo,
    /// The `MPI_Alloc_mem` block that holds it, if one does, and where in that.
    allocation: BlockAddress,
    offset: u64,
    /// Where it is, if other processes may copy to and from it; else 0.
    address: u64,
    /// Where its lock is then.
    lock: u64,
    /// All zeros unless it is GPU memory that others can map.
    export: Export,
}

impl CreatedPart {
    /// For a part that only messages reach.
    fn private(part: PartInfo, region: Region) -> Self {
        Self { part: PartInfo { on_device: u64::from(!region.is_on_host()), ..part }, ..Self::zeroed() }
    }

    fn new(engine: &mut Engine, part: PartInfo, region: Region, lock: &Block) -> Self {
        let mut created = Self::private(part, region);
        if !region.is_on_host() {
            created.export = engine.gpus.export(region.start(), 0..part.size as i64).unwrap_or(created.export);
        } else if rankwire_os::cma::sees_writes() {
            (created.allocation, created.offset) =
                allocation::find(engine, region.start(), part.size).unwrap_or_default();
            (created.address, created.lock) = (region.start() as u64, lock.lock().address() as u64);
            engine.take_offers_with(perform_offered);
        }
        created
    }

    /// Messages reach what cannot be mapped.
    fn member(&self, engine: &Engine, peer: Peer) -> Member {
        let is_neighbour = engine.transport.is_local(peer) && peer != engine.me();
        let map =
            |block: BlockAddress| (is_neighbour && block.names_a_block()).then(|| Block::map(engine, block).ok())?;
        let Some(lock) = map(self.part.block) else { return self.part.member() };
        let (direct, access) = match map(self.allocation) {
            Some(block) => {
                // SAFETY: the owner found its part to lie there in the block, and the member keeps the mapping.
                let region = unsafe { Region::new(block.start() + self.offset as usize, self.part.size, Place::Host) };
                (Some(region), Access::Mapped { _block: Box::new(block) })
            }
            None if self.address != 0 => (None, Access::Cma(Location { base: self.address, lock: self.lock })),
            None if self.export == Export::zeroed() => (None, Access::None),
            None => (None, Access::Gpu(Box::new(GpuMemory::new(peer, self.export, self.part.size)))),
        };
        Member { direct, access, lock_memory: Some(Rc::new(LockMemory::Shared(lock))), ..self.part.member() }
    }
}

impl Window {
    /// A window on the program's host or GPU memory.
    ///
    /// # Safety
    /// The bytes stay allocated until the window has been freed.
    pub unsafe fn create(
        call: &mut Call,
        parent: &Communicator,
        address: usize,
        options: Result<Options>,
    ) -> Result<Self> {
        let comm = duplicate(call, parent)?;
        let mine = accept(&comm, &options).and_then(|part| {
            // SAFETY: the program keeps the bytes until the window is freed, and only the window has the region.
            let region = unsafe { locate(call, address, part.size) }?;
            call.wait_for_default_stream([&region.buffer()], comm.comm_context().gpu_order.get())?;
            if comm.size() > 1 || !region.is_on_host() {
                call.start_progress_thread()?;
            }
            let has_neighbours = comm.group().peers().filter(|&peer| call.transport.is_local(peer)).nth(1).is_some();
            let lock = has_neighbours.then(|| Block::allocate(call, 0, 1).ok()).flatten();
            let part = PartInfo { block: lock.as_ref().map(Block::address).unwrap_or_default(), ..part };
            let created = match &lock {
                Some(lock) => CreatedPart::new(call, part, region, lock),
                None => CreatedPart::private(part, region),
            };
            Ok((region, lock, created))
        });
        let ((region, lock, own), parts) = comm.agree(call, mine, |&(_, _, part)| part)?;
        let mut members: Vec<_> =
            parts.iter().zip(comm.group().peers()).map(|(part, peer)| part.member(call, peer)).collect();
        members[comm.rank().0 as usize].direct = region.is_on_host().then_some(region);
        let lock = lock.map_or_else(|| LockMemory::Private(Box::default()), LockMemory::Shared);
        let window = Self::new(call, comm, Flavor::Created, lock, Exposed::Fixed(region), members);
        let takes_offers = own.address != 0 && !own.allocation.names_a_block();
        let any_on_device = parts.iter().any(|created| created.part.on_device != 0);
        Self { can_fail_remotely: any_on_device, takes_offers, ..window }
            .served_if(call, any_on_device || parts.len() > 1)
    }

    /// A window with no memory until `attach`. Its displacements are addresses, so `options` has size 0 and unit 1.
    pub fn create_dynamic(call: &mut Call, parent: &Communicator, options: Result<Options>) -> Result<Self> {
        let comm = duplicate(call, parent)?;
        let mine = accept(&comm, &options).and_then(|part| call.start_progress_thread().map(|()| part));
        let (part, _) = comm.agree(call, mine, |_| 0u8)?;
        let members = (0..comm.size()).map(|_| part.member()).collect();
        let (lock_memory, exposed) = (LockMemory::Private(Box::default()), Exposed::Attached(RefCell::default()));
        Self { can_fail_remotely: true, ..Self::new(call, comm, Flavor::Dynamic, lock_memory, exposed, members) }
            .served_if(call, true)
    }

    /// A window on new host memory, zero at first, which ranks on the same node reach directly.
    pub fn allocate(call: &mut Call, parent: &Communicator, options: Result<Options>) -> Result<Self> {
        Self::in_shared_memory(call, parent, options, Flavor::Allocated)
    }

    /// As `allocate`, for ranks on one node. Each rank's memory starts where the last one's ends, unless it may scatter.
    pub fn allocate_shared(call: &mut Call, parent: &Communicator, options: Result<Options>) -> Result<Self> {
        Self::in_shared_memory(call, parent, options, Flavor::Shared)
    }

    /// Adds host or GPU memory to a dynamic window.
    ///
    /// # Safety
    /// The bytes stay allocated until they have been detached or the window has been freed.
    pub unsafe fn attach(&self, call: &mut Call, address: usize, size: u64) -> Result<()> {
        if size == 0 && self.flavor != Flavor::Dynamic {
            return Ok(());
        }
        let regions = self.local.exposed.attached()?;
        // SAFETY: the program keeps the bytes until `detach` removes the region or the window is freed.
        let region = unsafe { locate(call, address, size) }?;
        call.wait_for_default_stream([&region.buffer()], self.comm_context().gpu_order.get())?;
        regions.borrow_mut().insert(region);
        Ok(())
    }

    /// Waits until no rank uses the window, and stops its server. The memory goes when the window is dropped.
    pub fn free(&self, call: &mut Call) -> Result<()> {
        self.check_closed()?;
        let settle = |client: &Rc<Client>| client.rdma.as_ref().map_or(Ok(()), |rdma| rdma.settle(call));
        let settled = self.clients.borrow().values().try_for_each(settle);
        let flushed = self.flush_and_barrier(call)?.and(settled);
        if self.is_served {
            let (comm_context, close) = (self.comm_context(), Header::new(Action::Close));
            call.send_copy(
                comm_context.point_to_point(),
                comm_context.rank(),
                wire::REQUEST,
                bytemuck::bytes_of(&close),
            )?;
            call.progress();
        }
        flushed
    }

    fn in_shared_memory(
        call: &mut Call,
        parent: &Communicator,
        options: Result<Options>,
        flavor: Flavor,
    ) -> Result<Self> {
        let comm = duplicate(call, parent)?;
        let (me, mine) = (comm.rank().0 as usize, accept(&comm, &options));
        let Options { size, mut alignment, may_scatter, .. } = options.unwrap_or(Options::new(0, 1));
        let (mut len, mut is_contiguous) = (size, false);
        if flavor == Flavor::Shared {
            let all = comm.gather_all(call, [size, alignment, may_scatter.into()])?;
            is_contiguous = all.iter().any(|&[.., may_scatter]| may_scatter == 0);
            // Rank 0's block holds all the memory of a contiguous window.
            if is_contiguous {
                let parts = all.iter().filter(|_| me == 0);
                (len, alignment) = parts.fold((0, 1), |(sum, most), it| (it[0].saturating_add(sum), it[1].max(most)));
            }
        }
        let mine = mine.and_then(|part| Ok((Block::allocate(call, len, alignment)?, part)));
        let ((block, _), parts) =
            comm.agree(call, mine, |(block, part)| PartInfo { block: block.address(), ..*part })?;

        let map = |(rank, (part, peer)): (usize, (&PartInfo, _))| {
            (rank != me && call.transport.is_local(peer)).then(|| Block::map(call, part.block)).transpose()
        };
        let blocks: Vec<_> = parts.iter().zip(comm.group().peers()).enumerate().map(map).collect();
        let reaches_all = blocks.iter().flatten().flatten().count() + 1 == parts.len();
        let usable = match blocks.iter().find_map(|block| block.as_ref().err()) {
            // Messages reach what cannot be mapped.
            _ if reaches_all || flavor == Flavor::Allocated => Ok(()),
            Some(error) => Err(error.clone()),
            None => {
                let remedy = "use a communicator from MPI_Comm_split_type with MPI_COMM_TYPE_SHARED";
                Err(Error::new(ErrorClass::RmaShared, format!("the window's ranks are not on one node: {remedy}")))
            }
        };
        let is_served = comm.agree(call, usable, |()| u8::from(reaches_all))?.1.contains(&0);
        if is_served {
            let started = call.start_progress_thread();
            comm.agree(call, started, |()| 0u8)?;
        }

        let blocks: Vec<_> = blocks.into_iter().map(|block| block.ok().flatten()).collect();
        let start_of = |rank: usize| if rank == me { Some(&block) } else { blocks[rank].as_ref() }.map(Block::start);
        let mut members: Vec<_> = parts.iter().map(PartInfo::member).collect();
        let mut offset = 0;
        for (rank, member) in members.iter_mut().enumerate() {
            let start = if is_contiguous { start_of(0).map(|start| start + offset) } else { start_of(rank) };
            // Programs tell an empty part of a scattered window by its null address.
            let is_null = member.size == 0 && flavor == Flavor::Shared && !is_contiguous;
            // SAFETY: the block was made large enough for this, and the window keeps its mapping.
            member.direct =
                start.map(|start| unsafe { Region::new(if is_null { 0 } else { start }, member.size, Place::Host) });
            offset += member.size as usize;
        }
        let own = members[me].direct.expect("a rank has its own block, and in a shared window all the others");
        members
            .iter_mut()
            .zip(blocks)
            .for_each(|(member, block)| member.lock_memory = block.map(LockMemory::Shared).map(Rc::new));
        Self::new(call, comm, flavor, LockMemory::Shared(block), Exposed::Fixed(own), members)
            .served_if(call, is_served)
    }

    fn new(
        engine: &mut Engine,
        comm: Communicator,
        flavor: Flavor,
        lock_memory: LockMemory,
        exposed: Exposed,
        mut members: Vec<Member>,
    ) -> Self {
        let (clients, epochs, deferred, rdma_records, _registrations, adapter_updates, neighbours) = Default::default();
        let local = Rc::new(LocalWindow {
            comm_context: comm.comm_context().clone(),
            lock_memory: Rc::new(lock_memory),
            exposed,
            background: engine.extension(),
            deferred,
        });
        members[comm.rank().0 as usize].lock_memory = Some(local.lock_memory.clone());
        Self {
            comm,
            flavor,
            local,
            members,
            is_served: false,
            can_fail_remotely: false,
            takes_offers: false,
            rdma_records,
            _registrations,
            adapter_updates,
            neighbours,
            clients,
            epochs,
        }
    }

    /// A window that is served has started the progress thread.
    fn served_if(self, call: &mut Call, is_served: bool) -> Result<Self> {
        if is_served {
            Server::spawn(call, self.local.clone())?;
        }
        let spans_nodes = self.comm.group().peers().any(|peer| !call.transport.is_local(peer));
        let window = Self { is_served, ..self };
        if spans_nodes { window.open_to_adapters(call) } else { Ok(window) }
    }

    fn open_to_adapters(self, call: &mut Call) -> Result<Self> {
        let region = if let Exposed::Fixed(region) = self.local.exposed { Some(region) } else { None };
        let (record, _registrations) = rdma::register(call, self.local.lock_memory.lock(), region);
        let mut rdma_records = self.comm.collectives().allgatherv(call, &record)?;
        let on_this_node =
            rdma_records.iter_mut().zip(self.comm.group().peers()).filter(|it| call.transport.is_local(it.1));
        on_this_node.for_each(|(record, _)| record.clear());
        if rdma_records.iter().all(Vec::is_empty) {
            rdma_records = Vec::new();
        }
        Ok(Self { rdma_records, _registrations, ..self })
    }
}

/// Checks the options, and gives their hints to the window's communicator.
fn accept(comm: &Communicator, options: &Result<Options>) -> Result<PartInfo> {
    let Options { size, unit, hints, .. } = options.as_ref().map_err(Error::clone)?;
    let unit = u64::try_from(*unit).ok().filter(|&unit| unit > 0).ok_or_else(|| {
        Error::new(ErrorClass::Disp, format!("the displacement unit is {unit}: it must be at least 1"))
    })?;
    comm.set_hints(hints.iter().map(|(key, value)| (key.as_str(), value.as_str())))?;
    Ok(PartInfo { size: *size, unit, ..PartInfo::default() })
}

/// # Safety
/// The bytes stay allocated while the region is part of a window.
unsafe fn locate(engine: &mut Engine, address: usize, size: u64) -> Result<Region> {
    if address == 0 && size > 0 {
        return Err(Error::new(ErrorClass::Base, format!("the base of {size} bytes of window memory is null")));
    }
    let place = if size == 0 { Place::Host } else { engine.gpus.locate(address) };
    // SAFETY: `place` is where the bytes were just found, and they outlive the window.
    Ok(unsafe { Region::new(address, size, place) })
}

fn duplicate(call: &mut Call, parent: &Communicator) -> Result<Communicator> {
    parent.check_intra()?;
    parent.duplicate(call).inspect(|comm| comm.set_name("a window"))
}
