//! What is particular to AMD's HIP runtime, versions 5, 6 and 7. A context is just a device here.
//!
//! Any call starts HIP, which fixes the visible devices for good. So none is made, to open the library or to locate
//! an address, until something else has started it.

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libloading::os::unix::Library;

use super::backend::Dialect;
use super::calls::{Call, Status, call, table};
use super::{Allocation, Attribute, Context, MemoryKind, Program, Rows, Vendor, hiprtc};
use crate::error::code;
use crate::{Error, Result};

pub const COPY_DEFAULT: c_int = 4;
pub const BUFFER_ID: c_int = 7;
pub const FINE_GRAINED: c_uint = 1;
pub const INVALID_DEVICE: c_int = 101;
const HSA_VERSION_MAJOR: c_int = 0;
const HSA_NOT_INITIALIZED: c_int = 0x100b;

table! {
    Calls {
        version(*mut c_int) = ["hipRuntimeGetVersion"];
        take_last_error() = ["hipGetLastError"];
        device(*mut c_int) = ["hipGetDevice"];
        device_count(*mut c_int) = ["hipGetDeviceCount"];
        set_device(c_int) = ["hipSetDevice"];
        enable_peer(c_int, c_uint) = ["hipDeviceEnablePeerAccess"];
        disable_peer(c_int) = ["hipDeviceDisablePeerAccess"];
        allocate_with_flags(*mut usize, usize, c_uint) = ["hipExtMallocWithFlags"];
        pointer_attributes(*mut PointerAttributes, usize) = ["hipPointerGetAttributes"];
        pointer_attribute(*mut u64, c_int, usize) = ["hipPointerGetAttribute"];
        address_range(*mut usize, *mut usize, usize) = ["hipMemGetAddressRange"];
        copy(usize, usize, usize, c_int, usize) = ["hipMemcpyAsync"];
        copy_rows(usize, usize, usize, usize, usize, usize, c_int, usize) = ["hipMemcpy2DAsync"];
        wait_for_value(usize, usize, u32, c_uint, u32) = ["hipStreamWaitValue32"];
    }
}

/// `hipPointerAttribute_t`.
#[derive(Default)]
#[repr(C)]
pub struct PointerAttributes {
    pub memory_type: c_int,
    pub device: c_int,
    pub device_pointer: usize,
    pub host_pointer: usize,
    pub managed: c_int,
    pub flags: c_uint,
}

pub struct Hip {
    calls: Calls,
    error_name: Call<unsafe extern "C" fn(c_int) -> *const c_char>,
    /// Of the HSA runtime, which HIP starts and which does not start itself.
    system_info: Call<unsafe extern "C" fn(c_int, *mut u16) -> c_int>,
    has_started: AtomicBool,
    version: OnceLock<(u32, u32)>,
    path: PathBuf,
    /// With no device, the runtime looks for one at every question, which takes 50 µs.
    has_no_device: AtomicBool,
}

impl Hip {
    pub fn new(library: &'static Library, path: &OsStr) -> Result<Self> {
        // A later version is taken to be like 7: refusing it would leave its pointers mistaken for host memory.
        if let Some(major) = major_in_name(Path::new(path)).filter(|&major| major < 5) {
            let reason = format!("it is HIP {major}, and Rankwire needs 5 or later");
            return Err(Error::NotInstalled { library: "libamdhip64", reason });
        }
        // SAFETY: those are the prototypes of the two functions.
        let (error_name, system_info) =
            unsafe { (Call::find(library, &["hipGetErrorName"]), Call::find(library, &["hsa_system_get_info"])) };
        let (calls, (has_started, version, has_no_device)) = (Calls::bind(library, 0), Default::default());
        Ok(Self { calls, error_name, system_info, has_started, version, path: path.into(), has_no_device })
    }

    /// Only its numbers are of use.
    #[cfg(test)]
    pub fn of_version(major: u32) -> Self {
        let hip = Self::new(Box::leak(Box::new(Library::this())), OsStr::new("")).unwrap();
        Self { version: (major, 0).into(), ..hip }
    }

