//! Tables of C functions found by name at run time. A function that a driver lacks is an error when it is called.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libloading::os::unix::Library;

use super::IpcHandle;

/// One function of a vendor's library.
pub struct Call<F> {
    pub name: &'static str,
    pub function: Option<F>,
}

impl<F: Copy> Call<F> {
    /// Takes the first of `names` that the library has.
    ///
    /// # Safety
    /// `F` is the type of each of those functions.
    pub unsafe fn find(library: &'static Library, names: &[&'static str]) -> Self {
        // SAFETY: the caller gives the type, and the library is never unloaded.
        let found = names.iter().find_map(|&name| Some((name, *unsafe { library.get::<F>(name) }.ok()?)));
        Self { name: found.map_or(names[0], |(name, _)| name), function: found.map(|(_, function)| function) }
    }
}

/// What a call returned, before the vendor has put a name to it.
#[must_use]
pub struct Status {
    pub call: &'static str,
    /// `None` if the driver has no such function.
    pub code: Option<c_int>,
}

/// Declares a table. Each row has one list of names for each library that the table can be bound to.
macro_rules! table {
    ($(#[$doc:meta])* $table:ident { $($field:ident($($argument:ty),*) = $([$($name:literal),+])+;)* }) => {
        $(#[$doc])*
        pub struct $table {
            $(pub $field: $crate::driver::calls::Call<unsafe extern "C" fn($($argument),*) -> std::ffi::c_int>,)*
        }

        impl $table {
            pub fn bind(library: &'static libloading::os::unix::Library, column: usize) -> Self {
                // SAFETY: each row gives the prototype of the functions that it names.
                unsafe {
                    Self { $($field: $crate::driver::calls::Call::find(library, [$(&[$($name),+][..]),+][column]),)* }
                }
            }

            /// Each function's first name, and the size of each of its parameters.
            #[cfg(test)]
            pub fn prototypes(column: usize) -> Vec<(&'static str, Vec<usize>)> {
                vec![$(([$([$($name),+][0]),+][column], vec![$(size_of::<$argument>()),*])),*]
            }

            pub fn missing(&self) -> Vec<&'static str> {
                let calls = [$((self.$field.name, self.$field.function.is_none())),*];
                calls.into_iter().filter_map(|(name, missing)| missing.then_some(name)).collect()
            }
        }
    };
}

/// Calls a function of a table and gives its [`Status`]. It needs an `unsafe` block round it.
macro_rules! call {
    ($call:expr $(, $argument:expr)*) => {
        $crate::driver::calls::Status { call: $call.name, code: $call.function.map(|function| function($($argument),*)) }
    };
}

pub(super) use {call, table};

table! {
    /// The calls to which CUDA and HIP give one prototype and one meaning. Handles and addresses are `usize`.
    Common {
        start(c_uint) = ["cuInit"] ["hipInit"];
        device_count(*mut c_int) = ["cuDeviceGetCount"] ["hipGetDeviceCount"];
        name(*mut c_char, c_int, c_int) = ["cuDeviceGetName"] ["hipDeviceGetName"];
        uuid(*mut [u8; 16], c_int) = ["cuDeviceGetUuid_v2", "cuDeviceGetUuid"] ["hipDeviceGetUuid"];
        pci_bus_id(*mut c_char, c_int, c_int) = ["cuDeviceGetPCIBusId"] ["hipDeviceGetPCIBusId"];
        total_memory(*mut usize, c_int) = ["cuDeviceTotalMem_v2"] ["hipDeviceTotalMem"];
        attribute(*mut c_int, c_int, c_int) = ["cuDeviceGetAttribute"] ["hipDeviceGetAttribute"];
        can_access_peer(*mut c_int, c_int, c_int) = ["cuDeviceCanAccessPeer"] ["hipDeviceCanAccessPeer"];
        memory_info(*mut usize, *mut usize) = ["cuMemGetInfo_v2"] ["hipMemGetInfo"];
        allocate(*mut usize, usize) = ["cuMemAlloc_v2"] ["hipMalloc"];
        free(usize) = ["cuMemFree_v2"] ["hipFree"];
        allocate_host(*mut usize, usize, c_uint) = ["cuMemHostAlloc"] ["hipHostMalloc"];
        free_host(usize) = ["cuMemFreeHost"] ["hipHostFree"];
        register(usize, usize, c_uint) = ["cuMemHostRegister_v2"] ["hipHostRegister"];
        unregister(usize) = ["cuMemHostUnregister"] ["hipHostUnregister"];
        mapped_address(*mut usize, usize, c_uint) = ["cuMemHostGetDevicePointer_v2"] ["hipHostGetDevicePointer"];
        set_pointer_attribute(*const c_uint, c_int, usize) = ["cuPointerSetAttribute"] ["hipPointerSetAttribute"];
        export(*mut IpcHandle, usize) = ["cuIpcGetMemHandle"] ["hipIpcGetMemHandle"];
        import(*mut usize, IpcHandle, c_uint) = ["cuIpcOpenMemHandle_v2", "cuIpcOpenMemHandle"] ["hipIpcOpenMemHandle"];
        close_import(usize) = ["cuIpcCloseMemHandle"] ["hipIpcCloseMemHandle"];
        priorities(*mut c_int, *mut c_int) = ["cuCtxGetStreamPriorityRange"] ["hipDeviceGetStreamPriorityRange"];
        create_stream(*mut usize, c_uint, c_int) = ["cuStreamCreateWithPriority"] ["hipStreamCreateWithPriority"];
        destroy_stream(usize) = ["cuStreamDestroy_v2"] ["hipStreamDestroy"];
        capture_status(usize, *mut c_int) = ["cuStreamIsCapturing"] ["hipStreamIsCapturing"];
        exchange_capture_mode(*mut c_int) = ["cuThreadExchangeStreamCaptureMode"] ["hipThreadExchangeStreamCaptureMode"];
        query_stream(usize) = ["cuStreamQuery"] ["hipStreamQuery"];
        synchronize(usize) = ["cuStreamSynchronize"] ["hipStreamSynchronize"];
        create_event(*mut usize, c_uint) = ["cuEventCreate"] ["hipEventCreateWithFlags"];
        destroy_event(usize) = ["cuEventDestroy_v2"] ["hipEventDestroy"];
        record(usize, usize) = ["cuEventRecord"] ["hipEventRecord"];
        query_event(usize) = ["cuEventQuery"] ["hipEventQuery"];
        elapsed(*mut f32, usize, usize) = ["cuEventElapsedTime"] ["hipEventElapsedTime"];
        load(*mut usize, *const u8) = ["cuModuleLoadData"] ["hipModuleLoadData"];
        unload(usize) = ["cuModuleUnload"] ["hipModuleUnload"];
        function(*mut usize, usize, *const c_char) = ["cuModuleGetFunction"] ["hipModuleGetFunction"];
        launch(usize, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, usize, *mut *mut c_void, *const usize)
            = ["cuLaunchKernel"] ["hipModuleLaunchKernel"];
    }
}
