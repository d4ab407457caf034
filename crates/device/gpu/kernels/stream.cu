// What the two kernels of calls in a stream share. crates/mpi/stream/src/abi.rs mirrors the constants and arguments.
//
// Each rank has an area of device memory and a control block in pinned host memory, and maps those of the node's other
// ranks. A kernel only ever writes to another rank's area, and polls its own: writes are what PCIe does well, and no
// atomic operation crosses a link.

enum : u32 { MAX_PEERS = 16, MAX_CHANNELS = 128, MAX_TRANSFERS = 128, SAVED_STATES = 16 << 10 };
enum : u32 { LANES = 17, MAX_LANES = 64, EAGER_BYTES = 32 << 10, RING_SLOTS = 2, WINDOW_BYTES = 256 << 10 };

// Offsets in a control block. Only the host writes those before REQUEST.
namespace control {
enum : u64 {
    PROXY_LOCK = 0,  // A robust mutex, which the operating system marks when the process dies.
    FLAGS = 64,
    SENT = 128,      // For each peer, how many messages the proxy has sent it.
    RECEIVES = 256,  // For each peer, how many receives from it the proxy has posted (high half) and completed.
    ANSWERED = 384,
    ANSWER = 392,
    COMPLETIONS = 400,
    REQUEST = 512,  // Its number, kind and job, and argument.
    FINISHED = 576,
    FAILURE = 584,
    ADDRESSES = 4096,  // For each allocation that this rank sends from, and each peer: where that has mapped it.
    LANE_FLAGS = 16384,  // A copy of FLAGS for each lane. Reads of one host address by several blocks take turns.
    WINDOWS = LANE_FLAGS + MAX_LANES * 128,
};
enum : u64 { OWNER_DIED = 1 << 30 };
enum : u64 { HAS_PLAIN_CALLS = 1, STOP = 2, PROXY_HAS_MESSAGES = 4, ONE_WILDCARD = 8 };
enum : u64 { STOPPED = 1, DISAGREES = 2 };
}  // namespace control

// Offsets in an area. Other ranks write in those from MAILBOXES to SAVED, and from EAGER on.
namespace area {
enum : u64 {
    BLOCKS_ENDED = 0,
    ABORTED = 8,
    RING_LOCKS = 128,
    STEPS = 1024,
    LANE_WORDS = 2048,
    TRANSFERS = 4096,
    MAILBOXES = 8192,
    FLAGS = MAILBOXES + MAX_PEERS * LANES * 64,
    SAVED = FLAGS + MAX_PEERS * MAX_CHANNELS * 128,
    EAGER = SAVED + SAVED_STATES * 16,
};
enum Flag : u64 { FILLED = 0, EMPTIED = 32, STEP = 64 };
}  // namespace area

// The ranks of a communicator that are on this node. A channel is one thread block's share of the buffers.
struct Group {
    u32 me, peers, channels, chunk;
    u32 launch;  // Reported to the host at the end; 0 in a graph.
    u32 is_one_gpu;
    u64 own_area, own_control;
    u64 areas[MAX_PEERS], controls[MAX_PEERS];

    DEVICE void fence() const { is_one_gpu ? fence_gpu() : fence_system(); }

    // Each of these is an offset in the area of the rank that reads, and `writer` is the other rank.
    DEVICE u64 mailbox(u32 writer, u32 lane) const { return area::MAILBOXES + (writer * LANES + lane) * 64; }
    DEVICE u64 flag(u32 writer, u32 channel, area::Flag kind) const { return area::FLAGS + (writer * MAX_CHANNELS + channel) * 128 + kind; }
    DEVICE u64 eager(u32 writer, u32 lane) const { return area::EAGER + (writer * LANES + lane) * EAGER_BYTES; }
    DEVICE u64 ring(u32 writer, u32 channel, u32 slot) const { return eager(peers, 0) + ((writer * channels + channel) * RING_SLOTS + slot) * chunk; }
    DEVICE u64 inbox(u32 reader, u32 writer, u32 channel, u32 slot) const {
        return ring(peers, 0, 0) + (((writer - (writer > reader)) * channels + channel) * 4 + slot) * chunk;
    }

    // Whether a wait can never end: this process or another has died, or a call has failed.
    DEVICE bool must_stop() const {
        u64 lock = load(own_control + control::PROXY_LOCK), flags = load(own_control + control::FLAGS);
        return (lock & control::OWNER_DIED) | (flags & control::STOP);
    }

    DEVICE void fail(u64 cause, u32 peer) const { store(own_control + control::FAILURE, cause | peer << 8); }

    DEVICE void report_end() const {
        if (launch) store(own_control + control::FINISHED, launch);
    }
};
