//! The plain data by which another process on this machine maps device memory.

use bytemuck::{Pod, Zeroable};

use crate::driver::{IpcHandle, Vendor};

/// Tells an allocation from all others of its owner's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct AllocationKey {
    pub base: u64,
    pub id: u64,
}

/// One allocation, in its owner's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Region {
    pub handle: IpcHandle,
    /// Tells this allocation from any other that has had its address.
    pub id: u64,
    pub base: u64,
    pub size: u64,
}

impl Region {
    pub fn name(&self) -> AllocationKey {
        AllocationKey { base: self.base, id: self.id }
    }
}

/// What a peer needs to [import](Gpus::import) a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Export {
    pub(crate) buffer: Region,
    pub(crate) address: u64,
    pub(crate) canary: Region,
    pub(crate) seed: u64,
    pub(crate) vendor: u32,
    /// Where the owner says what it has freed; zero if it cannot.
    pub(crate) port: u32,
    pub(crate) uuid: [u8; 16],
}

impl Export {
    /// The GPU that holds the buffer.
    pub fn uuid(&self) -> [u8; 16] {
        self.uuid
    }

    pub fn allocation(&self) -> AllocationKey {
        self.buffer.name()
    }

    pub fn vendor(&self) -> Vendor {
        if self.vendor == Vendor::Cuda as u32 { Vendor::Cuda } else { Vendor::Rocm }
    }
}
