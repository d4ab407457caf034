//! What messages keep while a GPU works for them.

use crate::memory::SharedMemory;
use crate::naming::{Peer, RequestId};
use crate::p2p::wire::Control;
use crate::report::Path;
use rankwire_datatype::Layout;
use rankwire_gpu::{Device, Fence, Imported, Pinned, Place, Scratch, Span, WorkToken};
use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

#[derive(Default)]
pub(crate) struct GpuWork {
    /// Oldest first.
    pub pending: VecDeque<Pending>,
    /// Gathered during a round of progress, to be launched as one.
    pub copies: Vec<IpcCopy>,
    pub delegated: VecDeque<Delegated>,
    pub short_sends: Vec<ShortSend>,
    /// The requests that wait for fences: a queue for each device that has any, oldest first.
    pub fenced: Vec<VecDeque<(Fence, RequestId)>>,
    /// For a profile's advice: the devices that buffers have been on, and the time that waits have spent behind a fence.
    pub devices: Vec<Device>,
    pub fenced_time: Duration,
}

impl GpuWork {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
            && self.copies.is_empty()
            && self.delegated.is_empty()
            && self.short_sends.is_empty()
            && self.fenced.is_empty()
    }

    pub fn after(&mut self, token: WorkToken, request: RequestId, then: Then) -> &mut Pending {
        self.pending.push_back(Pending { token, request, then, frees: None, holds: None });
        self.pending.back_mut().expect("it has just been pushed")
    }
}

/// GPU work that has been launched.
pub(crate) struct Pending {
    pub token: WorkToken,
    /// Fails if the work does.
    pub request: RequestId,
    pub then: Then,
    /// A staging cell of this peer's that the work reads.
    pub frees: Option<(Peer, u32)>,
    /// Other memory that the work uses.
    pub holds: Option<Box<dyn Any>>,
}

pub(crate) enum Then {
    /// Count bytes as dealt with.
    Advance(u64),
    /// Count bytes at both ends.
    Fin(u64, Path),
    /// Complete a request that is ending, however the work went.
    End(Option<Control>),
    /// Reuse the own staging cell for this peer, whose chunk will never be sent.
    Reuse(Peer, u32),
}

/// Another process's buffer, mapped here.
pub(crate) struct Mapped {
    pub memory: Imported,
    pub layout: Option<Layout>,
    pub offset: u64,
    pub onto: Device,
    pub is_on_other_gpu: bool,
}

impl Mapped {
    pub fn span(&self) -> Span<'_> {
        let (address, layout) = (self.memory.address(), self.layout.as_ref());
        Span { address, layout, offset: self.offset, place: Place::Device(self.onto) }
    }
}

/// A copy between a request's buffer and the other end's.
pub(crate) struct IpcCopy {
    pub request: RequestId,
    pub other: Mapped,
    pub len: u64,
}

/// A copy that the sender has been asked for, and that the receiver may still claim.
pub(crate) struct Delegated {
    pub request: RequestId,
    pub job: u32,
    pub since: Instant,
    /// Of the send buffer.
    pub handle: Box<[u8]>,
}

/// A short message that goes by rendezvous.
pub(crate) struct ShortSend {
    pub inner: RequestId,
    /// The program's.
    pub outer: RequestId,
    /// When progress first polled it. The wait for the receiver is timed from then.
    pub since: Option<Instant>,
    /// To the host, once the receiver is late.
    pub copy: Option<(Pinned, WorkToken)>,
    pub is_cancelled: bool,
}

/// A chunk of a send buffer that has been copied, or is being copied, to where it can leave from.
pub(crate) struct Staged {
    pub range: Range<u64>,
    /// `None` once the copy is done.
    pub token: Option<WorkToken>,
    pub memory: Staging,
}

pub(crate) enum Staging {
    Pinned(Pinned),
    /// With the packet that tells the peer of it.
    Cell(u32, Control),
}

/// Arriving bytes gather here, to go to the device in one copy.
pub(crate) struct Landing {
    pub block: Pinned,
    pub range: Range<u64>,
}

/// The staging cells between this rank and one peer. Each pair has its own, so no peer holds up another.
#[derive(Default)]
pub(crate) struct Cells {
    pub own_area: Option<SharedMemory>,
    pub peers_area: Option<SharedMemory>,
    /// A bit for each cell of the own area that is in use.
    pub filled: u32,
    pub on_device: [Option<Scratch>; 2],
}

impl Cells {
    /// Device cells are numbered from here.
    pub const FIRST_ON_DEVICE: u32 = u32::BITS;

    pub fn free(&mut self, cell: u32) {
        match cell.checked_sub(Self::FIRST_ON_DEVICE) {
            None => self.filled &= !(1 << cell),
            Some(cell) => self.on_device[cell as usize & 1] = None,
        }
    }
}
