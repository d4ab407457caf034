//! Making and freeing windows. Both are collective, and all ranks fail together if one has no memory.

use crate::control::Control;
use crate::memory::{Exposed, Guard, Region};
use crate::server::Server;
use crate::window::{Flavor, Home, Member, Window};
use crate::wire::{self, Action, Header};
use bytemuck::{Pod, Zeroable};
use rankwire_comm::Communicator;
use rankwire_engine::{Call, Engine, Error, ErrorClass, Place, Result, SharedAddress, SharedMemory};
use std::cell::RefCell;
use std::rc::Rc;

/// What each rank tells the others of its part.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Part {
    size: u64,
    unit: u64,
    on_device: u64,
    /// Its memory and then its control block, if the library has allocated them.
    block: SharedAddress,
}

impl Part {
    fn new(size: u64, unit: i64) -> Result<Self> {
        let unit = u64::try_from(unit).ok().filter(|&unit| unit > 0).ok_or_else(|| {
            Error::new(ErrorClass::Disp, format!("the displacement unit is {unit}: it must be at least 1"))
        })?;
        Ok(Self { size, unit, ..Self::default() })
    }

    fn member(&self) -> Member {
        Member { size: self.size, unit: self.unit, direct: None, guard: None }
    }
}

impl Window {
    /// A window on the program's host or GPU memory.
    ///
    /// # Safety
    /// The bytes stay allocated until the window has been freed.
    pub unsafe fn create(call: &mut Call, parent: &Communicator, address: usize, size: u64, unit: i64) -> Result<Self> {
        // SAFETY: the caller's promise.
        let region = unsafe { locate(call, address, size) }?;
        let mine = Part { on_device: u64::from(!region.is_on_host()), ..Part::new(size, unit)? };
        let comm = duplicate(call, parent)?;
        let parts = comm.gather_all(call, mine)?;
        let mut members: Vec<_> = parts.iter().map(Part::member).collect();
        members[comm.rank().0 as usize].direct = region.is_on_host().then_some(region);
        let window = Self::new(comm, Flavor::Created, Guard::Private(Box::default()), Exposed::Fixed(region), members);
        let any_on_device = parts.iter().any(|part| part.on_device != 0);
        Self { can_fail_remotely: any_on_device, ..window }.served_if(call, any_on_device || parts.len() > 1)
    }

    /// A window with no memory until `attach`. Its displacements are addresses.
    pub fn create_dynamic(call: &mut Call, parent: &Communicator) -> Result<Self> {
        let (comm, part) = (duplicate(call, parent)?, Part::new(0, 1)?);
        let members = (0..comm.size()).map(|_| part.member()).collect();
        let (guard, exposed) = (Guard::Private(Box::default()), Exposed::Attached(RefCell::default()));
        Self { can_fail_remotely: true, ..Self::new(comm, Flavor::Dynamic, guard, exposed, members) }
            .served_if(call, true)
    }

    /// A window on new host memory, zero at first, which ranks on the same node reach directly.
    pub fn allocate(call: &mut Call, parent: &Communicator, size: u64, unit: i64) -> Result<Self> {
        Self::in_shared_memory(call, parent, Part::new(size, unit)?, Flavor::Allocated, false)
    }

    /// As `allocate`, for ranks on one node. With `contiguous`, each rank's memory starts where the last one's ends.
    pub fn allocate_shared(
        call: &mut Call,
        parent: &Communicator,
        size: u64,
        unit: i64,
        contiguous: bool,
    ) -> Result<Self> {
        Self::in_shared_memory(call, parent, Part::new(size, unit)?, Flavor::Shared, contiguous)
    }

    /// Adds host or GPU memory to a dynamic window.
    ///
    /// # Safety
    /// The bytes stay allocated until they have been detached or the window has been freed.
    pub unsafe fn attach(&self, engine: &mut Engine, address: usize, size: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        self.home.exposed.attach(unsafe { locate(engine, address, size) }?)
    }

    /// Waits until no rank uses the window, and stops its server. The memory goes when the window is dropped.
    pub fn free(&self, call: &mut Call) -> Result<()> {
        self.check_closed()?;
        let flushed = self.meet(call)?;
        if self.is_served {
            let (channel, close) = (self.channel(), Header::new(Action::Close));
            call.send_copy(channel.user(), channel.rank(), wire::REQUEST, bytemuck::bytes_of(&close))?;
            call.progress()?;
        }
        flushed
    }

