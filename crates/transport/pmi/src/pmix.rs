//! The store of a PMIx launcher (`srun --mpi=pmix`, Open MPI's `mpirun`), through `libpmix` loaded at run time.
//!
//! The layouts and numbers here are those of the PMIx standard's binary interface, the same from version 2 on.

use crate::protocol::Cause;
use crate::store::{RankInfo, Store};
use crate::{Context, PmiError, Result, mapping, process_tree};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};

const LIBRARY: &str = "libpmix.so.2";
const EVERY_RANK: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const TYPE_BOOL: u16 = 1;
const TYPE_STRING: u16 = 3;
const TYPE_INT: u16 = 6;
const TYPE_U32: u16 = 14;
const TYPE_BYTES: u16 = 27;
const ABORT_SECONDS: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy)]
struct Process {
    namespace: [u8; 256],
    rank: u32,
}

/// A tagged union. Bytes are a pointer and a length in the first two words; numbers start the first.
#[repr(C)]
struct Value {
    kind: u16,
    words: [usize; 3],
}

#[repr(C)]
struct Directive {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

impl Directive {
    fn switch_on(name: &str) -> Self {
        let mut key = [0; 512];
        key[..name.len()].copy_from_slice(name.as_bytes());
        Self { key, flags: 0, value: Value { kind: TYPE_BOOL, words: [1, 0, 0] } }
    }
}

struct Api {
    init: unsafe extern "C" fn(*mut Process, *const Directive, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Process, usize, *const Directive, usize) -> c_int,
    get: unsafe extern "C" fn(*const Process, *const c_char, *const Directive, usize, *mut *mut Value) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const Process, usize) -> c_int,
    finalize: unsafe extern "C" fn(*const Directive, usize) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Api {
    fn load(file: &str) -> Result<Self, libloading::Error> {
        // SAFETY: the fields have the standard's prototypes, and the library is never unloaded. Its plug-ins need
        // its symbols to be global.
        unsafe {
            let library = Box::leak(Box::new(Library::open(Some(file), RTLD_NOW | RTLD_GLOBAL)?));
            Ok(Self {
                init: *library.get(b"PMIx_Init\0")?,
                put: *library.get(b"PMIx_Put\0")?,
                commit: *library.get(b"PMIx_Commit\0")?,
                fence: *library.get(b"PMIx_Fence\0")?,
                get: *library.get(b"PMIx_Get\0")?,
                abort: *library.get(b"PMIx_Abort\0")?,
                finalize: *library.get(b"PMIx_Finalize\0")?,
                error_string: *library.get(b"PMIx_Error_string\0")?,
            })
        }
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the function returns a static string for any number.
        let reason = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(PmiError(format!("{call} failed with {}", reason.to_string_lossy())))
    }
}

/// The copy that the launcher itself has loaded, which is sure to match it and is often off the loader's path.
/// Only root can see Slurm's.
fn launchers_library() -> Option<String> {
    process_tree::ancestors(std::process::id()).find_map(|ancestor| {
        let maps = std::fs::read_to_string(format!("/proc/{ancestor}/maps")).ok()?;
        let mut files = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        files.find(|file| file.rsplit('/').next().is_some_and(|name| name.starts_with(LIBRARY))).map(String::from)
    })
}

pub struct Pmix {
    api: Api,
    own: Process,
}

impl Pmix {
    pub fn connect() -> Result<(Self, RankInfo)> {
        let api = match rankwire_settings::Settings::from_env().map(|settings| settings.pmix_library) {
            Ok(file) if file != "auto" => Api::load(&file),
            _ => launchers_library().and_then(|file| Api::load(&file).ok()).map_or_else(|| Api::load(LIBRARY), Ok),
        };
        let remedy = "install PMIx (apt install libpmix2), name it in RANKWIRE_PMIX_LIBRARY, or use srun --mpi=pmi2";
        let api = api.context(remedy)?;
        let mut own = Process { namespace: [0; 256], rank: 0 };
        // SAFETY: `own` is writable, and there are no directives.
        let status = rankwire_os::threads::starting_library_threads(|| unsafe { (api.init)(&mut own, null(), 0) });
        api.check("PMIx_Init", status)?;
        let (pmix, rank) = (Self { api, own }, own.rank);
        let size = pmix.number(EVERY_RANK, c"pmix.job.size").ok_or_else(|| PmiError("it gives no job size".into()))?;
        RankInfo::check(rank, size)?;
        let appnum = pmix.number(rank, c"pmix.appnum").unwrap_or(0);
        let universe_size = pmix.number(EVERY_RANK, c"pmix.univ.size").unwrap_or(size);
        // Not `pmix.nodeid`: under Slurm, PMIx 5 answers that with the asker's own node for every rank.
        let nodes: Option<Vec<_>> = (0..size).map(|rank| pmix.text(rank, c"pmix.hname")).collect();
        Ok((pmix, RankInfo { rank, size, appnum, universe_size, nodes: nodes.map(mapping::number_in_order) }))
    }

