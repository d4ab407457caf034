//! What is particular to NVIDIA's driver, from CUDA 10.2 on.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use libloading::os::unix::Library;

use super::backend::Dialect;
use super::calls::{Status, call, table};
use super::{Allocation, Attribute, Context, MemoryKind, Program, Rows, Vendor};
use crate::Result;
use crate::error::code;

pub const HOST_MEMORY: u64 = 1;
pub const DEVICE_MEMORY: u64 = 2;
pub const UNIFIED_MEMORY: c_uint = 4;
pub const CONTEXT_SYNC_MEMOPS: c_uint = 0x80;
pub const MEMORY_TYPE: c_int = 2;
const BUFFER_ID: c_int = 7;
/// Context, memory type, buffer id, managed, ordinal, range start, range size.
pub const POINTER_ATTRIBUTES: [c_int; 7] = [1, MEMORY_TYPE, BUFFER_ID, 8, 9, 11, 12];

table! {
    Calls {
        version(*mut c_int) = ["cuDriverGetVersion"];
        error_name(c_int, *mut *const c_char) = ["cuGetErrorName"];
        retain(*mut usize, c_int) = ["cuDevicePrimaryCtxRetain"];
        release(c_int) = ["cuDevicePrimaryCtxRelease_v2", "cuDevicePrimaryCtxRelease"];
        primary_state(c_int, *mut c_uint, *mut c_int) = ["cuDevicePrimaryCtxGetState"];
        current(*mut usize) = ["cuCtxGetCurrent"];
        current_device(*mut c_int) = ["cuCtxGetDevice"];
        push(usize) = ["cuCtxPushCurrent_v2"];
        pop(*mut usize) = ["cuCtxPopCurrent_v2"];
        enable_peer(usize, c_uint) = ["cuCtxEnablePeerAccess"];
        disable_peer(usize) = ["cuCtxDisablePeerAccess"];
        flags(*mut c_uint) = ["cuCtxGetFlags"];
        set_flags(c_uint) = ["cuCtxSetFlags"];
        pointer_attributes(c_uint, *const c_int, *const *mut c_void, usize) = ["cuPointerGetAttributes"];
        copy(usize, usize, usize, usize) = ["cuMemcpyAsync"];
        copy_rows(*const Copy2d, usize) = ["cuMemcpy2DAsync_v2"];
        wait_for_value(usize, usize, u32, c_uint) = ["cuStreamWaitValue32_v2", "cuStreamWaitValue32"];
    }
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct Copy2d {
    pub from: Copy2dEnd,
    pub to: Copy2dEnd,
    pub width: usize,
    pub height: usize,
}

#[repr(C)]
pub struct Copy2dEnd {
    corner: [usize; 2],
    pub memory_type: c_uint,
    host: usize,
    pub address: usize,
    array: usize,
    pub pitch: usize,
}

impl Copy2dEnd {
    fn new(address: usize, pitch: usize) -> Self {
        Self { corner: [0; 2], memory_type: UNIFIED_MEMORY, host: 0, address, array: 0, pitch }
    }
}

pub struct Cuda(Calls);

impl Cuda {
    pub fn new(library: &'static Library) -> Self {
        Self(Calls::bind(library, 0))
    }

    fn pointer_attributes<const N: usize>(&self, attributes: [c_int; N], address: usize) -> Option<[u64; N]> {
        // The outputs differ in width; on a little-endian machine a zeroed word holds any of them.
        let mut values = [0u64; N];
        let outputs = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        // SAFETY: there is one output for each attribute.
        let status =
            unsafe { call!(self.0.pointer_attributes, N as c_uint, attributes.as_ptr(), outputs.as_ptr(), address) };
        (status.code == Some(0)).then_some(values)
    }

    /// For virtual memory that lies on the host: this thread's device, or else the first that has a context.
    #[cold]
    fn device_in_use(&self) -> u32 {
        let is_active = |ordinal| {
            let mut active = 0;
            // SAFETY: the outputs are live locals. Past the last device the call fails.
            let status = unsafe { call!(self.0.primary_state, ordinal, &mut 0, &raw mut active) };
            (status.code == Some(0)).then_some(active != 0)
        };
        let first_active = || (0..).map_while(is_active).position(|active| active).unwrap_or(0) as u32;
        self.current().map_or_else(first_active, Context::ordinal)
    }

    fn current_handle(&self) -> usize {
        let mut raw = 0;
        // SAFETY: the output is a live local. It stays zero if the call fails.
        let _ = unsafe { call!(self.0.current, &raw mut raw) };
        raw
    }
}

impl Dialect for Cuda {
    const VENDOR: Vendor = Vendor::Cuda;
    const LAUNCH_END: usize = 0;

    fn version(&self) -> (u32, u32) {
        let mut number = 0;
        // SAFETY: the output is a live local.
        let _ = unsafe { call!(self.0.version, &raw mut number) };
        (number as u32 / 1000, number as u32 % 1000 / 10)
    }

    fn missing_calls(&self) -> Vec<&'static str> {
        self.0.missing()
    }

    fn take_error(&self, code: c_int) -> String {
        let mut name = c"an unknown error".as_ptr();
        // SAFETY: on success the driver has put a static string in `name`.
        unsafe {
            match call!(self.0.error_name, code, &raw mut name).code {
                Some(0) => CStr::from_ptr(name).to_string_lossy().into_owned(),
                _ => "an unknown error".into(),
            }
        }
    }

    fn lacks_hardware(&self, code: c_int) -> bool {
        code == code::NO_DEVICE
    }

    fn attribute_number(&self, attribute: Attribute) -> Option<c_int> {
        Some(match attribute {
            Attribute::MaxPitch => 11,
            Attribute::ClockKilohertz => 13,
            Attribute::Multiprocessors => 16,
            Attribute::Integrated => 18,
            Attribute::MapsHostMemory => 19,
            Attribute::ComputeMode => 20,
            Attribute::MemoryClockKilohertz => 36,
            Attribute::MemoryBusBits => 37,
            Attribute::L2Bytes => 38,
            Attribute::CopyEngines => 40,
            Attribute::UnifiedAddressing => 41,
            Attribute::ComputeMajor => 75,
            Attribute::ComputeMinor => 76,
            Attribute::ManagedMemory => 83,
            Attribute::PageableAccess => 88,
            Attribute::ConcurrentManagedAccess => 89,
            Attribute::HostRegister => 99,
            Attribute::DirectManagedAccessFromHost => 101,
            Attribute::VirtualMemory => 102,
            Attribute::MemoryPools => 115,
            Attribute::Mps => 133,
            Attribute::LargeBar => return None,
        })
    }

    fn import_flags(&self) -> c_uint {
        1
    }

    fn retain(&self, ordinal: u32) -> Result<Context> {
        let mut raw = 0;
        // SAFETY: the output is a live local.
        self.check(unsafe { call!(self.0.retain, &raw mut raw, ordinal as c_int) })?;
        Ok(Context { ordinal, raw })
    }

    unsafe fn release(&self, context: Context) {
        // SAFETY: the caller gives up a context that it retained.
        let _ = unsafe { call!(self.0.release, context.ordinal as c_int) };
    }

    fn current(&self) -> Option<Context> {
        let mut ordinal = 0;
        // SAFETY: the output is a live local.
        let status = unsafe { call!(self.0.current_device, &raw mut ordinal) };
        (status.code == Some(0)).then(|| Context { ordinal: ordinal as u32, raw: self.current_handle() })
    }

    #[inline]
    fn within<T>(&self, context: Context, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.current_handle() == context.raw {
            return work();
        }
        // SAFETY: the handle came from this driver.
        self.check(unsafe { call!(self.0.push, context.raw) })?;
        let result = work();
        // SAFETY: this undoes the push above.
        let _ = unsafe { call!(self.0.pop, &mut 0) };
        result
    }

    fn set_peer_access(&self, peer: Context, on: bool) -> Status {
        // SAFETY: the handle came from this driver.
        unsafe { if on { call!(self.0.enable_peer, peer.raw, 0) } else { call!(self.0.disable_peer, peer.raw) } }
    }

    fn allocate_coherent(&self, _: usize) -> Option<Result<usize>> {
        None
    }

    fn allocation(&self, address: usize) -> Option<Allocation> {
        // Each attribute costs a search, and most addresses are unknown.
        self.pointer_attributes([MEMORY_TYPE], address).filter(|&[memory_type]| memory_type != 0)?;
        let [raw, memory_type, id, managed, ordinal, base, size] =
            self.pointer_attributes(POINTER_ATTRIBUTES, address)?;
        let kind = match memory_type {
            _ if managed != 0 => MemoryKind::Managed,
            HOST_MEMORY if raw != 0 => MemoryKind::Pinned,
            // Mapped memory may be closed to the CPU even where it lies on the host.
            _ if raw == 0 => MemoryKind::Mapped,
            _ => MemoryKind::Device,
        };
        let ordinal = u32::try_from(ordinal as i32).unwrap_or_else(|_| self.device_in_use());
        let context = (raw != 0).then_some(Context { ordinal, raw: raw as usize });
        Some(Allocation { kind, ordinal, context, id, base: base as usize, size: size as usize })
    }

    fn is_on_host_cheaply(&self, address: usize) -> Option<bool> {
        match self.pointer_attributes([MEMORY_TYPE], address) {
            None | Some([0]) => Some(true),
            Some([DEVICE_MEMORY]) => Some(false),
            Some(_) => None,
        }
    }

    fn unique_id(&self, address: usize) -> Option<u64> {
        self.pointer_attributes([BUFFER_ID], address).map(|[id]| id).filter(|&id| id != 0)
    }

    fn finish_blocking_copies(&self) -> Result<bool> {
        let mut flags = 0;
        // SAFETY: the output is a live local, and the program's own flags are kept.
        unsafe {
            self.check(call!(self.0.flags, &raw mut flags))?;
            if flags & CONTEXT_SYNC_MEMOPS != 0 {
                return Ok(true);
            }
            self.check(call!(self.0.set_flags, flags | CONTEXT_SYNC_MEMOPS)).map(|()| false)
        }
    }

    fn image(&self, program: &Program) -> Result<Vec<u8>> {
        Ok([program.ptx.as_bytes(), b"\0"].concat())
    }

    unsafe fn copy(&self, stream: usize, to: usize, from: usize, len: usize) -> Status {
        // SAFETY: the driver checks the stream, and the caller keeps both ranges valid.
        unsafe { call!(self.0.copy, to, from, len, stream) }
    }

    unsafe fn copy_rows(&self, stream: usize, rows: Rows) -> Status {
        let (from, to) = (Copy2dEnd::new(rows.from, rows.from_pitch), Copy2dEnd::new(rows.to, rows.to_pitch));
        // SAFETY: the description is a live local, and the caller keeps its rows valid.
        unsafe { call!(self.0.copy_rows, &Copy2d { from, to, width: rows.width, height: rows.rows }, stream) }
    }

    unsafe fn wait_for_value(&self, stream: usize, address: usize, value: u32) -> Status {
        // SAFETY: the caller keeps the word mapped. No flags means "at least".
        unsafe { call!(self.0.wait_for_value, stream, address, value, 0) }
    }
}
