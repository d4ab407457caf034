//! Calls as ranges in a GPU vendor's profiler. Nothing is loaded unless one of those has started the process.
//!
//! NVTX has no library to call. The tool names an *injection* in a variable, and each user of NVTX shows that tables of
//! slots, which it fills with its own functions. ROCTX is a plain library, which rocprof preloads.

use libloading::os::unix::Library;
use std::env::{var, var_os};
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

type Push = unsafe extern "C" fn(*const c_char) -> c_int;
type Pop = unsafe extern "C" fn() -> c_int;

pub struct Ranges {
    tools: Vec<(Push, Pop)>,
    names: Vec<CString>,
}

impl Ranges {
    pub(crate) fn find(names: impl Iterator<Item = &'static str>) -> Option<Self> {
        let tools: Vec<_> = nvtx().into_iter().chain(roctx()).collect();
        let terminated = |name| CString::new(name).unwrap_or_default();
        (!tools.is_empty()).then(|| Self { tools, names: names.map(terminated).collect() })
    }

    pub fn push(&self, call: usize) {
        // SAFETY: the tool stays loaded, and takes any C string from any thread.
        self.tools.iter().for_each(|(push, _)| _ = unsafe { push(self.names[call].as_ptr()) });
    }

    /// Ends the range that this thread pushed last.
    pub fn pop(&self) {
        // SAFETY: the tool stays loaded.
        self.tools.iter().for_each(|(_, pop)| _ = unsafe { pop() });
    }
}

fn roctx() -> Option<(Push, Pop)> {
    // What `rocprofv3 --marker-trace` sets, and `rocprof --roctx-trace`.
    let is_wanted = var("ROCPROF_MARKER_API_TRACE").is_ok_and(|value| !["", "0"].contains(&&*value))
        || var("ROCTRACER_DOMAIN").is_ok_and(|domains| domains.contains("roctx"));
    let process = is_wanted.then(Library::this)?;
    // SAFETY: these are ROCTX's prototypes, and a preloaded library is never unloaded.
    unsafe { Some((*process.get(b"roctxRangePushA\0").ok()?, *process.get(b"roctxRangePop\0").ok()?)) }
}

/// How many slots each of NVTX 3's modules has, from module 1, which is the core.
const SLOTS: [usize; 6] = [16, 9, 15, 7, 16, 7];
const RANGE_PUSH_A: usize = 9;
const RANGE_POP: usize = 11;

type Slot = AtomicPtr<c_void>;

/// Each has a pointer to every slot but its first, and ends in null.
static TABLES: LazyLock<[Vec<Option<&Slot>>; SLOTS.len()]> = LazyLock::new(|| {
    let pointer = |index, len| (1..len).contains(&index).then(|| &*Box::leak(Box::new(Slot::new(null_mut()))));
    SLOTS.map(|len| (0..=len).map(|index| pointer(index, len)).collect())
});

#[repr(C)]
struct Callbacks(usize, unsafe extern "C" fn(u32, *mut *const Option<&'static Slot>, *mut u32) -> c_int);
#[repr(C)]
struct VersionInfo(usize, u32, u32, extern "C" fn(u32));

unsafe extern "C" fn module_table(module: u32, table: *mut *const Option<&'static Slot>, len: *mut u32) -> c_int {
    let Some(found) = TABLES.get((module as usize).wrapping_sub(1)) else { return 0 };
    // SAFETY: each is null, or a place that the injection has for the answer.
    unsafe {
        table.as_mut().into_iter().for_each(|table| *table = found.as_ptr());
        len.as_mut().into_iter().for_each(|len| *len = found.len() as u32 - 1);
    }
    1
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn note_injections_version(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks(size_of::<Callbacks>(), module_table);
    static VERSION: VersionInfo = VersionInfo(size_of::<VersionInfo>(), 3, 0, note_injections_version);
    match id {
        1 => (&raw const CALLBACKS).cast(),
        3 => (&raw const VERSION).cast(),
        _ => null(),
    }
}

fn nvtx() -> Option<(Push, Pop)> {
    type Initialize = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
    let path = var_os("NVTX_INJECTION64_PATH").filter(|path| !path.is_empty())?;
    // SAFETY: the variable names an injection, which is never unloaded; these are NVTX's prototypes; and a slot holds
    // null or a function of its own type.
    unsafe {
        let injection = Box::leak(Box::new(Library::new(path).ok()?));
        if injection.get::<Initialize>(b"InitializeInjectionNvtx2\0").ok()?(export_table) == 0 {
            return None;
        }
        let [push, pop] =
            [RANGE_PUSH_A, RANGE_POP].map(|id| TABLES[0][id].map_or(null_mut(), |slot| slot.load(Relaxed)));
        std::mem::transmute::<*mut c_void, Option<Push>>(push).zip(std::mem::transmute::<*mut c_void, Option<Pop>>(pop))
    }
}
