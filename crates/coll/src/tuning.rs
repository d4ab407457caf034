//! Every size at which a collective changes its way. None of them changes a result.

use rankwire_board::Tuning;
use rankwire_engine::{Race, one_way_room};
use rankwire_os::cpus::{SHORT_LAP, favours_rotation, lap_bytes};
use rankwire_plan::Thresholds;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub const PLANS: Thresholds = Thresholds {
    few_ranks: 4,
    window: 32,
    bundled_block: KIB,
    bundled_total: 64 * KIB,
    broadcast_piece: 512 * KIB,
    sliced_fold: 32 * KIB,
    halving: 64 * KIB,
    reduction_piece: 8 * MIB,
};

/// The most heap memory that is kept for the next call.
pub const SPARE_HEAP: usize = 16 * MIB;
/// A user's operator gets at most this much at a time, or one element.
pub const USER_FOLD_BYTES: usize = 256 * KIB;
/// From this size, a plan on GPU buffers keeps its scratch on the GPU and folds there.
pub const FOLD_ON_DEVICE: usize = 256 * KIB;

/// A communicator gets a board once its calls have cost about as much as making one. A call counts one, and one more
/// for each `WARM_UP_BYTES`; an all-to-all counts that for each rank.
pub const WARM_UP: usize = 32;
pub const WARM_UP_BYTES: usize = 8 * KIB;
/// The same, after a board could not be made.
pub const WARM_UP_AGAIN: usize = 4096;

/// The ring that a rank asks for when its other boards hold `held` bytes for it, or 0 for no board.
pub fn ring_bytes(members: usize, held: usize) -> usize {
    let least = (512 * members).max(64 * KIB);
    let good = match members {
        ..=2 => SHORT_LAP,
        3..=32 => MIB,
        _ => least.max(256 * KIB),
    };
    let best = if members == 2 && held == 0 { lap_bytes() } else { good };
    [(best, 3 * MIB + 512 * KIB), (least, 5 * MIB)]
        .into_iter()
        .find(|(ring, cap)| held + ring <= *cap)
        .map_or(0, |it| it.0)
}

/// Whether a ring is long for the sake of `lap_bytes`. It goes by what the members have agreed, as they must act alike.
fn is_long(members: usize, ring_bytes: usize) -> bool {
    members == 2 && ring_bytes > SHORT_LAP
}

/// When ranks outnumber cores, a round costs a hand-off of each core: so fewer rounds, and larger pieces.
pub fn board(members: usize, ring_bytes: usize, crowded: bool) -> Tuning {
    let (whole_fold, least_piece) = match (members, crowded) {
        (_, true) => (128 * KIB / members, 256 * KIB),
        (2, false) => (64 * KIB, 16 * KIB),
        (_, false) => ((8 * KIB / members).max(48), 8 * KIB),
    };
    Tuning {
        ring_bytes,
        trays: if members == 2 && ring_bytes >= SHORT_LAP { 8 } else { 0 },
        rotates_trays: favours_rotation(),
        pieces: if crowded { 1 } else { 8 },
        least_piece,
        most_piece: if crowded { 256 * KIB } else { 32 * KIB },
        whole_fold,
        streaming: rankwire_os::cpus::cache_size(3).map_or(16 * MIB, |bytes| bytes / 2).clamp(4 * MIB, 48 * MIB),
        cached_broadcast: one_way_room(),
        shortest_lap: 32 * KIB,
        whole_lap_from: if is_long(members, ring_bytes) { 4 * KIB } else { usize::MAX },
        write_ahead: if crowded { 0 } else { 2 * KIB },
    }
}

/// From this size of block, an exchange on a board may copy its blocks straight between the processes.
pub const DIRECT_BLOCK: usize = 8 * KIB;

/// That copy against the ring. There is one for each form and power of two of the block size.
pub type DirectRace = Race<2>;

/// The ring must go round once before it is timed. On many cores, calls that are timed one by one favour it more
/// than a run of calls does, so there it must win clearly.
pub fn direct_race(members: usize, crowded: bool, block: usize) -> DirectRace {
    let lap = MIB.div_ceil(block * (members - 1)).min(16);
    Race::new(if members == 2 || crowded { 1.1 } else { 0.8 }, 8..4096).starting_after(2).with_warm_up(lap as u32)
}

/// A gather's root looks for blocks up to this size in turn, before it posts receives.
pub const AWAITED_BLOCK: u64 = 4 * KIB as u64;

/// On a board, a side that is on a GPU or has gaps is staged through host memory, this much at a time.
pub const HOST_SEGMENT: usize = 8 * MIB;
/// From this size of its larger side, a call on a board first asks whether all the buffers are on GPUs.
pub const DEVICE_WORK: usize = 64 * KIB;
/// Past this size, GPU memory that cannot be exported goes through our own. Up to it, two trips over the bus are
/// faster than the two context switches.
pub const DEVICE_STAGING: usize = 3 * MIB;
/// How much of a side the GPU works on at a time, which bounds that staging.
pub const DEVICE_SEGMENT: usize = 64 * MIB;
