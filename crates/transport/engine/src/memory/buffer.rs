//! A buffer: where a message's bytes lie, seen as one packed stream.

use rankwire_copy::{StorePolicy, copy_bytes, copy_non_temporal, exceeds_cache};
use rankwire_datatype::{Datatype, Layout};
use rankwire_gpu::{Place, Span};
use rankwire_ring::Packet;
use std::ops::Range;
use std::sync::Arc;

/// Packed bytes on the host, on their way into a buffer.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub start: *const u8,
    pub len: usize,
}

impl Piece {
    #[inline(always)]
    pub fn new(start: *const u8, len: usize) -> Self {
        Self { start, len }
    }

    #[inline(always)]
    pub fn of(packet: &Packet) -> Self {
        Self { start: packet.payload, len: packet.len }
    }

    #[inline(always)]
    pub fn first(self, len: usize) -> Self {
        Self { len: self.len.min(len), ..self }
    }
}

/// Making a buffer is the unsafe step; using it is then safe.
#[derive(Clone, Debug)]
pub struct Buffer {
    address: usize,
    len: u64,
    /// `None` when the bytes are one run from `address`.
    layout: Option<Arc<Layout>>,
    /// Where this buffer starts in its layout's packed stream.
    offset: u64,
    place: Place,
}

impl Buffer {
    pub const EMPTY: Self = Self { address: 0, len: 0, layout: None, offset: 0, place: Place::Host };

    /// `count` elements of `datatype` at `address`, taken to be host memory until `Engine::locate` says otherwise.
    ///
    /// # Safety
    /// Until every operation on this buffer and its clones has finished, its bytes stay allocated, nothing else
    /// writes them, and, if an operation writes them, nothing else reads them. Their number fits an `i64`.
    #[inline(always)]
    pub unsafe fn new(address: usize, count: u64, datatype: &Datatype) -> Self {
        let len = count * datatype.size();
        match datatype.dense(count) {
            Some(start) => Self { address: address.wrapping_add_signed(start as isize), len, ..Self::EMPTY },
            None => Self { address, len, layout: Some(datatype.layout().clone()), ..Self::EMPTY },
        }
    }

    /// # Safety
    /// As for `new`, and `place` is where the bytes are.
    #[inline(always)]
    pub unsafe fn bytes(address: usize, len: u64, place: Place) -> Self {
        Self { address, len, layout: None, offset: 0, place }
    }

    /// The first `len` packed bytes of `layout` repeated from `address`.
    ///
    /// # Safety
    /// As for `bytes`.
    pub unsafe fn with_layout(address: usize, len: u64, layout: Option<Arc<Layout>>, place: Place) -> Self {
        Self { address, len, layout, offset: 0, place }
    }

    /// The packed length.
    #[inline(always)]
    pub fn len(&self) -> u64 {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn place(&self) -> Place {
        self.place
    }

    #[inline(always)]
    pub fn is_on_host(&self) -> bool {
        self.place == Place::Host
    }

    #[inline(always)]
    pub(crate) fn set_place(&mut self, place: Place) {
        self.place = place;
    }

    /// Becomes a copy of `other`. Both are one run, so nothing is dropped or counted, and all stays in registers.
    #[inline(always)]
    pub(crate) fn copy_run(&mut self, other: &Self) {
        debug_assert!(self.layout.is_none() && other.layout.is_none());
        (self.address, self.len, self.place) = (other.address, other.len, other.place);
    }

    /// The first byte, if all are in one run.
    #[inline(always)]
    pub fn contiguous(&self) -> Option<usize> {
        self.layout.is_none().then_some(self.address)
    }

    /// The address of the first packed byte, which unlike the base of a layout is always inside the allocation.
    #[inline(always)]
    pub fn first_byte(&self) -> usize {
        let start = self.layout.as_ref().and_then(|layout| layout.runs(self.offset, 1).next());
        self.address.wrapping_add_signed(start.map_or(0, |(displacement, _)| displacement as isize))
    }

    /// The bytes touched, relative to `span(0).address`.
    pub fn byte_range(&self) -> Range<i64> {
        self.layout.as_ref().map_or(0..self.len as i64, |layout| layout.span(self.offset + self.len))
    }

    /// A part of the packed stream.
    #[inline]
    pub fn part(&self, range: Range<u64>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        let Span { address, offset, .. } = self.span(range.start);
        Self { address, len: range.end - range.start, layout: self.layout.clone(), offset, place: self.place }
    }

    /// The packed stream from `at`, as `Gpus` takes it.
    #[inline]
    pub fn span(&self, at: u64) -> Span<'_> {
        match self.layout.as_deref() {
            None => Span { address: self.address + at as usize, layout: None, offset: 0, place: self.place },
            layout => Span { address: self.address, layout, offset: self.offset + at, place: self.place },
        }
    }

