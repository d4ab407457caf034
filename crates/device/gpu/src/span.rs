//! Where memory is, and one end of a copy.

use rankwire_datatype::Layout;

/// A GPU, as this process reaches it. Two contexts on one GPU are two devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Device(pub(crate) u32);

/// Managed memory is on a device; pinned memory is on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Host,
    Device(Device),
}

impl Place {
    #[inline]
    pub fn device(self) -> Option<Device> {
        match self {
            Self::Host => None,
            Self::Device(device) => Some(device),
        }
    }
}

/// Bytes of a packed stream, from `offset` on. With no layout, the stream lies at `address` as it is.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    pub address: usize,
    pub layout: Option<&'a Layout>,
    pub offset: u64,
    pub place: Place,
}

impl Span<'_> {
    pub fn plain(address: usize, place: Place) -> Self {
        Self { address, layout: None, offset: 0, place }
    }

    pub fn skip(self, len: u64) -> Self {
        Self { offset: self.offset + len, ..self }
    }

    /// The same `len` bytes, with neither layout nor offset if they are consecutive.
    pub(crate) fn simplified(self, len: u64) -> Self {
        match self.runs(len).next() {
            Some((address, run)) if run == len => Self::plain(address, self.place),
            _ => self,
        }
    }

    /// The address and length of each run of `len` bytes.
    pub(crate) fn runs(self, len: u64) -> impl Iterator<Item = (usize, u64)> {
        let whole = self.layout.is_none().then_some((self.offset as i64, len));
        let parts = self.layout.into_iter().flat_map(move |layout| layout.runs(self.offset, len));
        whole.into_iter().chain(parts).map(move |(start, len)| (self.address.wrapping_add(start as usize), len))
    }

    /// The largest power of two, up to 16, that divides the address and length of every run.
    pub fn unit(self) -> u64 {
        1 << (self.address as u64 | self.offset | self.layout.map_or(0, Layout::alignment) | 16).trailing_zeros()
    }

    /// Copies `len` bytes from this host span to `out`.
    ///
    /// # Safety
    /// Both are valid, and they do not overlap.
    pub(crate) unsafe fn pack(self, out: usize, len: u64) {
        let (base, out, len) = (self.address as *const u8, out as *mut u8, len as usize);
        // SAFETY: the span holds `len` bytes on the host, and `out` has room for them.
        unsafe {
            match self.layout {
                Some(layout) => layout.pack(base, self.offset, out, len),
                None => out.copy_from(base.add(self.offset as usize), len),
            }
        }
    }

    /// Copies `len` bytes from `input` to this host span.
    ///
    /// # Safety
    /// Both are valid, and they do not overlap.
    pub(crate) unsafe fn unpack(self, input: usize, len: u64) {
        // SAFETY: the span has room for `len` bytes on the host, and `input` holds them.
        unsafe {
            match self.layout {
                Some(layout) => layout.unpack(self.address as *mut u8, self.offset, input as *const u8, len as usize),
                None => Self::plain(input, Place::Host).pack(self.address + self.offset as usize, len),
            }
        }
    }
}
