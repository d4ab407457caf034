//! The part of UCP's binary interface that Rankwire uses. It is the same from UCX 1.10 on.
//!
//! UCP reads only the fields that a structure's mask names, so each is declared up to the last that we set.

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use rankwire_engine::{Error, ErrorClass, Result};
use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const LIBRARY: &str = "libucp.so.0";
/// The version that these declarations describe.
pub const VERSION: (c_uint, c_uint) = (1, 10);

pub type Handle = *mut c_void;
pub type Status = i8;
type LogHandler = unsafe extern "C" fn(Handle, c_uint, Handle, c_int, Handle, *const c_char, Handle) -> c_int;

pub const FEATURE_TAG: u64 = 1;
pub const FEATURE_RMA: u64 = 1 << 1;
/// On 32 and on 64 bits.
pub const FEATURE_ATOMICS: u64 = 1 << 2 | 1 << 3;
pub const FEATURE_WAKEUP: u64 = 1 << 4;
pub const FEATURE_ACTIVE_MESSAGES: u64 = 1 << 6;
pub const THREADS_SERIALIZED: c_int = 1;
pub const HANDLE_PEER_FAILURE: c_int = 1;
pub const WHOLE_MESSAGE: u32 = 1;
pub const SEND_EAGER: u32 = 1 << 1;
pub const IN_PROGRESS: Status = 1;
pub const MAY_KEEP_DATA: u64 = 1 << 16;
pub const ARRIVED_AS_RENDEZVOUS: u64 = 1 << 17;
pub const CLOSE_BY_FORCE: u32 = 1;
pub const MEMORY_HOST: c_int = 0;
pub const MEMORY_CUDA: c_int = 1;
pub const MEMORY_ROCM: c_int = 3;

#[repr(C)]
#[derive(Default)]
pub struct ContextParameters {
    pub mask: u64,
    pub features: u64,
    pub unused: [u64; 5],
    pub expected_endpoints: usize,
    pub ranks_on_node: usize,
}

impl ContextParameters {
    pub const MASK: u64 = 1 | 1 << 6 | 1 << 7;
}

#[repr(C)]
#[derive(Default)]
pub struct ContextAttributes {
    pub mask: u64,
    pub unused: [u64; 2],
    pub memory_types: u64,
}

impl ContextAttributes {
    pub const MASK: u64 = 1 << 2;
}

#[repr(C)]
pub struct WorkerParameters {
    pub mask: u64,
    pub threads: c_int,
}

impl WorkerParameters {
    pub const MASK: u64 = 1;
}

#[repr(C)]
#[derive(Default)]
pub struct WorkerAttributes {
    pub mask: u64,
    pub threads: c_int,
    pub address_flags: u32,
    pub address: *mut u8,
    pub address_len: usize,
}

impl WorkerAttributes {
    /// The address, and its flags.
    pub const MASK: u64 = 1 << 1 | 1 << 2;
    pub const NETWORK_ONLY: u32 = 1;
}

#[repr(C)]
pub struct MapParameters {
    pub mask: u64,
    pub address: usize,
    pub len: usize,
    pub flags: c_uint,
    pub access: c_uint,
}

impl MapParameters {
    /// All but the flags.
    pub const MASK: u64 = 0b1011;
    /// Here and from other nodes. A send buffer may lie in read-only pages.
    pub const READING: c_uint = 1 | 1 << 8;
    pub const READING_AND_WRITING: c_uint = Self::READING | 1 << 1 | 1 << 9;
}

#[repr(C)]
pub struct EndpointParameters {
    pub mask: u64,
    pub address: *const u8,
    pub error_mode: c_int,
    pub on_error: unsafe extern "C" fn(Handle, Handle, Status),
    pub argument: Handle,
}

impl EndpointParameters {
    pub const MASK: u64 = 0b111;
}

#[repr(C)]
pub struct HandlerParameters {
    pub mask: u64,
    pub id: c_uint,
    pub flags: u32,
    pub on_message: unsafe extern "C" fn(Handle, *const u8, usize, *const u8, usize, *const u64) -> Status,
    pub argument: Handle,
}

impl HandlerParameters {
    pub const MASK: u64 = 0b1111;
}

#[repr(C)]
#[derive(Default)]
pub struct RequestParameters {
    pub mask: u32,
    pub flags: u32,
    pub request: usize,
    pub on_done: usize,
    pub datatype: u64,
    pub argument: usize,
    pub reply: usize,
    pub memory_type: c_int,
    pub unused: [usize; 2],
}

impl RequestParameters {
    /// The callback, its argument, and the flags.
    pub const MASK: u32 = 1 << 1 | 1 << 2 | 1 << 4;
    /// The datatype and the reply buffer.
    pub const ATOMIC: u32 = 1 << 3 | 1 << 5;
    pub const DATATYPE: u32 = 1 << 3;
    pub const MEMORY_TYPE: u32 = 1 << 6;
    /// Asks for the protocol that frees the buffer soonest.
    pub const FAST_COMPLETION: u32 = 1 << 17;
    /// Always make a request: releases differ in whether a receive that is done at once runs its callback.
    pub const NEVER_IMMEDIATE: u32 = 1 << 16;
}

