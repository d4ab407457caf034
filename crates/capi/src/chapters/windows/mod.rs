//! One-sided communication: making, freeing and describing windows.

pub mod access;
pub mod epochs;

use std::cell::RefCell;
use std::ops::Deref;

use rankwire_rma::{Flavor, Segment, Window};

use crate::chapters::environment::add_memory_kinds;
use crate::prelude::*;

/// The standard's hints, with their defaults. Each is a promise that we keep and show, and never rely on.
const HINTS: [(&str, &str); 6] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
];
const NONCONTIGUOUS: &str = "alloc_shared_noncontig";

pub struct WinObject {
    window: Window,
    hints: RefCell<Info>,
}

impl Holds for kind::Win {
    type Payload = WinObject;
}

impl Deref for WinObject {
    type Target = Window;

    #[inline]
    fn deref(&self) -> &Window {
        &self.window
    }
}

impl WinObject {
    /// `None` is `MPI_PROC_NULL`.
    #[inline]
    fn member(&self, rank: Rank) -> Result<Option<rankwire_engine::Rank>> {
        Ok(rank.or_null(self.communicator().size() as usize)?.map(rankwire_engine::Rank))
    }

    fn take_hints(&self, info: &Info) -> Result<()> {
        for (key, value) in info.iter().filter(|(key, _)| HINTS.iter().any(|(known, _)| known == key)) {
            self.hints.borrow_mut().set(key, value);
        }
        self.communicator().set_hints(info.iter())
    }
}

/// Gives the program its handle, and returns the window's base.
fn publish(mpi: &mut Mpi, window: Window, info: &Info, comm: &CommRef, out: Out<WinRef>) -> Result<Address> {
    let (abi, Segment { address, size, unit }) = (mpi.abi, window.own_segment());
    let mut hints = Info::from_iter(HINTS);
    let flavor = match window.flavor() {
        Flavor::Created => abi.WIN_FLAVOR_CREATE,
        Flavor::Allocated => abi.WIN_FLAVOR_ALLOCATE,
        Flavor::Dynamic => abi.WIN_FLAVOR_DYNAMIC,
        Flavor::Shared => {
            hints.set(NONCONTIGUOUS, is_noncontiguous(info).to_string());
            abi.WIN_FLAVOR_SHARED
        }
    };
    let win = WinRef::create(mpi, WinObject { window, hints: RefCell::new(hints) });
    win.inherit_session(comm);
    win.communicator().set_owner(win.handle().0);
    win.preset(abi.WIN_BASE, Preset::Value(address as i64));
    win.preset(abi.WIN_SIZE, Preset::Stored(size as i64));
    win.preset(abi.WIN_DISP_UNIT, Preset::Stored(unit as i64));
    win.preset(abi.WIN_CREATE_FLAVOR, Preset::Stored(flavor.into()));
    win.preset(abi.WIN_MODEL, Preset::Stored(abi.WIN_UNIFIED.into()));
    out.set(win.clone())?;
    win.take_hints(info).map(|()| Address(address))
}

fn is_noncontiguous(info: &Info) -> bool {
    info.get(NONCONTIGUOUS) == Some("true")
}

#[allow(unsafe_code)]
pub fn win_create(
    mpi: &mut Mpi,
    base: Address,
    size: u64,
    unit: i64,
    info: Info,
    comm: CommRef,
    win: Out<WinRef>,
) -> Result<()> {
    // SAFETY: the C caller's promise.
    let window = unsafe { Window::create(mpi, &comm, base.0, size, unit) }?;
    publish(mpi, window, &info, &comm, win).map(drop)
}

pub fn win_create_dynamic(mpi: &mut Mpi, info: Info, comm: CommRef, win: Out<WinRef>) -> Result<()> {
    let window = Window::create_dynamic(mpi, &comm)?;
    publish(mpi, window, &info, &comm, win).map(drop)
}

pub fn win_allocate(
    mpi: &mut Mpi,
    size: u64,
    unit: i64,
    info: Info,
    comm: CommRef,
    base: Out<Address>,
    win: Out<WinRef>,
) -> Result<()> {
    let window = Window::allocate(mpi, &comm, size, unit)?;
    base.set(publish(mpi, window, &info, &comm, win)?)
}

pub fn win_allocate_shared(
    mpi: &mut Mpi,
    size: u64,
    unit: i64,
    info: Info,
    comm: CommRef,
    base: Out<Address>,
    win: Out<WinRef>,
) -> Result<()> {
    let window = Window::allocate_shared(mpi, &comm, size, unit, !is_noncontiguous(&info))?;
    base.set(publish(mpi, window, &info, &comm, win)?)
}

#[allow(unsafe_code)]
pub fn win_attach(mpi: &mut Mpi, win: WinRef, base: Address, size: u64) -> Result<()> {
    // SAFETY: the C caller's promise.
    unsafe { win.attach(mpi, base.0, size) }
}

pub fn win_detach(_: &mut Mpi, win: WinRef, base: Address) -> Result<()> {
    win.detach(base.0)
}

/// Attributes are deleted only after the last access, since a program may free the window's memory there.
pub fn win_free(mpi: &mut Mpi, win: InOut<WinRef>) -> Result<()> {
    let window = win.get(mpi)?;
    window.check_closed()?;
    let closed = window.free(mpi);
    win.free(mpi).and(closed)
}

pub fn win_shared_query(
    _: &mut Mpi,
    win: WinRef,
    rank: Rank,
    size: Out<u64>,
    unit: Out<u64>,
    base: Out<Address>,
) -> Result<()> {
    let segment = win.shared_segment(win.member(rank)?)?;
    size.set(segment.size)?;
    unit.set(segment.unit)?;
    base.set(Address(segment.address))
}

pub fn win_get_group(mpi: &mut Mpi, win: WinRef, group: Out<GroupRef>) -> Result<()> {
    group.set_derived(mpi, &win, win.communicator().group().clone())
}

pub fn win_set_info(_: &mut Mpi, win: WinRef, info: Info) -> Result<()> {
    win.take_hints(&info)
}

pub fn win_get_info(mpi: &mut Mpi, win: WinRef, info: Out<InfoRef>) -> Result<()> {
    let mut hints = win.hints.borrow().clone();
    add_memory_kinds(&mut hints);
    info.set(InfoRef::from_info(mpi, hints))
}
