//! A view: the bytes of a file that a rank sees, as one stream. A [`ViewRange`] is the part that one access covers.

use std::ops::Range;
use std::sync::Arc;

use rankwire_datatype::{Datatype, Layout};
use rankwire_engine::{Error, ErrorClass, Result};

use crate::Encoding;
use crate::disk::Piece;

pub struct View {
    pub(crate) encoding: Encoding,
    /// The bytes of an etype in the file.
    etype_size: u64,
    /// The whole view, with length 0.
    origin: ViewRange,
}

/// Consecutive bytes of a view's stream. Every one of them lies at a valid file offset.
#[derive(Clone)]
pub struct ViewRange {
    layout: Arc<Layout>,
    displacement: u64,
    start: u64,
    pub len: u64,
}

/// The first value in `range` for which `before` is false; `before` is true up to some point and false after.
fn bisect(Range { mut start, mut end }: Range<u64>, before: impl Fn(u64) -> bool) -> u64 {
    while start < end {
        let middle = start.midpoint(end);
        if before(middle) { start = middle + 1 } else { end = middle }
    }
    start
}

impl View {
    /// The datatypes are as [stored](Encoding::stored). Filetypes that go backwards or overlap, which the standard
    /// forbids in part, are served too, without aggregation.
    pub fn new(displacement: i64, etype: &Datatype, filetype: &Datatype, encoding: Encoding) -> Result<View> {
        let Ok(displacement) = u64::try_from(displacement) else {
            return Err(Error::new(ErrorClass::Arg, format!("the view's displacement {displacement} is negative")));
        };
        // Programs give a rank that has nothing to write an empty etype as well as an empty filetype.
        let etype_size = etype.size().max(1);
        let fault = if !filetype.size().is_multiple_of(etype_size) {
            format!("the filetype's {} bytes are not whole etypes of {} bytes", filetype.size(), etype.size())
        } else if filetype.true_lb() < 0 || filetype.extent() < 0 {
            let (first, extent) = (filetype.true_lb(), filetype.extent());
            format!("the filetype starts at {first} and has extent {extent}: neither may be negative")
        } else {
            let origin = ViewRange { layout: filetype.layout().clone(), displacement, start: 0, len: 0 };
            return Ok(View { encoding, etype_size, origin });
        };
        Err(Error::new(ErrorClass::Type, fault))
    }

    pub fn displacement(&self) -> u64 {
        self.origin.displacement
    }

    /// Whether the filetype holds no data, so that the view ends at once.
    pub(crate) fn is_empty(&self) -> bool {
        self.origin.layout.size() == 0
    }

    /// The region of no bytes.
    pub(crate) fn nothing(&self) -> ViewRange {
        self.origin.clone()
    }

    /// How many etypes make `bytes` bytes of the file.
    pub(crate) fn etypes_in(&self, bytes: u64) -> Result<u64> {
        if !bytes.is_multiple_of(self.etype_size) {
            let message = format!("{bytes} bytes are not whole etypes of {} bytes: check the view", self.etype_size);
            return Err(Error::new(ErrorClass::Type, message));
        }
        if bytes > 0 && self.is_empty() {
            return Err(Error::new(
                ErrorClass::Type,
                format!("{bytes} bytes do not fit a filetype that holds no data"),
            ));
        }
        Ok(bytes / self.etype_size)
    }

    /// `len` bytes from the etype at `position`; [`etypes_in`](Self::etypes_in) has accepted `len`.
    pub(crate) fn region(&self, position: i64, len: u64) -> Result<ViewRange> {
        let start = u64::try_from(position).ok().and_then(|position| position.checked_mul(self.etype_size));
        let fits = |start: &u64| {
            let end = start.checked_add(len).filter(|&end| end < i64::MAX as u64);
            end.is_some_and(|end| self.origin.layout.span(end).end < i64::MAX - self.displacement() as i64)
        };
        match start.filter(fits) {
            Some(start) => Ok(ViewRange { start, len, ..self.origin.clone() }),
            None => Err(Error::new(ErrorClass::Arg, format!("the offset {position} is negative, or beyond any file"))),
        }
    }

    /// Where in the file the etype at `position` starts.
    pub fn byte_offset(&self, position: i64) -> Result<u64> {
        let region = self.region(position, self.etype_size)?;
        Ok(if region.layout.size() == 0 { region.displacement } else { region.offset_of(0) })
    }

    /// The position of the first etype that starts at or after the end of a file of `size` bytes.
    pub(crate) fn end(&self, size: u64) -> u64 {
        let layout = &self.origin.layout;
        let tiles = size.checked_div(layout.extent() as u64).unwrap_or(0) + 1;
        let positions = tiles.saturating_mul(layout.size() / self.etype_size);
        bisect(0..positions, |position| self.byte_offset(position as i64).is_ok_and(|offset| offset < size))
    }
}

impl ViewRange {
    pub fn part(&self, bytes: Range<u64>) -> ViewRange {
        ViewRange { start: self.start + bytes.start, len: bytes.end - bytes.start, ..self.clone() }
    }

    /// The file offset of the region's byte number `index`.
    pub fn offset_of(&self, index: u64) -> u64 {
        self.displacement + self.layout.displacement(self.start + index) as u64
    }

    /// Whether each byte lies after the one before.
    pub fn is_ascending(&self) -> bool {
        let (size, tile) = (self.layout.size(), self.layout.span(1));
        let tiles_apart = tile.end - tile.start <= self.layout.extent();
        self.len == 0 || (self.layout.is_ascending() && (tiles_apart || self.start % size + self.len <= size))
    }

    /// File offsets that include all the bytes; exact if the region is ascending.
    pub fn bounds(&self) -> Range<u64> {
        if self.len == 0 {
            0..0
        } else if self.is_ascending() {
            self.offset_of(0)..self.offset_of(self.len - 1) + 1
        } else {
            self.displacement..self.displacement + self.layout.span(self.start + self.len).end as u64
        }
    }

    /// How many bytes of an ascending region lie before a file offset.
    pub fn bytes_before(&self, offset: u64) -> u64 {
        bisect(0..self.len, |index| self.offset_of(index) < offset)
    }

    /// About how many separate runs of the file the region has.
    pub fn runs(&self) -> u64 {
        let bounds = self.bounds();
        if bounds.end - bounds.start == self.len {
            return self.len.min(1);
        }
        1 + (self.len as u128 * self.layout.runs_per_element() as u128 / self.layout.size() as u128) as u64
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece> {
        self.layout.runs(self.start, self.len).scan(0, |memory, (displacement, len)| {
            let piece = Piece { offset: self.displacement + displacement as u64, memory: *memory, len: len as usize };
            *memory += piece.len;
            Some(piece)
        })
    }
}