    /// Copies `len` packed bytes from `at` to `out`.
    ///
    /// # Safety
    /// The buffer is on the host and holds that range; `out` is writable for `len` bytes.
    #[inline(always)]
    pub unsafe fn read(&self, at: u64, out: *mut u8, len: usize) {
        debug_assert!(self.is_on_host() && at + len as u64 <= self.len);
        // SAFETY: the range is within the buffer, whose bytes stay valid while an operation uses them.
        unsafe {
            match &self.layout {
                None => copy_bytes((self.address + at as usize) as *const u8, out, len),
                Some(layout) => layout.pack(self.address as *const u8, self.offset + at, out, len),
            }
        }
    }

    /// As `read`, into memory that another core reads next.
    ///
    /// # Safety
    /// As for `read`.
    #[inline(always)]
    pub(crate) unsafe fn read_for_peer(&self, at: u64, out: *mut u8, len: usize, stores: &mut StorePolicy) {
        // SAFETY: the range is within the buffer, and `gather` asks only for parts of it.
        unsafe {
            match self.contiguous() {
                Some(start) => stores.copy((start + at as usize) as *const u8, out, len),
                None => stores.gather(out, len, |from, out, len| self.read(at + from as u64, out, len)),
            }
        }
    }

    /// Copies `len` bytes from `input` to the packed stream at `at`.
    ///
    /// # Safety
    /// The buffer is on the host and holds that range; `input` is readable for `len` bytes.
    #[inline(always)]
    pub unsafe fn write(&self, at: u64, input: *const u8, len: usize) {
        debug_assert!(self.is_on_host() && at + len as u64 <= self.len);
        // SAFETY: the range is within the buffer, whose bytes stay valid while an operation uses them.
        unsafe {
            match &self.layout {
                None => copy_bytes(input, (self.address + at as usize) as *mut u8, len),
                Some(layout) => layout.unpack(self.address as *mut u8, self.offset + at, input, len),
            }
        }
    }

    /// As `write`, for one piece of a transfer of `total` bytes.
    ///
    /// # Safety
    /// As for `write`.
    #[inline(always)]
    pub(crate) unsafe fn write_piece(&self, at: u64, Piece { start, len }: Piece, total: u64) {
        // SAFETY: the range is within the buffer, which no one else touches while an operation writes it.
        unsafe {
            match self.contiguous().map(|address| (address + at as usize) as *mut u8) {
                Some(to) if exceeds_cache(total) => copy_non_temporal(start, to, len),
                Some(to) => copy_bytes(start, to, len),
                None => self.write(at, start, len),
            }
        }
    }

    /// Copies `bytes` to the start of the packed stream, if this is on the host and holds them.
    #[inline]
    pub(crate) fn try_fill(&self, bytes: &[u8]) -> bool {
        let fits = self.is_on_host() && bytes.len() as u64 <= self.len;
        if fits {
            // SAFETY: checked above.
            unsafe { self.write(0, bytes.as_ptr(), bytes.len()) };
        }
        fits
    }

    /// Copies the whole of a host buffer to `out`, which is as long.
    pub(crate) fn copy_to_slice(&self, out: &mut [u8]) {
        assert!(self.is_on_host() && out.len() as u64 == self.len);
        // SAFETY: checked above.
        unsafe { self.read(0, out.as_mut_ptr(), out.len()) }
    }

    /// Copies all of `from` to the start of this buffer. Both are on the host.
    #[inline]
    pub(crate) fn fill_from(&self, from: &Self) {
        assert!(self.is_on_host() && from.is_on_host() && from.len <= self.len);
        // SAFETY: checked above; the buffers' makers vouch for the bytes.
        unsafe {
            match (self.contiguous(), from.contiguous()) {
                (Some(to), Some(from)) if to == from => {}
                (_, Some(start)) => self.write_piece(0, Piece::new(start as *const u8, from.len as usize), from.len),
                (Some(start), None) => from.read(0, start as *mut u8, from.len as usize),
                (None, None) => {
                    let mut piece = std::mem::MaybeUninit::<[u8; 8192]>::uninit();
                    for at in (0..from.len).step_by(size_of_val(&piece)) {
                        let len = (from.len - at).min(size_of_val(&piece) as u64) as usize;
                        from.read(at, piece.as_mut_ptr().cast(), len);
                        self.write(at, piece.as_ptr().cast(), len);
                    }
                }
            }
        }
    }
}
