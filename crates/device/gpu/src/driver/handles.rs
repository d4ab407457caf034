//! The plain values that cross the [`Driver`](super::Driver) interface.

use bytemuck::{Pod, Zeroable};

/// Where a device's memory, streams and modules live. Every call enters the context and restores the caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context {
    pub(super) ordinal: u32,
    pub(super) raw: usize,
}

impl Context {
    /// Stands for a CUDA context that could not be made. Every call in it fails.
    pub(crate) fn none(ordinal: u32) -> Self {
        Self { ordinal, raw: 0 }
    }

    /// The device's number in this process.
    pub fn ordinal(self) -> u32 {
        self.ordinal
    }
}

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name {
            pub(super) context: Context,
            pub(super) raw: usize,
        }
    )*};
}

handles! {
    /// A queue of work that runs in order.
    Stream,
    /// A point in a stream.
    Event,
    /// A loaded [`Program`].
    Module,
    /// A kernel in a module.
    Function,
}

impl Stream {
    /// Wraps a program's own `cudaStream_t` or `hipStream_t`. Zero is the context's default stream.
    ///
    /// # Safety
    /// `raw` is a stream of `context` for as long as the result is used.
    pub unsafe fn from_raw(context: Context, raw: usize) -> Self {
        Self { context, raw }
    }

    pub fn default_of(context: Context) -> Self {
        Self { context, raw: 0 }
    }

    pub fn context(self) -> Context {
        self.context
    }
}

/// Names an allocation to another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct IpcHandle(pub [u8; 64]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// From `cudaMalloc` or `hipMalloc`.
    Device,
    /// From a stream-ordered pool or the virtual memory calls: it belongs to no context and has no IPC handle.
    Mapped,
    Managed,
    /// Pinned or registered host memory.
    Pinned,
}

/// What the driver knows about an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub kind: MemoryKind,
    pub ordinal: u32,
    /// `None` stands for the device's primary context.
    pub context: Option<Context>,
    /// Never reused in this process. Zero where the driver keeps no such number.
    pub id: u64,
    pub base: usize,
    pub size: usize,
}

impl Allocation {
    pub fn covers(&self, address: usize, len: usize) -> bool {
        address.checked_sub(self.base).and_then(|start| start.checked_add(len)).is_some_and(|end| end <= self.size)
    }
}

/// Device properties that Rankwire uses or shows. Flags are 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribute {
    Integrated,
    Multiprocessors,
    ClockKilohertz,
    MemoryClockKilohertz,
    MemoryBusBits,
    L2Bytes,
    ComputeMajor,
    ComputeMinor,
    ComputeMode,
    CopyEngines,
    MaxPitch,
    UnifiedAddressing,
    MapsHostMemory,
    HostRegister,
    ManagedMemory,
    ConcurrentManagedAccess,
    DirectManagedAccessFromHost,
    PageableAccess,
    MemoryPools,
    VirtualMemory,
    /// NVIDIA's multi-process service is on, so processes share the GPU without switching contexts.
    Mps,
    /// AMD only.
    LargeBar,
}

/// A copy of `rows` runs of `width` bytes. The pitches are at least `width`.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub to: usize,
    pub to_pitch: usize,
    pub from: usize,
    pub from_pitch: usize,
    pub width: usize,
    pub rows: usize,
}

/// Kernels in the form that each vendor loads.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    /// For CUDA.
    pub ptx: &'static str,
    /// For HIP, which compiles it with `PART` defined as `part`.
    pub source: &'static str,
    pub part: &'static str,
}

/// The shape of a kernel launch.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub blocks: [u32; 2],
    pub threads: u32,
}