    /// True too where that cannot be told.
    fn has_started(&self) -> bool {
        if !self.has_started.load(Relaxed) {
            // SAFETY: the output is a live local of this attribute's type.
            if unsafe { call!(self.system_info, HSA_VERSION_MAJOR, &mut 0) }.code == Some(HSA_NOT_INITIALIZED) {
                return false;
            }
            self.has_started.store(true, Relaxed);
        }
        true
    }

    /// Whether a call that may well fail did not. A failure must not show in the program's `hipGetLastError`.
    fn succeeded(&self, status: Status) -> bool {
        if status.code != Some(0) {
            // SAFETY: it takes no arguments.
            let _ = unsafe { call!(self.calls.take_last_error) };
        }
        status.code == Some(0)
    }

    /// HIP 6 renumbered the memory types.
    pub fn memory_kind(&self, attributes: &PointerAttributes) -> Option<MemoryKind> {
        match (self.version().0, attributes.memory_type) {
            _ if attributes.managed != 0 => Some(MemoryKind::Managed),
            (5, 0) | (6.., 1) => Some(MemoryKind::Pinned),
            (5, 1) | (6.., 2) => Some(MemoryKind::Device),
            (5, 3 | 4) | (6.., 3 | 11) => Some(MemoryKind::Managed),
            _ => None,
        }
    }
}

fn major_in_name(path: &Path) -> Option<u32> {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    path.to_str()?.rsplit_once(".so.")?.1.split('.').next()?.parse().ok()
}

fn context(ordinal: c_int) -> Context {
    Context { ordinal: ordinal as u32, raw: ordinal as usize }
}

impl Dialect for Hip {
    const VENDOR: Vendor = Vendor::Rocm;
    const LAUNCH_END: usize = 3;

    fn version(&self) -> (u32, u32) {
        *self.version.get_or_init(|| {
            let mut number = 0;
            // SAFETY: the output is a live local.
            self.succeeded(unsafe { call!(self.calls.version, &raw mut number) });
            match (number as u32 / 10_000_000, number as u32 / 100_000 % 100) {
                // With no device, some versions will not even say which they are.
                (0, _) => (major_in_name(&self.path).unwrap_or(0), 0),
                version => version,
            }
        })
    }

