// Sends and receives in a stream. The kernel ends when those that it is to wait for are complete.
//
// Its blocks are the supervisor, then the lanes, and then the channels. A thread runs about 200 instructions in a
// microsecond, so each lane has a block of its own that does nothing else.

struct stream_messages : MessagesArguments {
    Transfer here[12];

    typedef MessagesShared Shared;
    enum : u32 { THREADS = 256 };

    DEVICE void fetch(Shared &s, u32 i) const {
        enum : u32 { WORDS = sizeof(Transfer) / 8 };
        Word *to = (Word *)&s.transfers[i];
        if (elsewhere) UNROLLED (u32 k = 0; k < WORDS; k++) to[k] = load_read_only(at<const u64>(elsewhere + 8 * (i * WORDS + k)));
        else UNROLLED (u32 k = 0; k < WORDS; k++) to[k] = ((const Word *)&here[i])[k];
        const u32 flags = s.transfers[i].flags;
        const TransferState state = flags & Transfer::HAS_STATE ? TransferState(load(saved(s.transfers[i]))) : flags & Transfer::STARTED ? AT_PROXY : NEW;
        s.state[i] = state == NEW && flags & Transfer::BY_PROXY ? FOR_PROXY : state;
    }

    DEVICE void run(Shared &s) const {
        const u32 lane = block_index() - 1;
        // This read crosses the bus, and takes as long as all that comes before its use.
        const bool reads_flags = lane < lanes && thread_in_block() == block_size() - 1;
        const u64 own_flags = reads_flags ? load(group.own_control + control::LANE_FLAGS + 128 * lane) : 0;
        EACH_IN_BLOCK(i, count) fetch(s, i);
        barrier();
        if (lane < lanes) {
            const u32 first = first_in_lane[lane], peer = s.transfers[first].peer, kind = s.transfers[first].lane;
            Lane it = {*this, s, lane, first, peer, group.own_area + group.mailbox(peer, kind), group.areas[peer] + group.mailbox(group.me, kind), 0, false};
            s.transfers[first].flags & Transfer::SENDS ? it.send(own_flags) : it.receive(own_flags);
        } else if (block_index() == 0) {
            Supervisor{*this, s}.run(block_count() - 1 - lanes);
        } else {
            Channel{*this, s, lane - lanes}.run();
        }
    }
};
