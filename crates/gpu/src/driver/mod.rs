//! One interface over CUDA's driver and HIP's runtime, both loaded at run time.
//!
//! A driver is shared by all threads and never unloaded. Calls that take a handle run in that handle's context and
//! leave the caller's current context as it was. Addresses are unified: a copy works out which side is which.

mod backend;
mod calls;
mod cuda;
mod handles;
#[cfg(test)]
mod headers;
mod hip;
mod hiprtc;

use std::ffi::{CStr, OsStr};
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::{Error, Result};
use backend::Backend;
pub use handles::{
    Allocation, Attribute, Context, Event, Function, Grid, IpcHandle, MemoryKind, Module, Program, Rows, Stream,
};
pub use hiprtc::compile_for_amd;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vendor {
    Cuda,
    Rocm,
}

impl Vendor {
    pub const ALL: [Self; 2] = [Self::Cuda, Self::Rocm];

    /// Loads and starts this vendor's driver, preferring a copy that the program has loaded. Makes no context.
    /// A driver that finds no device is no error: its `device_count` is zero.
    pub fn load(self) -> Result<&'static dyn Driver> {
        let driver = self.installed()?;
        driver.start().map(|()| driver)
    }

    /// Loads this vendor's library without starting it.
    pub fn installed(self) -> Result<&'static dyn Driver> {
        let loaded = crate::loader::loaded_libraries().into_iter().find(|path| self.owns(path));
        let names = self.library_names().iter().map(Into::into);
        let mut first_failure = None;
        for name in loaded.into_iter().chain(names) {
            match self.open(&name) {
                Ok(driver) => return Ok(driver),
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.expect("every vendor has a library name"))
    }

    fn library_names(self) -> &'static [&'static str] {
        match self {
            // The bare `libcuda.so` may be the toolkit's stub.
            Self::Cuda => &["libcuda.so.1"],
            Self::Rocm => &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "/opt/rocm/lib/libamdhip64.so"],
        }
    }

    /// Whether the file at `path` is this vendor's library. Wheels bundle HIP under names of their own.
    pub(crate) fn owns(self, path: &OsStr) -> bool {
        let name = path.as_encoded_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        name.starts_with(if self == Self::Cuda { b"libcuda.so" } else { b"libamdhip64" })
    }

    pub(crate) fn open(self, path: &OsStr) -> Result<&'static dyn Driver> {
        static OPENED: [OnceLock<Box<dyn Driver>>; 2] = [const { OnceLock::new() }; 2];
        let slot = &OPENED[self as usize];
        if let Some(driver) = slot.get() {
            return Ok(&**driver);
        }
        // SAFETY: a vendor's driver is made to be loaded into any process.
        let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
            let reason = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            Error::NotInstalled { library: if self == Self::Cuda { "libcuda.so.1" } else { "libamdhip64" }, reason }
        })?;
        let library = Box::leak(Box::new(library));
        let driver: Box<dyn Driver> = match self {
            Self::Cuda => Box::new(Backend::new(library, cuda::Cuda::new(library))),
            Self::Rocm => Box::new(Backend::new(library, hip::Hip::new(library, path)?)),
        };
        Ok(&**slot.get_or_init(|| driver))
    }
}

impl std::fmt::Display for Vendor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Cuda { "CUDA" } else { "ROCm" })
    }
}

/// A vendor's GPU driver.
///
/// # Safety
/// The `unsafe` methods share one contract. Memory given to a copy or a kernel stays valid, with no Rust reference
/// to bytes being written, until the stream has passed it. What is freed, destroyed, closed or released came from
/// this driver, and is neither in use nor used again.
#[allow(clippy::missing_safety_doc)]
pub trait Driver: Send + Sync {
    fn vendor(&self) -> Vendor;
    /// Major and minor version of CUDA or HIP.
    fn version(&self) -> (u32, u32);
    /// The calls that Rankwire would use and this driver lacks.
    fn missing_calls(&self) -> Vec<&'static str>;
    /// Starts the driver. [`Vendor::load`] has done so.
    fn start(&self) -> Result<()>;

    fn device_count(&self) -> u32;
    fn name(&self, ordinal: u32) -> Result<String>;
    /// The same in every process, whatever devices each can see.
    fn uuid(&self, ordinal: u32) -> Result<[u8; 16]>;
    /// In lower case, as sysfs spells it: `0000:07:00.0`.
    fn pci_bus_id(&self, ordinal: u32) -> Result<String>;
    fn total_memory(&self, ordinal: u32) -> Result<usize>;
    /// `None` where this driver does not know the attribute.
    fn attribute(&self, ordinal: u32, attribute: Attribute) -> Option<i32>;
    /// What the driver claims. Only a copy that has been checked proves it.
    fn can_access_peer(&self, ordinal: u32, peer: u32) -> Result<bool>;

