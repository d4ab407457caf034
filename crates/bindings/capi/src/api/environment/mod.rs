//! Questions about the library and the machine, the clock, and memory for the program.

#[allow(unsafe_code)]
pub mod clock;
pub mod profile;
pub mod signal_safe;
pub mod start;

use std::any::Any;
use std::collections::BTreeMap;

use rankwire_gpu::Vendor;
use rankwire_rma::SharedAllocation;
use rankwire_settings::Settings;

use crate::buffers::Allocation;
use crate::prelude::*;

pub fn get_version(abi: &Abi, version: Out<i32>, subversion: Out<i32>) -> Result<()> {
    version.set(abi.VERSION).and(subversion.set(abi.SUBVERSION))
}

pub fn get_library_version(abi: &Abi, text: TextOut, length: Out<usize>) -> Result<()> {
    // PETSc looks for the words "Open MPI" and a version after them.
    let interface = match abi.interface {
        Interface::Mpich => "MPICH's binary interface",
        Interface::Standard => "the standard binary interface",
        Interface::OpenMpi => "the binary interface of Open MPI v4.1 and v5.0",
    };
    let version = format!("Rankwire {} with {interface}", env!("CARGO_PKG_VERSION"));
    length.set(text.set(&version, abi.MAX_LIBRARY_VERSION_STRING)?)
}

pub fn get_processor_name(abi: &Abi, name: TextOut, length: Out<usize>) -> Result<()> {
    length.set(name.set(rankwire_os::signal_safe::host_name().as_str(), abi.MAX_PROCESSOR_NAME)?)
}

fn takes_buffers_of(vendor: Vendor) -> bool {
    Settings::from_env().is_ok_and(|settings| settings.gpu) && vendor.installed().is_ok()
}

pub fn query_cuda_support() -> bool {
    takes_buffers_of(Vendor::Cuda)
}

pub fn query_hip_support() -> bool {
    takes_buffers_of(Vendor::Rocm)
}

/// Rankwire has no driver for Intel's GPUs.
pub fn query_ze_support() -> bool {
    false
}

pub fn gpu_query_support(abi: &Abi, kind: i32, supported: Out<bool>) -> Result<()> {
    let queries: [(_, fn() -> bool); 3] = [
        (abi.GPU_SUPPORT_CUDA, query_cuda_support),
        (abi.GPU_SUPPORT_HIP, query_hip_support),
        (abi.GPU_SUPPORT_ZE, query_ze_support),
    ];
    supported.set(one_of(&queries, kind, "gpu_type", "MPIX_GPU_SUPPORT_")?())
}

/// Says which kinds of memory may be passed as buffers.
pub(crate) fn add_memory_kinds(info: &mut Info) {
    let kinds = [("mpi", true), ("system", true), ("cuda", query_cuda_support()), ("rocm", query_hip_support())];
    let kinds: Vec<_> = kinds.into_iter().filter_map(|(kind, is_taken)| is_taken.then_some(kind)).collect();
    info.set("mpi_memory_alloc_kinds", kinds.join(","));
}

/// A cache line.
const ALIGNMENT: usize = 64;

static ALLOCATED: Locked<BTreeMap<usize, Box<dyn Any>>> = Locked::new(BTreeMap::new());

pub fn alloc_mem(mpi: &mut Mpi, size: usize, info: Info, base: Out<Address>) -> Result<()> {
    let wanted = info.get("mpi_minimum_memory_alignment").and_then(|text| text.trim().parse::<usize>().ok());
    let alignment = wanted.filter(|it| it.is_power_of_two()).unwrap_or(1).max(ALIGNMENT);
    let shared = mpi.has_engine().then(|| SharedAllocation::new(mpi, size as u64, alignment as u64)).flatten();
    let (address, memory): (_, Box<dyn Any>) = match shared {
        Some(memory) => (Address(memory.address()), Box::new(memory)),
        None => Allocation::new(size, alignment).map(|memory| (memory.address, Box::new(memory) as _))?,
    };
    base.set(address)?;
    ALLOCATED.borrow(mpi).insert(address.0, memory);
    Ok(())
}

pub fn free_mem(mpi: &mut Mpi, base: Address) -> Result<()> {
    if base.0 == 0 || ALLOCATED.borrow(mpi).remove(&base.0).is_some() {
        return Ok(());
    }
    Err(Error::new(ErrorClass::Base, format!("{:#x} is not from MPI_Alloc_mem, or was freed already", base.0)))
}
