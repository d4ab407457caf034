//! Notices, for the price of one load, when the program has loaded another library.
//!
//! A GPU pointer can exist only once the program has loaded a GPU driver, so until then nothing need be asked. The
//! dynamic linker appends each new library to a list. Holding the last one open keeps its node alive, and that
//! node's `next` field stays null until something is loaded.

use std::ffi::{CStr, CString, OsStr, OsString, c_int, c_void};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering};

/// The public head of the dynamic linker's `struct link_map`.
#[repr(C)]
struct LinkMap {
    address: usize,
    name: usize,
    dynamic: usize,
    next: AtomicUsize,
}

static NEVER: AtomicUsize = AtomicUsize::new(0);
static ALWAYS: AtomicUsize = AtomicUsize::new(1);

pub struct LoadWatch {
    next: NonNull<AtomicUsize>,
    held: Option<NonNull<c_void>>,
}

impl LoadWatch {
    pub fn never() -> Self {
        Self { next: NonNull::from(&NEVER), held: None }
    }

    pub fn always() -> Self {
        Self { next: NonNull::from(&ALWAYS), held: None }
    }

    /// Watches for libraries loaded after the last of `libraries`.
    pub fn after(libraries: &[OsString]) -> Self {
        let Some(name) = libraries.last().and_then(|name| CString::new(name.clone().into_vec()).ok()) else {
            return Self::always();
        };
        let mut watch = Self::always();
        let mut map: *mut LinkMap = null_mut();
        // SAFETY: this loads nothing; it counts one more user of a loaded library, whose node then stays put.
        unsafe {
            watch.held = NonNull::new(libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD));
            if let Some(held) = watch.held
                && libc::dlinfo(held.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0
            {
                watch.next = NonNull::from(&(*map).next);
            }
        }
        watch
    }

    #[inline]
    pub fn fired(&self) -> bool {
        // SAFETY: the word is a static, or part of the node that `held` keeps alive.
        unsafe { self.next.as_ref() }.load(Ordering::Relaxed) != 0
    }
}

impl Drop for LoadWatch {
    fn drop(&mut self) {
        if let Some(held) = self.held {
            // SAFETY: the handle came from `dlopen` and is closed once.
            unsafe { libc::dlclose(held.as_ptr()) };
        }
    }
}

/// The paths of the program's libraries, in the order in which they were loaded.
pub fn loaded_libraries() -> Vec<OsString> {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, names: *mut c_void) -> c_int {
        // SAFETY: the linker passes a valid record, and `names` is the vector below.
        unsafe {
            if !(*info).dlpi_name.is_null() {
                let name = OsStr::from_bytes(CStr::from_ptr((*info).dlpi_name).to_bytes());
                (*names.cast::<Vec<OsString>>()).push(name.into());
            }
        }
        0
    }
    let mut names = Vec::<OsString>::new();
    // SAFETY: `visit` treats its last argument as this vector.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut names).cast()) };
    names
}
