//! The vendors, and what Rankwire asks of a driver.

use std::ffi::CStr;

use super::handles::{Allocation, Attribute, Context, Event, Function, Grid, IpcHandle, Module, Program, Rows, Stream};
use crate::Result;

/// Spare in each byte of an AMD UUID, which is text.
pub const PARTITION_BIT: u8 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vendor {
    Cuda,
    Rocm,
}

impl Vendor {
    pub const ALL: [Self; 2] = [Self::Cuda, Self::Rocm];

    /// A GPU's UUID as the vendor's own tools spell it. HIP's sixteen bytes are the digits themselves.
    pub fn spell_uuid(self, uuid: [u8; 16]) -> String {
        let digits = uuid.map(|byte| byte & !PARTITION_BIT);
        if self == Self::Rocm && digits.iter().all(u8::is_ascii_hexdigit) {
            return format!("GPU-{}", String::from_utf8_lossy(&digits));
        }
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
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
    /// Device memory in which a running kernel sees what other GPUs write.
    fn allocate_coherent(&self, context: Context, len: usize) -> Result<usize>;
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
    /// True if they did so already.
    fn finish_blocking_copies(&self, context: Context) -> Result<bool>;
    /// The same for one allocation.
    fn finish_blocking_copies_at(&self, context: Context, address: usize) -> Result<()>;

    /// `base` is the start of an allocation.
    fn export(&self, context: Context, base: usize) -> Result<IpcHandle>;
    fn import(&self, context: Context, handle: &IpcHandle) -> Result<usize>;
    unsafe fn close_import(&self, context: Context, address: usize) -> Result<()>;

    /// A stream of the highest priority that does not wait for the default stream.
    fn create_stream(&self, context: Context) -> Result<Stream>;
    /// A stream whose work waits for the default stream's.
    fn create_blocking_stream(&self, context: Context) -> Result<Stream>;
    unsafe fn destroy_stream(&self, stream: Stream) -> Result<()>;
    /// Whether a stream that blocks on the default stream is being captured, which makes the default stream unusable.
    fn captures_blocking_stream(&self, context: Context) -> bool;
    fn is_capturing(&self, stream: Stream) -> bool;
    fn stream_done(&self, stream: Stream) -> Result<bool>;
    /// Whether nothing is queued on the default stream, or on a stream that blocks on it. False during a capture of
    /// such a stream, which a query would invalidate.
    fn default_stream_is_idle(&self, context: Context) -> Result<bool>;
    fn synchronize(&self, stream: Stream) -> Result<()>;
    /// Holds the stream until a word of pinned memory has reached `value`.
    unsafe fn wait_for_value(&self, stream: Stream, address: usize, value: u32) -> Result<()>;

    fn create_event(&self, context: Context, timed: bool) -> Result<Event>;
    unsafe fn destroy_event(&self, event: Event) -> Result<()>;
    fn record(&self, event: Event, stream: Stream) -> Result<()>;
    fn event_done(&self, event: Event) -> Result<bool>;
    /// The time between two timed events that are done.
    fn elapsed(&self, start: Event, end: Event) -> Result<std::time::Duration>;

    /// Between any two of host, device and peer memory. With pageable memory it may block.
    unsafe fn copy(&self, stream: Stream, to: usize, from: usize, len: usize) -> Result<()>;
    unsafe fn copy_rows(&self, stream: Stream, rows: Rows) -> Result<()>;

    fn load(&self, context: Context, program: &Program) -> Result<Module>;
    unsafe fn unload(&self, module: Module) -> Result<()>;
    fn function(&self, module: Module, name: &CStr) -> Result<Function>;
    /// `arguments` holds the kernel's parameters, laid out as a C struct.
    unsafe fn launch(&self, stream: Stream, function: Function, grid: Grid, arguments: &[u8]) -> Result<()>;
}