    /// The device's primary context, which is the one that the CUDA and HIP runtimes use. Makes it if need be.
    fn retain(&self, ordinal: u32) -> Result<Context>;
    unsafe fn release(&self, context: Context);
    /// The calling thread's context, if it has one.
    fn current(&self) -> Option<Context>;
    /// Lets `context` reach the memory of `peer`. False if it already could.
    fn enable_peer(&self, context: Context, peer: Context) -> Result<bool>;
    unsafe fn disable_peer(&self, context: Context, peer: Context) -> Result<()>;

    fn free_memory(&self, context: Context) -> Result<usize>;
    /// `None` for ordinary host memory, and before the driver has started.
    fn allocation(&self, address: usize) -> Option<Allocation>;
    /// Whether the address is unknown to the driver, or pinned. It costs less than `allocation`.
    fn is_on_host(&self, address: usize) -> bool;
    /// Whether an allocation has not been freed since it was described. It costs less than `allocation`.
    fn still_has(&self, allocation: &Allocation) -> bool;
    fn allocate(&self, context: Context, len: usize) -> Result<usize>;
    /// May wait for all work on the device.
    unsafe fn free(&self, context: Context, address: usize) -> Result<()>;
    /// Pinned host memory, portable to and mapped for every context.
    fn allocate_host(&self, context: Context, len: usize) -> Result<usize>;
    unsafe fn free_host(&self, context: Context, address: usize) -> Result<()>;
    /// Pins a mapping as `allocate_host` would. It must stay mapped until it is unregistered.
    unsafe fn register(&self, context: Context, address: usize, len: usize) -> Result<()>;
    unsafe fn unregister(&self, context: Context, address: usize) -> Result<()>;
    /// The address at which kernels reach pinned host memory.
    fn mapped_address(&self, context: Context, host: usize) -> Result<usize>;
    /// Makes the program's blocking copies in `context` finish before they return, whatever memory they touch.
    fn finish_blocking_copies(&self, context: Context) -> Result<()>;
    /// The same for one allocation.
    fn finish_blocking_copies_at(&self, context: Context, address: usize) -> Result<()>;

    /// `base` is the start of an allocation.
    fn export(&self, context: Context, base: usize) -> Result<IpcHandle>;
    fn import(&self, context: Context, handle: &IpcHandle) -> Result<usize>;
    unsafe fn close_import(&self, context: Context, address: usize) -> Result<()>;

    /// A stream of the highest priority that does not wait for the default stream.
    fn create_stream(&self, context: Context) -> Result<Stream>;
    unsafe fn destroy_stream(&self, stream: Stream) -> Result<()>;
    /// Whether the stream is a default one, or waits for and is waited for by the default stream.
    fn is_blocking(&self, stream: Stream) -> Result<bool>;
    fn stream_done(&self, stream: Stream) -> Result<bool>;
    fn synchronize(&self, stream: Stream) -> Result<()>;
    fn wait_for_event(&self, stream: Stream, event: Event) -> Result<()>;
    /// The address of a 32-bit word that the host can write and a stream can wait for.
    fn create_signal(&self, context: Context) -> Result<usize>;
    unsafe fn destroy_signal(&self, context: Context, address: usize) -> Result<()>;
    /// Holds the stream until a signal has reached `value`.
    unsafe fn wait_for_value(&self, stream: Stream, address: usize, value: u32) -> Result<()>;
    /// Writes a word of pinned memory once the stream's earlier writes can be seen everywhere.
    unsafe fn write_value(&self, stream: Stream, address: usize, value: u32) -> Result<()>;

    fn create_event(&self, context: Context, timed: bool) -> Result<Event>;
    unsafe fn destroy_event(&self, event: Event) -> Result<()>;
    fn record(&self, event: Event, stream: Stream) -> Result<()>;
    fn event_done(&self, event: Event) -> Result<bool>;
    /// The time between two timed events that are done.
    fn elapsed(&self, start: Event, end: Event) -> Result<std::time::Duration>;

    /// Between any two of host, device and peer memory. With pageable memory it may block.
    unsafe fn copy(&self, stream: Stream, to: usize, from: usize, len: usize) -> Result<()>;
    unsafe fn copy_rows(&self, stream: Stream, rows: Rows) -> Result<()>;

    /// Whether the program's kernels are loaded at their first launch, which stops all later work on the device until
    /// all earlier work has finished.
    fn loads_lazily(&self) -> bool;
    fn load(&self, context: Context, program: &Program) -> Result<Module>;
    unsafe fn unload(&self, module: Module) -> Result<()>;
    fn function(&self, module: Module, name: &CStr) -> Result<Function>;
    /// `arguments` holds the kernel's parameters, laid out as a C struct.
    unsafe fn launch(&self, stream: Stream, function: Function, grid: Grid, arguments: &[u8]) -> Result<()>;
}
