//! The memory behind a window. Every access is checked against it here, before it becomes a buffer.

use crate::control::Control;
use crate::data::Data;
use rankwire_datatype::Layout;
use rankwire_engine::{Buffer, Error, ErrorClass, Place, Rank, Result, SharedMemory};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// Which bytes of a target an operation touches.
#[derive(Clone)]
pub(crate) struct Footprint {
    /// From the start of the target's memory, or from address 0 in a dynamic window.
    pub offset: i64,
    pub len: u64,
    pub layout: Option<Arc<Layout>>,
}

impl Footprint {
    #[inline]
    fn reach(&self) -> Range<i64> {
        let span = self.layout.as_ref().map_or(0..self.len as i64, |layout| layout.span(self.len));
        self.offset.saturating_add(span.start)..self.offset.saturating_add(span.end)
    }

    #[inline]
    pub fn check_within(&self, size: u64, target: Rank) -> Result<()> {
        let reach = self.reach();
        if reach.start >= 0 && reach.end as u64 <= size && reach.end >= 0 {
            return Ok(());
        }
        let problem = format!("bytes {reach:?} lie outside rank {}'s window of {size} bytes", target.0);
        Err(Error::new(ErrorClass::RmaRange, format!("{problem}: check the displacement, its unit and the count")))
    }

    /// # Safety
    /// The footprint from `base` lies in a window's memory, at `place`.
    #[inline]
    unsafe fn data(&self, base: usize, place: Place) -> Data {
        let address = base.wrapping_add_signed(self.offset as isize);
        // SAFETY: the caller's promise; the program's epochs keep conflicting accesses apart.
        unsafe { Buffer::with_layout(address, self.len, self.layout.clone(), place) }.into()
    }
}

/// One run of a window's memory in this address space.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    start: usize,
    size: u64,
    place: Place,
}

impl Region {
    /// # Safety
    /// The bytes are at `place`, and stay allocated while the region is part of a window.
    pub unsafe fn new(start: usize, size: u64, place: Place) -> Self {
        Self { start, size, place }
    }

    pub fn start(&self) -> usize {
        self.start
    }

    pub fn is_on_host(&self) -> bool {
        self.place == Place::Host
    }

    #[inline]
    pub fn resolve(&self, footprint: &Footprint, owner: Rank) -> Result<Data> {
        footprint.check_within(self.size, owner)?;
        // SAFETY: just checked.
        Ok(unsafe { footprint.data(self.start, self.place) })
    }

    fn end(&self) -> u64 {
        (self.start as u64).saturating_add(self.size)
    }
}

/// Where a control block lies.
pub(crate) enum Guard {
    Private(Box<Control>),
    /// At the end of this block, after any window memory.
    Shared(SharedMemory),
}

impl Guard {
    #[inline]
    pub fn control(&self) -> &Control {
        match self {
            Self::Private(control) => control,
            Self::Shared(block) => Control::at_end_of(block),
        }
    }
}

/// What a rank exposes, as it and its server see it.
pub(crate) enum Exposed {
    Fixed(Region),
    /// By start address, with no overlaps.
    Attached(RefCell<BTreeMap<usize, Region>>),
}

impl Exposed {
    pub fn resolve(&self, footprint: &Footprint, me: Rank) -> Result<Data> {
        let regions = match self {
            Self::Fixed(region) => return region.resolve(footprint, me),
            Self::Attached(regions) => regions.borrow(),
        };
        let place_of = |bytes: Range<i64>| {
            let (_, region) = regions.range(..=usize::try_from(bytes.start).ok()?).next_back()?;
            (bytes.end as u64 <= region.end()).then_some(region.place)
        };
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

    pub fn attach(&self, new: Region) -> Result<()> {
        let mut regions = self.attached()?.borrow_mut();
        let last_below_end = regions.range(..=(new.end() as usize).saturating_sub(1).max(new.start)).next_back();
        if let Some((_, old)) = last_below_end.filter(|(_, old)| old.start >= new.start || old.end() > new.start as u64)
        {
            let problem =
                format!("{} bytes at {:#x} overlap what is attached at {:#x}", new.size, new.start, old.start);
            return Err(Error::new(ErrorClass::RmaAttach, format!("{problem}: detach that first")));
        }
        regions.insert(new.start, new);
        Ok(())
    }

    pub fn detach(&self, start: usize) -> Result<()> {
        self.attached()?.borrow_mut().remove(&start).map(drop).ok_or_else(|| {
            let message = format!("nothing is attached at {start:#x}: pass the address that MPI_Win_attach was given");
            Error::new(ErrorClass::RmaAttach, message)
        })
    }

    fn attached(&self) -> Result<&RefCell<BTreeMap<usize, Region>>> {
        match self {
            Self::Attached(regions) => Ok(regions),
            Self::Fixed(_) => {
                Err(Error::new(ErrorClass::RmaFlavor, "this window's memory is fixed: use MPI_Win_create_dynamic"))
            }
        }
    }
}