/// A buffer's address and length.
pub type Iov = [usize; 2];
/// The data is a list of those, and its count their number.
pub const DATATYPE_IOV: u64 = 2;

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Api {
            /// # Safety
            /// The library must be UCP, and stay loaded.
            unsafe fn find(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: the list below gives UCP's prototypes.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* }) }
            }
        }
    };
}

functions! {
    ucs_status_string(Status) -> *const c_char;
    ucs_global_opts_set_value(*const c_char, *const c_char) -> Status;
    ucs_log_cleanup();
    ucs_log_init();
    ucs_log_push_handler(LogHandler);
    ucs_debug_disable_signals();
    ucp_config_read(*const c_char, *const c_char, *mut Handle) -> Status;
    ucp_config_modify(Handle, *const c_char, *const c_char) -> Status;
    ucp_config_release(Handle);
    ucp_get_version_string() -> *const c_char;
    ucp_init_version(c_uint, c_uint, *const ContextParameters, Handle, *mut Handle) -> Status;
    ucp_context_query(Handle, *mut ContextAttributes) -> Status;
    ucp_context_print_info(Handle, *mut libc::FILE);
    ucp_cleanup(Handle);
    ucp_mem_map(Handle, *const MapParameters, *mut Handle) -> Status;
    ucp_mem_unmap(Handle, Handle) -> Status;
    ucp_rkey_pack(Handle, Handle, *mut *mut u8, *mut usize) -> Status;
    ucp_rkey_buffer_release(*mut u8);
    ucp_rkey_destroy(Handle);
    ucp_worker_create(Handle, *const WorkerParameters, *mut Handle) -> Status;
    ucp_worker_query(Handle, *mut WorkerAttributes) -> Status;
    ucp_worker_get_efd(Handle, *mut c_int) -> Status;
    ucp_worker_arm(Handle) -> Status;
    ucp_worker_release_address(Handle, *mut u8);
    ucp_worker_set_am_recv_handler(Handle, *const HandlerParameters) -> Status;
    ucp_worker_progress(Handle) -> c_uint;
    ucp_worker_flush_nbx(Handle, *const RequestParameters) -> Handle;
    ucp_worker_destroy(Handle);
    ucp_ep_create(Handle, *const EndpointParameters, *mut Handle) -> Status;
    ucp_ep_close_nbx(Handle, *const RequestParameters) -> Handle;
    ucp_am_send_nbx(Handle, c_uint, *const u8, usize, *const u8, usize, *const RequestParameters) -> Handle;
    ucp_am_data_release(Handle, *const u8);
    ucp_ep_print_info(Handle, *mut libc::FILE);
    ucp_ep_rkey_unpack(Handle, *const u8, *mut Handle) -> Status;
    ucp_get_nbx(Handle, usize, usize, u64, Handle, *const RequestParameters) -> Handle;
    ucp_put_nbx(Handle, usize, usize, u64, Handle, *const RequestParameters) -> Handle;
    ucp_atomic_op_nbx(Handle, c_int, usize, usize, u64, Handle, *const RequestParameters) -> Handle;
    ucp_ep_flush_nbx(Handle, *const RequestParameters) -> Handle;
    ucp_tag_send_nbx(Handle, usize, usize, u64, *const RequestParameters) -> Handle;
    ucp_tag_recv_nbx(Handle, usize, usize, u64, u64, *const RequestParameters) -> Handle;
    ucp_request_cancel(Handle, Handle);
    ucp_request_free(Handle);
}

impl Api {
    /// Loads the UCX that is installed beside Rankwire, as in a conda environment, or else the system's.
    pub fn load() -> Result<Self> {
        let beside =
            rankwire_os::process::own_file().and_then(|file| Some(file.parent()?.join("../lib").join(LIBRARY)));
        let file = beside.filter(|file| file.exists()).unwrap_or(LIBRARY.into());
        // SAFETY: the name is UCP's, and the library is leaked. Its transport modules need its symbols to be global.
        let api = unsafe {
            Library::open(Some(file), RTLD_NOW | RTLD_GLOBAL).and_then(|library| Self::find(Box::leak(library.into())))
        };
        api.map_err(|error| {
            Error::new(
                ErrorClass::Other,
                format!(
                    "a job on several nodes needs UCX {}.{} or newer, which {} lacks ({error}); install it with \
                 `apt install libucx0`, `dnf install ucx` or `conda install -c conda-forge ucx`",
                    VERSION.0,
                    VERSION.1,
                    rankwire_os::process::host_name()
                ),
            )
        })
    }

    /// The file that the loader found.
    pub fn file(&self) -> PathBuf {
        // SAFETY: `dladdr` fills plain data. The address is in a loaded library, whose name lives as long as it does.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(self.ucp_cleanup as *const c_void, &mut info);
            OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into()
        }
    }

    pub fn version(&self) -> String {
        // SAFETY: the function returns a static string.
        unsafe { CStr::from_ptr((self.ucp_get_version_string)()) }.to_string_lossy().into_owned()
    }

    pub fn check(&self, status: Status) -> Result<(), String> {
        // SAFETY: the function returns a static string for any status.
        let reason = || unsafe { CStr::from_ptr((self.ucs_status_string)(status)) }.to_string_lossy().into_owned();
        if status == 0 { Ok(()) } else { Err(reason()) }
    }
}
