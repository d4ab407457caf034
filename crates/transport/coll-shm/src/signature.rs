//! What the members of a call must agree on. Every post carries its writer's signature, and every reader compares it.

/// 44 bits: a kind, to which this crate gives no meaning, and the call's length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature(pub(crate) u64);

const LENGTH_BITS: u32 = 20;
/// Lengths from here up are reduced modulo a prime.
const EXACT: usize = 1 << (LENGTH_BITS - 1);
const PRIME: usize = EXACT - 19;

impl Signature {
    pub const KIND_BITS: u32 = 24;
    /// Of a member that will not make this call on the segment. No call has its kind.
    pub const DECLINED: Signature = Signature::new((1 << Self::KIND_BITS) - 1, 0);
    /// Of one that proposes another way, and declines unless all do.
    pub const PROPOSAL: Signature = Signature::new(Self::DECLINED.kind(), 1);

    #[inline(always)]
    pub const fn new(kind: u32, len: usize) -> Signature {
        debug_assert!(kind >> Self::KIND_BITS == 0);
        let len = if len < EXACT { len } else { EXACT + len % PRIME };
        Signature((kind as u64) << LENGTH_BITS | len as u64)
    }

    #[inline(always)]
    pub const fn kind(self) -> u32 {
        (self.0 >> LENGTH_BITS) as u32
    }

    /// `None` if it is too long to be told exactly.
    #[inline(always)]
    pub fn length(self) -> Option<usize> {
        Some(self.0 as usize % (1 << LENGTH_BITS)).filter(|&len| len < EXACT)
    }
}