    fn in_shared_memory(
        call: &mut Call,
        parent: &Communicator,
        mine: Part,
        flavor: Flavor,
        contiguous: bool,
    ) -> Result<Self> {
        let comm = duplicate(call, parent)?;
        let me = comm.rank().0 as usize;
        // Rank 0's block holds all the memory of a contiguous window.
        let total = contiguous.then(|| comm.gather_all(call, mine.size)).transpose()?;
        let held = total.map_or(mine.size, |sizes| sizes.into_iter().filter(|_| me == 0).fold(0, u64::saturating_add));
        let block = call.share(held.saturating_add(Control::SIZE));
        let parts = comm
            .gather_all(call, Part { block: block.as_ref().map(SharedMemory::address).unwrap_or_default(), ..mine })?;
        let block = block?;
        if let Some(rank) = parts.iter().position(|part| part.block.size() == 0) {
            let message = format!("rank {rank} cannot get the memory for its part of the window: ask for less");
            return Err(Error::new(ErrorClass::NoMem, message));
        }

        let map = |(rank, (part, peer)): (usize, (&Part, _))| {
            (rank != me && call.is_local(peer)).then(|| call.map(part.block).ok()).flatten()
        };
        let blocks: Vec<_> = parts.iter().zip(comm.group().peers()).enumerate().map(map).collect();
        let start_of =
            |rank: usize| if rank == me { Some(&block) } else { blocks[rank].as_ref() }.map(SharedMemory::start);
        let mut members: Vec<_> = parts.iter().map(Part::member).collect();
        let mut offset = 0;
        for (rank, member) in members.iter_mut().enumerate() {
            let start = if contiguous {
                start_of(0).map(|start| start as usize + offset)
            } else {
                start_of(rank).map(|start| start as usize)
            };
            // SAFETY: the block was made large enough for this, and the window keeps its mapping.
            member.direct = start.map(|start| unsafe { Region::new(start, member.size, Place::Host) });
            offset += member.size as usize;
        }
        let reaches_all = (0..parts.len()).all(|rank| start_of(rank).is_some());
        let cut_off = comm.gather_all(call, u8::from(reaches_all))?.iter().position(|&reaches| reaches == 0);
        let Some(own) = members[me].direct.filter(|_| flavor != Flavor::Shared || cut_off.is_none()) else {
            let problem = format!("rank {} cannot map the memory of all others", cut_off.unwrap_or(me));
            let remedy = "use a communicator from MPI_Comm_split_type with MPI_COMM_TYPE_SHARED";
            return Err(Error::new(ErrorClass::RmaShared, format!("{problem}: {remedy}")));
        };
        members.iter_mut().zip(blocks).for_each(|(member, block)| member.guard = block.map(Guard::Shared));
        Self::new(comm, flavor, Guard::Shared(block), Exposed::Fixed(own), members).served_if(call, cut_off.is_some())
    }

    fn new(comm: Communicator, flavor: Flavor, guard: Guard, exposed: Exposed, members: Vec<Member>) -> Self {
        let home = Rc::new(Home { channel: comm.channel().clone(), guard, exposed });
        let (links, epochs) = Default::default();
        Self { comm, flavor, home, members, is_served: false, can_fail_remotely: false, links, epochs }
    }

    fn served_if(self, call: &mut Call, is_served: bool) -> Result<Self> {
        if is_served {
            call.start_service()?;
            Server::spawn(call, self.home.clone())?;
        }
        Ok(Self { is_served, ..self })
    }
}

/// # Safety
/// The bytes stay allocated while the region is part of a window.
unsafe fn locate(engine: &mut Engine, address: usize, size: u64) -> Result<Region> {
    if address == 0 && size > 0 {
        return Err(Error::new(ErrorClass::Base, format!("the base of {size} bytes of window memory is null")));
    }
    let place = if size == 0 { Place::Host } else { engine.gpus.locate(address) };
    // SAFETY: the caller's promise.
    Ok(unsafe { Region::new(address, size, place) })
}

fn duplicate(call: &mut Call, parent: &Communicator) -> Result<Communicator> {
    parent.check_intra()?;
    parent.duplicate(call).inspect(|comm| comm.set_name("a window"))
}
