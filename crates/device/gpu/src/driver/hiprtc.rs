//! Compiles the kernels for an AMD GPU with the compiler that every ROCm installation has.

use std::ffi::{CStr, CString, c_char, c_int};
use std::path::{Path, PathBuf};
use std::ptr::null;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::Program;
use super::calls::{Call, Status, call, table};
use crate::{Error, Result};

table! {
    Calls {
        create(*mut usize, *const c_char, *const c_char, c_int, *const usize, *const usize) = ["hiprtcCreateProgram"];
        compile(usize, c_int, *const *const c_char) = ["hiprtcCompileProgram"];
        log_size(usize, *mut usize) = ["hiprtcGetProgramLogSize"];
        log(usize, *mut u8) = ["hiprtcGetProgramLog"];
        code_size(usize, *mut usize) = ["hiprtcGetCodeSize"];
        code(usize, *mut u8) = ["hiprtcGetCode"];
        destroy(*mut usize) = ["hiprtcDestroyProgram"];
    }
}

/// Compiles `program` for a target such as `gfx90a` with the HIP runtime at `runtime`. It needs no GPU.
pub fn compile_for_amd(runtime: &Path, major: u32, program: &Program, target: &str) -> Result<Vec<u8>> {
    compile(runtime, major, program, Some(target))
}

/// With no target, compiles for the current device.
pub(super) fn compile(runtime: &Path, major: u32, program: &Program, target: Option<&str>) -> Result<Vec<u8>> {
    let calls = find(runtime, major)?;
    let text = |text: String| CString::new(text).map_err(|error| Error::Compile(error.to_string()));
    // Fused multiply-add would round differently from the host.
    let options = ["-O3".into(), "-std=c++17".into(), "-ffp-contract=off".into(), format!("-DPART={}", program.part)];
    let options = options.into_iter().chain(target.map(|target| format!("--gpu-architecture={target}")));
    let options = options.map(text).collect::<Result<Vec<_>>>()?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let (source, mut handle) = (text(program.source.into())?, 0);
    // SAFETY: the strings outlive the program, which is destroyed once.
    unsafe {
        check(call!(calls.create, &raw mut handle, source.as_ptr(), c"rankwire.hip".as_ptr(), 0, null(), null()))?;
        let code = match check(call!(calls.compile, handle, options.len() as c_int, options.as_ptr())) {
            Ok(()) => fetch(handle, &calls.code_size, &calls.code),
            Err(error) => {
                let log = fetch(handle, &calls.log_size, &calls.log).unwrap_or_default();
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                Err(Error::Compile(format!("{error}: {}", log.trim())))
            }
        };
        let _ = call!(calls.destroy, &raw mut handle);
        code
    }
}

/// The compiler is part of the runtime in HIP 5 and a library beside it in HIP 7.
fn find(runtime: &Path, major: u32) -> Result<Calls> {
    let name = format!("libhiprtc.so.{major}");
    let places: [PathBuf; 4] =
        [runtime.with_file_name(&name), runtime.with_file_name("libhiprtc.so"), name.into(), runtime.into()];
    // SAFETY: these are parts of the HIP runtime, which is made to be loaded into any process.
    let libraries = places.iter().filter_map(|path| unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.ok());
    let mut tables = libraries.map(|library| Calls::bind(Box::leak(Box::new(library)), 0));
    tables.find(|calls| calls.missing().is_empty()).ok_or(Error::Missing("libhiprtc"))
}

fn check(Status { call, code }: Status) -> Result<()> {
    match code.unwrap_or(-1) {
        0 => Ok(()),
        code => Err(Error::Call { call, code, name: "a compiler error".into() }),
    }
}

/// # Safety
/// `program` is live, and `size` gives the length that `read` writes.
unsafe fn fetch(
    program: usize,
    size: &Call<unsafe extern "C" fn(usize, *mut usize) -> c_int>,
    read: &Call<unsafe extern "C" fn(usize, *mut u8) -> c_int>,
) -> Result<Vec<u8>> {
    let mut len = 0;
    // SAFETY: the program is live, and the vector has the length that `size` gave. One more byte ends a log that lacks its zero.
    unsafe {
        check(call!(size, program, &raw mut len))?;
        let mut bytes = vec![0; len + 1];
        check(call!(read, program, bytes.as_mut_ptr())).map(|()| bytes)
    }
}
