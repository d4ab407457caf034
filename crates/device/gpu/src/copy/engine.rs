//! Copies by the copy engines alone, as few plain and two-dimensional copies as the layouts allow.
//!
//! Processes that share a GPU pay about 140 µs whenever its compute engine changes hands. The copy engines have no
//! such price, so between host and device they are preferred wherever they are not much slower than a kernel.

use crate::context::gpu::Gpu;
use crate::context::streams::{Direction, WorkToken};
use crate::driver::{Rows, Stream};
use crate::error::{Result, code};
use crate::span::Span;

/// NVIDIA's driver sends a plain upload shorter than this through the compute engine, but not one of two rows.
const INLINE_UPLOAD: usize = 64 << 10;
/// Rows this wide move at nearly the speed of the bus.
const WIDE_ROW: u64 = 128;
/// This many narrow rows take about as long as a context switch.
const FEW_ROWS: u64 = 64 << 10;
/// This many copies cost about as much as a kernel launch.
const FEW_COPIES: usize = 8;

/// Runs of one width at one pitch.
#[derive(Clone, Copy)]
struct Pitched {
    address: usize,
    width: u64,
    pitch: u64,
    rows: u64,
}

/// The first block of `len` bytes of a span.
fn first_block(span: Span, len: u64, max_pitch: usize) -> Pitched {
    let (address, width) = span.runs(len).next().unwrap_or_default();
    let single = Pitched { address, width, pitch: width, rows: 1 };
    let Some((layout, strided)) = span.layout.and_then(|layout| Some((layout, layout.strided()?))) else {
        return single;
    };
    // Elements that carry on at the same stride make one long block.
    let endless = strided.stride.checked_mul(strided.blocks as i64) == Some(layout.extent());
    let left = if endless { u64::MAX } else { strided.blocks - span.offset / strided.block % strided.blocks };
    match u64::try_from(strided.stride) {
        Ok(pitch)
            if width == strided.block
                && span.offset.is_multiple_of(width)
                && (width..=max_pitch as u64).contains(&pitch) =>
        {
            Pitched { address, width, pitch, rows: left.min(len / width) }
        }
        _ => single,
    }
}

/// Cuts a copy into pieces that an engine can do in one go.
fn pieces<'a>((to, from): (Span<'a>, Span<'a>), len: u64, max_pitch: usize) -> impl Iterator<Item = Rows> + 'a {
    let mut done = 0;
    std::iter::from_fn(move || {
        let left = Some(len - done).filter(|&left| left > 0)?;
        let blocks = [to, from].map(|span| first_block(span.skip(done), left, max_pitch));
        let width = blocks[0].width.min(blocks[1].width);
        // A longer run can be cut into rows of any width.
        let [to, from] = blocks.map(|block| match block.width == width {
            true => block,
            false => Pitched { width, pitch: width, rows: block.width / width, ..block },
        });
        let rows = if width as usize > max_pitch { 1 } else { to.rows.min(from.rows) };
        done += width * rows;
        let [to_pitch, from_pitch, width, rows] = [to.pitch, from.pitch, width, rows].map(|number| number as usize);
        Some(Rows { to: to.address, to_pitch, from: from.address, from_pitch, width, rows })
    })
}

/// Whether the engines should move a device span to or from consecutive host bytes, even if a kernel could.
pub fn engine_is_fast(device: Span, len: u64, gpu: &Gpu) -> bool {
    let few_rows = if gpu.switches_contexts() { FEW_ROWS } else { FEW_ROWS / 16 };
    let mut pieces = pieces((device, Span::plain(0, device.place)), len, gpu.max_pitch);
    let narrow = pieces.by_ref().take(FEW_COPIES).filter(|rows| (rows.width as u64) < WIDE_ROW).map(|rows| rows.rows);
    narrow.sum::<usize>() as u64 <= few_rows && pieces.next().is_none()
}

impl Gpu {
    pub unsafe fn copy_by_engine(&mut self, direction: Direction, ends: (Span, Span), len: u64) -> Result<WorkToken> {
        let (stream, token) = self.begin(direction, len)?;
        // SAFETY: the pieces lie within the caller's spans.
        pieces(ends, len, self.max_pitch).try_for_each(|piece| unsafe { self.copy_piece(direction, stream, piece) })?;
        self.wait_if_exclusive(stream).map(|()| token)
    }

    pub unsafe fn copy_piece(&self, direction: Direction, stream: Stream, piece: Rows) -> Result<()> {
        let Rows { to, from, width: len, rows, .. } = piece;
        let halves = |skip: usize, width: usize| Rows {
            to: to + skip,
            to_pitch: width,
            from: from + skip,
            from_pitch: width,
            width,
            rows: 2,
        };
        // SAFETY: the caller keeps the piece valid; the halves lie within the piece.
        unsafe {
            if rows > 1 {
                match self.driver.copy_rows(stream, piece) {
                    // Within a device, CUDA may refuse pitches that it did not choose itself.
                    Err(error) if error.code() == Some(code::INVALID_VALUE) => (0..rows).try_for_each(|row| {
                        self.driver.copy(stream, to + row * piece.to_pitch, from + row * piece.from_pitch, len)
                    }),
                    result => result,
                }
            } else if direction == Direction::Upload && self.switches_contexts() && (2..INLINE_UPLOAD).contains(&len) {
                self.driver.copy_rows(stream, halves(0, len / 2))?;
                if len % 2 == 1 { self.driver.copy_rows(stream, halves(len - 2, 1)) } else { Ok(()) }
            } else {
                self.driver.copy(stream, to, from, len)
            }
        }
    }
}
