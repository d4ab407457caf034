//! What a file is opened for.

use rankwire_engine::{Error, ErrorClass, Result};

/// The `MPI_MODE_` flags of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    pub read_only: bool,
    pub write_only: bool,
    pub read_write: bool,
    pub create: bool,
    pub exclusive: bool,
    pub delete_on_close: bool,
    pub unique_open: bool,
    pub sequential: bool,
    pub append: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

impl Direction {
    pub(crate) fn verb(self) -> &'static str {
        if self == Direction::Read { "read" } else { "write" }
    }
}

impl Mode {
    pub(crate) fn check(self) -> Result<()> {
        let fault = if [self.read_only, self.write_only, self.read_write].iter().filter(|&&set| set).count() != 1 {
            "give exactly one of MPI_MODE_RDONLY, MPI_MODE_WRONLY and MPI_MODE_RDWR"
        } else if self.read_only && (self.create || self.exclusive) {
            "MPI_MODE_RDONLY cannot go with MPI_MODE_CREATE or MPI_MODE_EXCL"
        } else if self.read_write && self.sequential {
            "MPI_MODE_RDWR cannot go with MPI_MODE_SEQUENTIAL"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorClass::Amode, format!("the access mode is not valid: {fault}")))
    }

    /// Equal for equal modes.
    pub(crate) fn fingerprint(self) -> u64 {
        let access = [self.read_only, self.write_only, self.read_write, self.create, self.exclusive];
        let flags = access.into_iter().chain([self.delete_on_close, self.unique_open, self.sequential, self.append]);
        flags.fold(0, |bits, set| bits << 1 | u64::from(set))
    }

    pub(crate) fn permit(self, direction: Direction) -> Result<()> {
        match direction {
            Direction::Read if self.write_only => {
                Err(Error::new(ErrorClass::Access, "the file cannot be read: it was opened with MPI_MODE_WRONLY"))
            }
            Direction::Write if self.read_only => {
                Err(Error::new(ErrorClass::ReadOnly, "the file cannot be changed: it was opened with MPI_MODE_RDONLY"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn permit_seeking(self) -> Result<()> {
        if self.sequential {
            let message = "the file was opened with MPI_MODE_SEQUENTIAL: only the shared and ordered calls can use it";
            return Err(Error::new(ErrorClass::UnsupportedOperation, message));
        }
        Ok(())
    }
}
