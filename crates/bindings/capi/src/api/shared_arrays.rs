//! One read-only array for many GPUs. A handle is a number that is never reused, so a stale one is an error.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rankwire_shared_array::{Array as Loaded, CollectiveArray, Placement, Request};

use crate::prelude::*;

/// Outside the global lock, so that any thread can ask for its pointer at any time.
static ARRAYS: Mutex<BTreeMap<usize, Loaded>> = Mutex::new(BTreeMap::new());
static JOINTS: Locked<BTreeMap<usize, CollectiveArray>> = Locked::new(BTreeMap::new());

fn arrays() -> MutexGuard<'static, BTreeMap<usize, Loaded>> {
    ARRAYS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn keep(array: Loaded) -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    let handle = NEXT.fetch_add(1, Ordering::Relaxed);
    arrays().insert(handle, array);
    handle
}

fn stale(handle: Address) -> Error {
    Error::new(ErrorClass::Arg, format!("array is {:#x}, which is not a shared array or has been freed", handle.0))
}

fn placements(abi: &Abi) -> [(i32, Placement); 5] {
    [
        (abi.SHARED_AUTO, Placement::Auto),
        (abi.SHARED_REPLICATED, Placement::Replicated),
        (abi.SHARED_SHARDED, Placement::Sharded),
        (abi.SHARED_PEER, Placement::Peer),
        (abi.SHARED_HOST_MAPPED, Placement::HostMapped),
    ]
}

fn placement_of(abi: &Abi, constant: i32) -> Result<Placement> {
    one_of(&placements(abi), constant, "placement", "MPIX_SHARED_")
}

fn gpu_number(device: i32) -> Result<u32> {
    let message = || format!("device {device} is negative: give a CUDA or HIP device number");
    device.try_into().map_err(|_| Error::new(ErrorClass::Arg, message()))
}

fn check_source(buf: Address, count: usize) -> Result<usize> {
    if buf.0 == 0 && count > 0 {
        return Err(Error::new(ErrorClass::Buffer, format!("buf is a null pointer, and count is {count}")));
    }
    Ok(count)
}

#[allow(unsafe_code)]
pub fn shared_array_create(
    abi: &'static Abi,
    buf: Address,
    count: usize,
    element_size: usize,
    placement: i32,
    ndevices: usize,
    devices: Array<i32>,
    array: Out<Address>,
) -> Result<()> {
    let gpus = devices.read_ints(ndevices)?.into_iter().map(gpu_number).collect::<Result<Vec<_>>>()?;
    let (count, placement) = (check_source(buf, count)?, placement_of(abi, placement)?);
    // SAFETY: the C caller passed that many elements.
    let loaded = unsafe { Loaded::load(buf.0, count, element_size, placement, &gpus) }?;
    array.set(Address(keep(loaded)))
}

#[allow(unsafe_code)]
pub fn shared_array_create_all(
    mpi: &mut Mpi,
    buf: Address,
    count: Later<usize>,
    element_size: Later<usize>,
    placement: i32,
    device: i32,
    root: Rank,
    comm: CommRef,
    array: Out<Address>,
) -> Result<()> {
    let gpus = [device as u32];
    let request = gpu_number(device).and_then(|_| {
        let root = root.root(comm.size() as usize)?;
        let count = if root == comm.rank().0 { check_source(buf, count.get(mpi)?)? } else { 0 };
        let (element_size, placement) = (element_size.get(mpi)?, placement_of(mpi.abi, placement)?);
        Ok(Request { count, element_size, placement, gpus: &gpus, root })
    });
    // SAFETY: the C caller passed that many elements at the root, and only `shared_array_free` drops the joint.
    let (loaded, joint) = unsafe { CollectiveArray::load(mpi, &comm, request, buf.0) }?;
    let handle = keep(loaded);
    JOINTS.borrow(mpi).insert(handle, joint);
    array.set(Address(handle))
}

pub fn shared_array_get(
    _: &'static Abi,
    array: Address,
    device: i32,
    baseptr: Out<Address>,
    first: Out<usize>,
    count: Out<usize>,
) -> Result<()> {
    let arrays = arrays();
    let reader = arrays.get(&array.0).ok_or_else(|| stale(array))?.reader(gpu_number(device)?)?;
    baseptr.set(Address(reader.address))?;
    first.set(reader.elements.start)?;
    count.set(reader.elements.len())
}

pub fn shared_array_get_placement(
    abi: &'static Abi,
    array: Address,
    placement: Out<i32>,
    reason: TextOut,
    resultlen: Out<usize>,
) -> Result<()> {
    let arrays = arrays();
    let loaded = arrays.get(&array.0).ok_or_else(|| stale(array))?;
    let constant = placements(abi).into_iter().find(|(_, placement)| *placement == loaded.placement());
    placement.set(constant.map_or(abi.UNDEFINED, |(constant, _)| constant))?;
    resultlen.set(reason.set(loaded.reason(), abi.MAX_ERROR_STRING as usize)?)
}

pub fn shared_array_free(mpi: &mut Mpi, array: InOut<Address>) -> Result<()> {
    let handle = array.get_address();
    if JOINTS.borrow(mpi).contains_key(&handle.0) && !mpi.has_engine() {
        return Err(Error::new(ErrorClass::Other, "MPI has ended: free a communicator's shared array before that"));
    }
    let loaded = arrays().remove(&handle.0).ok_or_else(|| stale(handle))?;
    array.set(Address(0))?;
    let joint = JOINTS.borrow(mpi).remove(&handle.0);
    joint.map_or(Ok(()), |joint| joint.free(mpi, loaded))
}
