//! One-sided communication: creation, freeing and describing windows.

pub mod access;
pub mod epochs;

use std::cell::RefCell;
use std::ops::Deref;

use rankwire_comm::Communicator;
use rankwire_engine::Call;
use rankwire_rma::{Flavor, Options, Segment, Window};

use crate::api::environment::add_memory_kinds;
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
const ALIGNMENT: &str = "mpi_minimum_memory_alignment";
pub(super) const GPU_ORDER: &str = "rankwire_gpu_order";

pub struct WinObject {
    window: Window,
    /// Those that the program has set.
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

    fn keep_hints(&self, info: &Info) {
        let is_shared = self.flavor() == Flavor::Shared;
        let is_known = |key| HINTS.iter().any(|&(known, _)| known == key) || is_shared && key == NONCONTIGUOUS;
        for (key, value) in info.iter().filter(|&(key, _)| is_known(key)) {
            self.hints.borrow_mut().set(key, value);
        }
    }
}

/// The arguments that all calls which make a window have. They are checked only inside the collective part of the
/// call, so that a bad one on one rank is an error on all.
struct Creation {
    info: Later<Info>,
    comm: CommRef,
    win: Later<Out<WinRef>>,
}

impl Creation {
    fn options(&self, mpi: &Mpi, size: Result<u64>, unit: i64) -> Result<Options> {
        let (info, _) = (self.info.get(mpi)?, self.win.get(mpi)?);
        let alignment = info.get(ALIGNMENT).and_then(|text| text.trim().parse::<u64>().ok());
        Ok(Options {
            alignment: alignment.filter(|bytes| bytes.is_power_of_two()).unwrap_or(1),
            may_scatter: is_noncontiguous(&info),
            hints: info.iter().map(|(key, value)| (key.into(), value.into())).collect(),
            ..Options::new(size?, unit)
        })
    }

    fn publish(&self, mpi: &mut Mpi, window: Window) -> Result<Address> {
        let (info, out) = (self.info.get(mpi)?, self.win.get(mpi)?);
        publish(mpi, window, &info, &self.comm, out)
    }
}

/// Gives the program its handle, and returns the window's base.
fn publish(mpi: &mut Mpi, window: Window, info: &Info, comm: &CommRef, out: Out<WinRef>) -> Result<Address> {
    let (address, mut hints) = (window.own_segment().address, Info::default());
    if window.flavor() == Flavor::Shared {
        hints.set(NONCONTIGUOUS, is_noncontiguous(info).to_string());
    }
    let win = WinRef::create(mpi, WinObject { window, hints: RefCell::new(hints) });
    win.inherit_session(comm);
    win.communicator().set_owner(win.handle().0);
    win.keep_hints(info);
    out.set(win).map(|()| Address(address))
}

/// The value of a predefined attribute.
pub(super) fn window_attribute(abi: &Abi, win: &WinRef, key: i32) -> i64 {
    let Segment { address, size, unit } = win.own_segment();
    match key {
        _ if key == abi.WIN_BASE => address as i64,
        _ if key == abi.WIN_SIZE => size as i64,
        _ if key == abi.WIN_DISP_UNIT => unit as i64,
        _ if key == abi.WIN_MODEL => abi.WIN_UNIFIED.into(),
        _ => i64::from(match win.flavor() {
            Flavor::Created => abi.WIN_FLAVOR_CREATE,
            Flavor::Allocated => abi.WIN_FLAVOR_ALLOCATE,
            Flavor::Dynamic => abi.WIN_FLAVOR_DYNAMIC,
            Flavor::Shared => abi.WIN_FLAVOR_SHARED,
        }),
    }
}

/// Shows the order of GPU work on a window or a file, which `comm` carries.
pub(super) fn add_gpu_order(info: &mut Info, comm: &Communicator) {
    comm.hints().iter().filter(|(key, _)| key == GPU_ORDER).for_each(|(key, value)| info.set(key, value));
}

fn is_noncontiguous(info: &Info) -> bool {
    info.get(NONCONTIGUOUS) == Some("true")
}

#[allow(unsafe_code)]
pub fn win_create(
    mpi: &mut Mpi,
    base: Address,
    size: Later<u64>,
    unit: i64,
    info: Later<Info>,
    comm: CommRef,
    win: Later<Out<WinRef>>,
) -> Result<()> {
    let creation = Creation { info, comm, win };
    let options = creation.options(mpi, size.get(mpi), unit);
    // SAFETY: the standard makes the program keep this memory until it has freed the window.
    let window = unsafe { Window::create(mpi, &creation.comm, base.0, options) }?;
    creation.publish(mpi, window).map(drop)
}

pub fn win_create_dynamic(mpi: &mut Mpi, info: Later<Info>, comm: CommRef, win: Later<Out<WinRef>>) -> Result<()> {
    let creation = Creation { info, comm, win };
    let options = creation.options(mpi, Ok(0), 1);
    let window = Window::create_dynamic(mpi, &creation.comm, options)?;
    creation.publish(mpi, window).map(drop)
}

pub fn win_allocate(
    mpi: &mut Mpi,
    allocate: fn(&mut Call, &Communicator, Result<Options>) -> Result<Window>,
    size: Later<u64>,
    unit: i64,
    info: Later<Info>,
    comm: CommRef,
    base: Later<Out<Address>>,
    win: Later<Out<WinRef>>,
) -> Result<()> {
    let creation = Creation { info, comm, win };
    let options = creation.options(mpi, base.get(mpi).and(size.get(mpi)), unit);
    let window = allocate(mpi, &creation.comm, options)?;
    base.get(mpi)?.set(creation.publish(mpi, window)?)
}

#[allow(unsafe_code)]
pub fn win_attach(mpi: &mut Mpi, win: WinRef, base: Address, size: u64) -> Result<()> {
    // SAFETY: the standard makes the program keep this memory until it has detached it.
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
    win.keep_hints(&info);
    win.communicator().set_hints(info.iter())
}

pub fn win_get_info(mpi: &mut Mpi, win: WinRef, info: Out<InfoRef>) -> Result<()> {
    let mut hints = Info::from_iter(HINTS);
    win.hints.borrow().iter().for_each(|(key, value)| hints.set(key, value));
    add_gpu_order(&mut hints, win.communicator());
    add_memory_kinds(&mut hints);
    info.set(InfoRef::from_info(mpi, hints))
}
