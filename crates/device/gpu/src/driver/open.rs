//! Finds and loads a vendor's library.

use std::ffi::OsStr;
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::backend::Backend;
use super::{Driver, Vendor, cuda, hip};
use crate::{Error, Result};

impl Vendor {
    /// Loads and starts this vendor's driver, preferring a copy that the program has loaded. Makes no context.
    /// A driver that finds no device is no error: its `device_count` is zero.
    pub fn load(self) -> Result<&'static dyn Driver> {
        let driver = self.installed()?;
        driver.start().map(|()| driver)
    }

    /// Loads this vendor's library without starting it.
    pub fn installed(self) -> Result<&'static dyn Driver> {
        let loaded = crate::loader::loaded_libraries().into_iter().find(|path| self.owns(path));
        let names = self.library_names().iter().map(Into::into);
        let mut first_failure = None;
        for name in loaded.into_iter().chain(names) {
            match self.open(&name) {
                Ok(driver) => return Ok(driver),
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.expect("every vendor has a library name"))
    }

    fn library_names(self) -> &'static [&'static str] {
        match self {
            // The bare `libcuda.so` may be the toolkit's stub.
            Self::Cuda => &["libcuda.so.1"],
            Self::Rocm => &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "/opt/rocm/lib/libamdhip64.so"],
        }
    }

    /// Whether the file at `path` is this vendor's library. Wheels bundle HIP under names of their own.
    pub(crate) fn owns(self, path: &OsStr) -> bool {
        let name = path.as_encoded_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        name.starts_with(if self == Self::Cuda { b"libcuda.so" } else { b"libamdhip64" })
    }

    pub(crate) fn open(self, path: &OsStr) -> Result<&'static dyn Driver> {
        static OPENED: [OnceLock<Box<dyn Driver>>; 2] = [const { OnceLock::new() }; 2];
        let slot = &OPENED[self as usize];
        if let Some(driver) = slot.get() {
            return Ok(&**driver);
        }
        // SAFETY: a vendor's driver is made to be loaded into any process.
        let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
            let reason = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            Error::NotInstalled { library: if self == Self::Cuda { "libcuda.so.1" } else { "libamdhip64" }, reason }
        })?;
        let library = Box::leak(Box::new(library));
        let driver: Box<dyn Driver> = match self {
            Self::Cuda => Box::new(Backend::new(library, cuda::Cuda::new(library))),
            Self::Rocm => Box::new(Backend::new(library, hip::Hip::new(library, path)?)),
        };
        Ok(&**slot.get_or_init(|| driver))
    }
}
