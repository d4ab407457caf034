//! The constants and arguments of crates/device/gpu/kernels/stream*.cu, which explain them.

use bytemuck::{Pod, Zeroable};

pub const MAX_PEERS: usize = 16;
pub const MAX_CHANNELS: u32 = 128;
pub const MAX_TRANSFERS: usize = 128;
pub const SAVED_STATES: u16 = 16 << 10;
pub const EAGER_BYTES: u64 = 32 << 10;
pub const WINDOW_BYTES: u64 = 256 << 10;
pub const LEAST_PIECE: u64 = 8 << 10;
pub const LANES: usize = 17;
/// That one kernel can use.
pub const MAX_LANES: usize = 64;
const RING_SLOTS: usize = 2;
const INBOX_SLOTS: usize = 4;
/// The start of an area, which must be zero at first.
pub const AREA_HEADER: usize = 8192 + MAX_PEERS * (LANES * 64 + MAX_CHANNELS as usize * 128);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct GroupArguments {
    pub me: u32,
    pub peers: u32,
    pub channels: u32,
    pub chunk: u32,
    pub launch: u32,
    pub is_one_gpu: u32,
    pub own_area: u64,
    pub own_control: u64,
    pub areas: [u64; MAX_PEERS],
    pub controls: [u64; MAX_PEERS],
}

impl GroupArguments {
    pub fn area_bytes(&self) -> usize {
        let (peers, slot) = (self.peers as usize, (self.channels * self.chunk) as usize);
        let for_each_peer = LANES * EAGER_BYTES as usize + RING_SLOTS * slot;
        AREA_HEADER
            + 16 * usize::from(SAVED_STATES)
            + peers * for_each_peer
            + peers.saturating_sub(1) * INBOX_SLOTS * slot
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Transfer {
    pub address: u64,
    pub offset: u64,
    pub layout: u64,
    pub len: u64,
    pub tag: i32,
    pub job: u32,
    pub saved: u16,
    pub peer: u8,
    /// 0 if the kernel moves no bytes, since the buffer is on the host.
    pub unit: u8,
    pub flags: u8,
    pub lane: u8,
    pub next: u8,
    pub allocation: u8,
}

impl Transfer {
    pub const NONE: u8 = u8::MAX;
    pub const SENDS: u8 = 1;
    pub const AWAITED: u8 = 2;
    pub const BY_PROXY: u8 = 4;
    pub const STARTED: u8 = 8;
    pub const KEEPS_STATE: u8 = 16;
    pub const HAS_STATE: u8 = 32;
    pub const REPORTS: u8 = 64;
    pub const REPORTS_IF_SHORT: u8 = 128;

    pub fn is(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct MessagesArguments {
    pub group: GroupArguments,
    pub count: u32,
    pub lanes: u16,
    pub is_simple: u16,
    pub elsewhere: u64,
    pub first_in_lane: [u8; MAX_LANES],
    pub here: [Transfer; 12],
}

/// Consecutive bytes that the GPU can reach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Run {
    pub address: u64,
    pub len: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CollectiveArguments {
    pub group: GroupArguments,
    pub steps: u32,
    pub piece: u32,
    pub signature: u32,
    pub how: u32,
    pub first_operand: u32,
    pub operands: u32,
    pub forwards: u32,
    pub forward_to: u32,
    pub team_bits: u32,
    pub padding: u32,
    pub result: Run,
    pub sent: [Run; MAX_PEERS],
    pub received: [Run; MAX_PEERS],
}