    fn missing_calls(&self) -> Vec<&'static str> {
        self.calls.missing()
    }

    fn take_error(&self, code: c_int) -> String {
        // SAFETY: the first takes no arguments; the second gives a static string for any code.
        unsafe {
            let _ = call!(self.calls.take_last_error);
            let name = self.error_name.function.map_or(c"an unknown error", |name| CStr::from_ptr(name(code)));
            name.to_string_lossy().into_owned()
        }
    }

    fn lacks_hardware(&self, code: c_int) -> bool {
        code == code::NO_DEVICE || code == INVALID_DEVICE
    }

    fn attribute_number(&self, attribute: Attribute) -> Option<c_int> {
        Some(match attribute {
            Attribute::CopyEngines => 2,
            Attribute::MapsHostMemory => 3,
            Attribute::ClockKilohertz => 5,
            Attribute::ComputeMode => 6,
            Attribute::ConcurrentManagedAccess => 9,
            Attribute::DirectManagedAccessFromHost => 13,
            Attribute::Integrated => 16,
            Attribute::L2Bytes => 19,
            Attribute::ComputeMajor => 23,
            Attribute::ManagedMemory => 24,
            Attribute::MaxPitch => 58,
            Attribute::MemoryBusBits => 59,
            Attribute::MemoryClockKilohertz => 60,
            Attribute::ComputeMinor => 61,
            Attribute::Multiprocessors => 63,
            Attribute::PageableAccess => 65,
            Attribute::UnifiedAddressing => 85,
            Attribute::MemoryPools => 88,
            Attribute::VirtualMemory if self.version().0 > 5 => 89,
            Attribute::HostRegister if self.version().0 > 5 => 90,
            Attribute::LargeBar => 10011,
            Attribute::VirtualMemory | Attribute::HostRegister | Attribute::Mps => return None,
        })
    }

    fn import_flags(&self) -> c_uint {
        (self.version().0 > 5).into()
    }

    fn retain(&self, ordinal: u32) -> Result<Context> {
        let context = context(ordinal as c_int);
        self.within(context, || Ok(context))
    }

    unsafe fn release(&self, _: Context) {}

    fn current(&self) -> Option<Context> {
        let mut ordinal = 0;
        // SAFETY: the output is a live local.
        self.succeeded(unsafe { call!(self.calls.device, &raw mut ordinal) }).then(|| context(ordinal))
    }

    fn within<T>(&self, context: Context, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the runtime checks the number.
        let set_device = |context: Context| self.check(unsafe { call!(self.calls.set_device, context.raw as c_int) });
        let before = self.current();
        if before == Some(context) {
            return work();
        }
        set_device(context)?;
        let result = work();
        before.map_or(Ok(()), set_device).and(result)
    }

    fn set_peer_access(&self, peer: Context, on: bool) -> Status {
        let peer = peer.ordinal as c_int;
        // SAFETY: the runtime checks the number.
        unsafe { if on { call!(self.calls.enable_peer, peer, 0) } else { call!(self.calls.disable_peer, peer) } }
    }

    fn allocate_coherent(&self, len: usize) -> Option<Result<usize>> {
        let mut address = 0;
        // SAFETY: the output is a live local.
        let status = unsafe { call!(self.calls.allocate_with_flags, &raw mut address, len, FINE_GRAINED) };
        Some(self.check(status).map(|()| address))
    }

    fn allocation(&self, address: usize) -> Option<Allocation> {
        if !self.has_started() || self.has_no_device.load(Relaxed) {
            return None;
        }
        let mut attributes = PointerAttributes::default();
        // SAFETY: the output is a live local.
        let status = unsafe { call!(self.calls.pointer_attributes, &raw mut attributes, address) };
        // SAFETY: the output is a live local, and stays zero on failure.
        let counts_none = |mut count| unsafe { (call!(self.calls.device_count, &raw mut count), count).1 == 0 };
        if status.code.is_some_and(|code| self.lacks_hardware(code)) && counts_none(0) {
            self.has_no_device.store(true, Relaxed);
        }
        let known = self.succeeded(status);
        let kind = self.memory_kind(&attributes).filter(|_| known)?;
        let (mut id, mut base, mut size) = (0, 0, 0);
        // SAFETY: the outputs are live locals, and stay zero on failure. The runtime writes 32 bits of the id.
        unsafe {
            self.succeeded(call!(self.calls.pointer_attribute, &raw mut id, BUFFER_ID, address));
            self.succeeded(call!(self.calls.address_range, &raw mut base, &raw mut size, address));
        }
        if kind == MemoryKind::Pinned && attributes.host_pointer != 0 {
            // The range is given as the device sees it.
            base = base.wrapping_add(attributes.host_pointer).wrapping_sub(attributes.device_pointer);
        }
        let context = context(attributes.device.max(0));
        Some(Allocation { kind, ordinal: context.ordinal, context: Some(context), id, base, size })
    }

    fn image(&self, program: &Program) -> Result<Vec<u8>> {
        hiprtc::compile(&self.path, self.version().0, program, None)
    }

    unsafe fn copy(&self, stream: usize, to: usize, from: usize, len: usize) -> Status {
        // SAFETY: the runtime checks the stream, and the caller keeps both ranges valid.
        unsafe { call!(self.calls.copy, to, from, len, COPY_DEFAULT, stream) }
    }

    unsafe fn copy_rows(&self, stream: usize, rows: Rows) -> Status {
        let Rows { to, to_pitch, from, from_pitch, width, rows } = rows;
        // SAFETY: the runtime checks the stream, and the caller keeps every row valid.
        unsafe { call!(self.calls.copy_rows, to, to_pitch, from, from_pitch, width, rows, COPY_DEFAULT, stream) }
    }

    unsafe fn wait_for_value(&self, stream: usize, address: usize, value: u32) -> Status {
        // SAFETY: the caller keeps the word mapped. No flags means "at least".
        unsafe { call!(self.calls.wait_for_value, stream, address, value, 0, u32::MAX) }
    }
}
