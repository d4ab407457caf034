//! A loaded array. It never changes, so any thread may read it.

use std::ops::Range;
use std::sync::Arc;

use rankwire_engine::{Error, ErrorClass, Result};

use crate::Placement;
use crate::allocations::Allocations;
use crate::device::Device;

pub struct Array {
    pub(crate) placement: Placement,
    pub(crate) reason: String,
    pub(crate) count: usize,
    pub(crate) readers: Vec<Reader>,
    pub(crate) allocations: Allocations,
}

/// What one GPU of this process reads.
pub struct Reader {
    pub(crate) device: Arc<Device>,
    pub address: usize,
    pub elements: Range<usize>,
}

impl Array {
    pub fn placement(&self) -> Placement {
        self.placement
    }

    pub fn reason(&self) -> &str {
        &self.reason
    }

    pub fn reader(&self, gpu: u32) -> Result<&Reader> {
        self.readers.iter().find(|reader| reader.device.ordinal() == gpu).ok_or_else(|| {
            let gpus: Vec<_> = self.readers.iter().map(|reader| reader.device.ordinal()).collect();
            Error::new(ErrorClass::Arg, format!("the array was not loaded for GPU {gpu}: it has GPUs {gpus:?}"))
        })
    }
}
