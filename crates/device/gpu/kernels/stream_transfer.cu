// What the blocks of stream_messages share: its arguments, and the words by which they signal each other.

// One send or receive, or another job of the proxy's.
struct Transfer {
    u64 address;
    u64 offset;  // In the layout; with none, in the allocation.
    u64 layout, len;
    u32 tag, job;
    u16 saved;  // Where its state is kept between kernels, if it KEEPS_STATE.
    u8 peer, unit, flags;
    u8 lane, next;  // `next` is the lane's next transfer.
    u8 allocation;  // A send's row of control::ADDRESSES.

    enum : u8 { NONE = 255 };
    enum : u8 {
        SENDS = 1, AWAITED = 2, BY_PROXY = 4, STARTED = 8, KEEPS_STATE = 16, HAS_STATE = 32,
        REPORTS = 64,            // The proxy is told a receive's length.
        REPORTS_IF_SHORT = 128,  // The same, unless it filled its buffer.
    };

    struct Layout {
        u64 address;
        DEVICE u64 operator[](u64 i) const { return load_read_only(at<const u64>(address + 8 * i)); }
    };

    OUTLINED void copy_with_gaps(u32 thread, u32 threads, u64 layout, u64 address, u64 position, u64 other, u32 bytes, u32 width, bool sends) {
        LOOP (u32 done = thread * width; done < bytes; done += threads * width) {
            const u64 own = seek(Layout{layout}, address, position + done);
            copy_unit(sends ? other + done : own, sends ? own : other + done, width);
        }
    }

    // Between the packed bytes from `position` on and consecutive ones at `other`.
    template <int DEPTH = 4> DEVICE void copy(Team team, u64 position, u64 other, u32 bytes) const {
        const bool sends = flags & SENDS;
        const u32 low_bits = unit | bytes | other;
        if (layout) copy_with_gaps(team.thread, team.threads, layout, address, offset + position, other, bytes, low_bits & -low_bits, sends);
        else copy_among<DEPTH>(team, sends ? other : address + position, sends ? address + position : other, bytes);
    }
};

enum TransferState : u8 { NEW, IN_LANE, MOVING, FOR_PROXY, AT_PROXY, DONE, RECEIVED_HERE };

// What a lane tells the supervisor. Above these is the transfer that it has on offer.
namespace lane_status {
enum : u32 { AWAITED_DONE = 1, ENDED = 2, HAS_RECORDS = 4, WANTS_CHECK = 8, WANTS_PROXY = 16, SHORT_ON_OFFER = 32, BLOCKS_OTHERS = 64 };
}

// What the supervisor tells a lane. GO answers WANTS_CHECK.
enum LaneOrder : u32 { NO_ORDER, GO, QUIT, ABORT };

struct MessagesArguments {
    Group group;
    u32 count;
    u16 lanes;
    u16 is_simple;  // All transfers are new and awaited, and none is for the proxy or REPORTS.
    u64 elsewhere;  // The transfers, if there are more than fit in the launch.
    u8 first_in_lane[MAX_LANES];

    // Each transfer has four words. The first two command the channels: its source is the number of a flow through the
    // rings, or the sender's buffer with MAPPED, or UNUSED. The channels count themselves in the third. A lane leaves the
    // fourth 0 if all went as expected, and else records LEFT, or the length plus one.
    enum Field : u32 { LENGTH = 0, SOURCE = 8, CHANNELS_DONE = 16, RECORD = 24 };
    enum : u64 { MAPPED = 1ull << 63, UNUSED = ~0ull, LEFT = ~0ull };
    enum : u32 { LEAST_PIECE = 8 << 10 };

    DEVICE u64 field(u32 i, Field offset) const { return group.own_area + area::TRANSFERS + 32 * i + offset; }
    DEVICE u64 status(u32 lane) const { return group.own_area + area::LANE_WORDS + 32 * lane; }
    DEVICE u64 order(u32 lane) const { return status(lane) + 8; }
    DEVICE u64 saved(const Transfer &transfer) const { return group.own_area + area::SAVED + 16 * transfer.saved; }

    // A power of two.
    DEVICE u32 channels_for(u64 len) const { return 1u << (31 - __builtin_clz(least<u64>(len / LEAST_PIECE, group.channels))); }
};

struct MessagesShared {
    Transfer transfers[MAX_TRANSFERS];
    u64 len[MAX_TRANSFERS];
    TransferState state[MAX_TRANSFERS];
    bool must_end;

    // A lane's.
    bool is_quiet, goes_on;
    u8 taken;

    // The supervisor's.
    struct LaneView {
        u32 status, seen, order, vain_looks;
    } lanes[MAX_LANES];
    struct Summary {
        bool awaits, awaits_receive, is_busy, needs_proxy;
    } left;
    MessagesArguments arguments;
    bool uses_proxy[2][MAX_PEERS];  // For receives, and for sends.
    bool is_unusual, has_waited_in_vain, has_news;
    u64 requests, answer, completions;

    // A channel's.
    u64 source[MAX_TRANSFERS];
    u64 other[MAX_TRANSFERS];  // Where the block is to copy the transfer's next piece to or from, or 0.
    u32 moved[MAX_TRANSFERS];  // Pieces.
};