    /// Fetches a value of type `kind`. What its words point to is the caller's to free.
    fn fetch(&self, rank: u32, key: &CStr, kind: u16, directives: &[Directive]) -> Result<[usize; 3]> {
        let (process, mut found) = (Process { rank, ..self.own }, null_mut());
        let first = directives.first().map_or(null(), std::ptr::from_ref);
        // SAFETY: the arguments outlive the call, and on success `found` is a value from `malloc` that is ours.
        let value = unsafe {
            self.api.check("PMIx_Get", (self.api.get)(&process, key.as_ptr(), first, directives.len(), &mut found))?;
            let value = found.as_ref().map(|value| (value.kind, value.words));
            libc::free(found.cast());
            value
        };
        let words = value.filter(|(found, _)| *found == kind).map(|(_, words)| words);
        words.ok_or_else(|| PmiError(format!("PMIx_Get gave {key:?} an unexpected type")))
    }

    /// A number that the launcher supplied at start-up. One that it did not is not waited for.
    fn number(&self, rank: u32, key: &CStr) -> Option<u32> {
        let fetch = |kind| self.fetch(rank, key, kind, &[Directive::switch_on("pmix.optional")]).ok();
        // Slurm gives some as signed.
        fetch(TYPE_U32).map(|words| words[0] as u32).or_else(|| (fetch(TYPE_INT)?[0] as i32).try_into().ok())
    }

    /// As `number`.
    fn text(&self, rank: u32, key: &CStr) -> Option<CString> {
        let start =
            self.fetch(rank, key, TYPE_STRING, &[Directive::switch_on("pmix.optional")]).ok()?[0] as *mut c_char;
        // SAFETY: a string is null, or a C string from `malloc` that is ours.
        (!start.is_null()).then(|| unsafe {
            let text = CStr::from_ptr(start).into();
            libc::free(start.cast());
            text
        })
    }
}

impl Store for Pmix {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let key = CString::new(key).context("bad key")?;
        let value = Value { kind: TYPE_BYTES, words: [value.as_ptr() as usize, value.len(), 0] };
        // SAFETY: the library copies the key and the bytes.
        self.api.check("PMIx_Put", unsafe { (self.api.put)(SCOPE_GLOBAL, key.as_ptr(), &value) })
    }

    fn fence(&self) -> Result<()> {
        // SAFETY: no process list means the whole job, and the directive outlives the call.
        unsafe {
            self.api.check("PMIx_Commit", (self.api.commit)())?;
            self.api.check("PMIx_Fence", (self.api.fence)(null(), 0, &Directive::switch_on("pmix.collect"), 1))
        }
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let [start, len, _] = self.fetch(rank, &CString::new(key).context("bad key")?, TYPE_BYTES, &[])?;
        if start == 0 {
            return Ok(Vec::new());
        }
        // SAFETY: a byte object is `len` bytes from `malloc`, and ours.
        unsafe {
            let bytes = std::slice::from_raw_parts(start as *const u8, len).to_vec();
            libc::free(start as *mut _);
            Ok(bytes)
        }
    }

    fn abort(&self, code: u8, _: Cause) {
        // The library allocates and takes locks, which the thread that a signal interrupted may hold. The launcher
        // then ends the job for this rank's exit.
        rankwire_os::signal_safe::exit_after(ABORT_SECONDS, code);
        // SAFETY: no process list means the whole job.
        unsafe { (self.api.abort)(code.into(), c"MPI_Abort".as_ptr(), null(), 0) };
    }

    fn finalize(&self) {
        // SAFETY: there are no directives, and later calls only return errors.
        unsafe { (self.api.finalize)(null(), 0) };
    }
}
