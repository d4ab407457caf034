//! Every size at which a collective changes its way. None of them changes a result.

use rankwire_coll_shm::Tuning;
use rankwire_copy::{Autotuner, CopyPolicy, SHORT_LAP, one_way_room};
use rankwire_plan::Thresholds;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub const PLANS: Thresholds = Thresholds::TUNED;

/// The most heap memory that is kept for the next call.
pub const SPARE_HEAP: usize = 16 * MIB;
/// A user's operator gets at most this much at a time, or one element.
pub const USER_FOLD_BYTES: usize = 256 * KIB;
/// From this size, a plan on GPU buffers keeps its scratch on the GPU and folds there.
pub const FOLD_ON_DEVICE: usize = 256 * KIB;

/// A blocking call that has polled this often starts to look for signs that its ranks disagree.
pub const POLLS_BEFORE_DOUBT: u64 = 16;
/// A task with no more requests than this checks each message as it arrives.
pub const WATCHED_REQUESTS: usize = 64;

/// A short nonblocking call looks this often for the others' posts as it starts, which takes about as long as making and
/// running the task that it may so avoid.
pub const LOOKS_AT_START: u32 = 500;
/// A task polls the segment for this many rounds of progress before it asks to be woken.
pub const POLLS_BEFORE_WATCHING: u32 = 64;

/// A communicator gets its segment after a synchronising call, once it has made so many calls; or after a long
/// broadcast or reduction whose bytes, times the calls so far, reach `SEGMENT_BYTES`.
pub const CALLS_BEFORE_SEGMENT: u64 = 4;
pub const NONBLOCKING_CALLS_BEFORE_SEGMENT: u64 = 2;
pub const SEGMENT_BYTES: usize = 256 * KIB;
/// The calls until the next try, after a segment could not be made.
pub const CALLS_UNTIL_RETRY: u64 = 4096;
/// Messages of this size wait for their receives, so such a call loses nothing by waiting for all ranks.
pub const SYNCHRONISING_BYTES: usize = 32 * KIB + 1;

/// The ring that a rank asks for when its other segments have rings of `held` bytes, or 0 for no segment. A ring costs
/// memory only as far as it is used.
pub fn ring_bytes(members: usize, held: usize, longest: usize) -> usize {
    let least = (512 * members).max(64 * KIB);
    let best = match members {
        ..=2 if held < 4 * MIB => CopyPolicy::current().lap_bytes(),
        ..=2 => SHORT_LAP,
        3..=32 => MIB,
        _ => least.max(256 * KIB),
    };
    let wanted = longest.min(best).next_power_of_two().clamp(least, best);
    [(wanted, 8 * MIB), (least, 12 * MIB)].into_iter().find(|(ring, cap)| held + ring <= *cap).map_or(0, |it| it.0)
}

/// When ranks outnumber cores, a round costs a hand-off of each core: so fewer rounds, and larger pieces.
pub fn segment(members: usize, ring_bytes: usize, is_oversubscribed: bool) -> Tuning {
    let (whole_fold, least_piece) = match (members, is_oversubscribed) {
        (_, true) => (128 * KIB / members, 256 * KIB),
        (2, false) => (64 * KIB, 16 * KIB),
        (_, false) => ((8 * KIB / members).max(48), 8 * KIB),
    };
    let shared_cache = rankwire_os::cpus::cache_size(3);
    Tuning {
        ring_bytes,
        bounce_buffers: if members == 2 && ring_bytes >= SHORT_LAP { 8 } else { 0 },
        pieces: if is_oversubscribed { 1 } else { 8 },
        least_piece,
        most_piece: if is_oversubscribed { 256 * KIB } else { 32 * KIB },
        whole_fold,
        non_temporal_from: shared_cache.map_or(16 * MIB, |bytes| bytes / 2).clamp(4 * MIB, 48 * MIB),
        cached_broadcast: one_way_room(),
        shortest_lap: 32 * KIB,
        // Such a ring is long in order to outgrow a core's cache, which it does only if all of it is used.
        whole_lap_from: if members == 2 && ring_bytes > SHORT_LAP { 4 * KIB } else { usize::MAX },
        prefetch_below: if is_oversubscribed { 0 } else { 2 * KIB },
    }
}

/// From this size of block, an alltoall may copy its blocks straight between the processes.
pub const CMA_BLOCK: usize = 8 * KIB;

/// That copy against the ring, which must go round once before it is timed. On many cores, calls that are timed one by
/// one favour the ring more than a run of calls does, so there it must win clearly.
pub fn cma_tuner(members: usize, is_oversubscribed: bool, block: usize) -> Autotuner<2> {
    let lap = MIB.div_ceil(block * (members - 1)).min(16);
    let margin = if members == 2 || is_oversubscribed { 1.1 } else { 0.8 };
    Autotuner::new(margin, 8..4096).starting_after(2).with_warm_up(lap as u32)
}

/// A nonblocking call has read an input of up to this size when it returns.
pub const COPIED_AT_START: u64 = KIB as u64;
/// A nonblocking call whose blocks go straight to their ranks sends them without a plan, if its buffers are shorter than
/// this. A longer one leaves even its own copy to a task, which the progress thread may run.
pub const DIRECT_AT_START: u64 = 256 * KIB as u64;
/// A nonblocking call looks this often for a short message as it starts. Each look is followed by a pause.
pub const MESSAGE_LOOKS_AT_START: u32 = 12;
/// A call without a plan looks for blocks up to this size in turn, before it posts receives.
pub const AWAITED_BLOCK: u64 = 4 * KIB as u64;

/// On a segment, a side that is on a GPU or has gaps is staged through host memory, this much at a time.
pub const HOST_PART: usize = 8 * MIB;
/// From this size of its larger side, a call on a segment first asks whether all the buffers are on GPUs.
pub const DEVICE_WORK: usize = 64 * KIB;
/// Below it, ranks whose buffers are there propose the GPUs. If not all do, they stop until a call whose number is a
/// multiple of this, so that they start again together.
pub const PROPOSAL_PERIOD: u64 = 256;
/// A send of this size from a GPU waits for its receive, so the root of a broadcast may wait for all too.
pub const DEVICE_BROADCAST: usize = 8 * KIB + 1;
/// A rank stages this much in the time that a worker takes to ask the driver for one copy.
pub const BYTES_FOR_A_DRIVER_CALL: usize = 32 * KIB;
/// Past this size, GPU memory that cannot be exported goes through our own. Up to it, two trips over the bus are
/// faster than the two context switches.
pub const DEVICE_STAGING: usize = 3 * MIB;
/// How much of a side the GPU works on at a time, which bounds that staging.
pub const DEVICE_PART: usize = 64 * MIB;
