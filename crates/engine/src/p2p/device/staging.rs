//! Packets to and from device buffers, by way of pinned host blocks. This works on every GPU and transport.

use super::Then;
use crate::memory::{Buffer, copy_bytes};
use crate::p2p::RequestId;
use crate::p2p::outbox::Outflow;
use crate::{Engine, Result};
use rankwire_gpu::{Pinned, Place, Ticket};
use std::collections::VecDeque;
use std::ops::Range;

/// No shorter than an eager message, which is fetched whole before its envelope leaves.
const BLOCK: u64 = 512 << 10;
const BLOCKS_AHEAD: usize = 3;

struct Fetch {
    block: Pinned,
    range: Range<u64>,
    /// `None` once done.
    ticket: Option<Ticket>,
}

/// The next parts of a send buffer, on their way to the host.
#[derive(Default)]
pub(crate) struct Staging(VecDeque<Fetch>);

impl Staging {
    /// The first block and the range that it holds, once `is_fetched`.
    pub fn front(&self) -> (Buffer, Range<u64>) {
        let Fetch { block, range, .. } = &self.0[0];
        (host_view(block, range.end - range.start), range.clone())
    }
}

/// Arriving bytes gather here, to go to the device in one copy.
pub(crate) struct Landing {
    block: Pinned,
    range: Range<u64>,
}

fn host_view(block: &Pinned, len: u64) -> Buffer {
    // SAFETY: each user of a view holds the block for as long, and asked for at least `len` bytes.
    unsafe { Buffer::bytes(block.address(), len, Place::Host) }
}

impl Engine {
    /// Starts fetching the flow's first bytes, if they are on a device.
    #[inline]
    pub(crate) fn prefetched(&mut self, mut flow: Outflow) -> Result<Outflow> {
        self.fetch_ahead(&mut flow).map(|()| flow)
    }

    /// Whether the flow's next bytes can be read on the host.
    #[inline]
    pub(crate) fn is_fetched(&mut self, flow: &mut Outflow) -> Result<bool> {
        self.fetch_ahead(flow)?;
        let Some(fetch) = flow.staging.as_mut().and_then(|staging| staging.0.front_mut()) else { return Ok(true) };
        if let Some(ticket) = fetch.ticket
            && self.is_done(ticket)?
        {
            fetch.ticket = None;
        }
        Ok(fetch.ticket.is_none())
    }

    #[inline]
    fn fetch_ahead(&mut self, flow: &mut Outflow) -> Result<()> {
        let Place::Device(device) = self.p2p.requests[flow.request].buffer.place() else { return Ok(()) };
        if flow.range.is_empty() {
            return Ok(());
        }
        let fetches = &mut flow.staging.get_or_insert_default().0;
        fetches.pop_front_if(|fetch| fetch.range.end <= flow.range.start);
        while fetches.len() < BLOCKS_AHEAD {
            let start = fetches.back().map_or(flow.range.start, |fetch| fetch.range.end);
            let range = start..flow.range.end.min(start + BLOCK);
            if range.is_empty() {
                break;
            }
            let block = self.gpus.pinned(device, (range.end - start) as usize)?;
            let from = self.p2p.requests[flow.request].buffer.part(range.clone());
            let ticket = self.stage(&host_view(&block, from.len()), &from)?;
            fetches.push_back(Fetch { block, range, ticket });
        }
        Ok(())
    }

    /// Takes the next bytes of a message for a device buffer. They come in order.
    ///
    /// # Safety
    /// `bytes` is readable for `len`.
    #[inline(never)]
    pub(crate) unsafe fn land_on_device(
        &mut self,
        id: RequestId,
        mut at: u64,
        mut bytes: *const u8,
        len: usize,
    ) -> Result<()> {
        let end = at + len as u64;
        while at < end {
            let request = &mut self.p2p.requests[id];
            let Place::Device(device) = request.buffer.place() else { break };
            let landing = match request.extra.as_mut().and_then(|extra| extra.landing.take()) {
                Some(landing) => landing,
                None => {
                    let range = at..request.status.len.min(at + BLOCK);
                    Landing { block: self.gpus.pinned(device, (range.end - at) as usize)?, range }
                }
            };
            let fits = (landing.range.end.min(end) - at) as usize;
            let to = landing.block.address() + (at - landing.range.start) as usize;
            // SAFETY: the block holds its range, and the caller vouches for `bytes`.
            unsafe { copy_bytes(bytes, to as *mut u8, fits) };
            (at, bytes) = (at + fits as u64, bytes.wrapping_add(fits));
            if at < landing.range.end {
                request.extra().landing = Some(landing);
                break;
            }
            let to = request.buffer.part(landing.range);
            if let Some(ticket) = self.stage(&to, &host_view(&landing.block, to.len()))? {
                self.after(ticket, id, Then::Advance(to.len(), None), Some(Box::new(landing.block)));
            }
        }
        Ok(())
    }
}
