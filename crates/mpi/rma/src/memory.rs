//! The memory that a rank exposes in a window, and where its lock lies.

use crate::attached::Attached;
use crate::block::Block;
use crate::data::Data;
use crate::lock::WindowLock;
use crate::region::{Footprint, Region};
use rankwire_engine::{Buffer, Error, ErrorClass, Rank, Result};
use std::cell::RefCell;
use std::ops::Range;

/// Where a lock lies.
pub(crate) enum LockMemory {
    Private(Box<WindowLock>),
    Shared(Block),
}

impl LockMemory {
    #[inline]
    pub fn lock(&self) -> &WindowLock {
        match self {
            Self::Private(lock) => lock,
            Self::Shared(block) => block.lock(),
        }
    }
}

/// What a rank exposes, as it and its server see it.
pub(crate) enum Exposed {
    Fixed(Region),
    Attached(RefCell<Attached>),
}

impl Exposed {
    pub fn resolve(&self, footprint: &Footprint, me: Rank) -> Result<Data> {
        let regions = match self {
            Self::Fixed(region) => return region.resolve(footprint, me),
            Self::Attached(regions) => regions.borrow(),
        };
        let place_of = |bytes: Range<i64>| regions.place_of(bytes.start.try_into().ok()?..bytes.end.try_into().ok()?);
        // A derived type may pick its pieces from several regions.
        let place_of_runs = || {
            let mut places = footprint.layout.as_ref()?.runs(0, footprint.len).map(|(displacement, len)| {
                let start = footprint.offset.checked_add(displacement)?;
                place_of(start..start.checked_add(len as i64)?)
            });
            places.next()?.filter(|&first| places.all(|place| place == Some(first)))
        };
        let Some(place) = place_of(footprint.reach()).or_else(place_of_runs) else {
            let problem = format!("addresses {:#x?} are not attached on rank {}", footprint.reach(), me.0);
            return Err(Error::new(ErrorClass::RmaRange, format!("{problem}: call MPI_Win_attach there first")));
        };
        // SAFETY: every byte is in an attached region at that place.
        Ok(unsafe { footprint.data(0, place) })
    }

    /// Some of the exposed memory on each GPU that has any.
    pub fn on_gpus(&self) -> Vec<Buffer> {
        match self {
            Self::Fixed(region) if region.is_on_host() => Vec::new(),
            Self::Fixed(region) => vec![region.buffer()],
            Self::Attached(regions) => regions.borrow().one_for_each_gpu().map(|region| region.buffer()).collect(),
        }
    }

    pub fn attached(&self) -> Result<&RefCell<Attached>> {
        match self {
            Self::Attached(regions) => Ok(regions),
            Self::Fixed(_) => {
                Err(Error::new(ErrorClass::RmaFlavor, "this window's memory is fixed: use MPI_Win_create_dynamic"))
            }
        }
    }
}
