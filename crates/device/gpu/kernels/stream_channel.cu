// A block that moves its share of the long messages: straight from the sender's buffer if the receiver has mapped it, and
// else through rings in the receiver's area.

struct Channel {
    const MessagesArguments &a;
    MessagesShared &s;
    const u32 channel;

    enum : u32 { MAPPED_PIECE = 1 << 30 };

    // It moves every `channels`th piece of a message, from its own number on.
    struct Piece {
        u64 position;
        u32 bytes;
    };

    DEVICE Piece next_piece(u32 i) const {
        const u64 len = s.len[i];
        const u32 channels = a.channels_for(len), most = s.source[i] & a.MAPPED ? MAPPED_PIECE : a.group.chunk;
        const u32 bytes = least<u64>(((len - 1) >> __builtin_ctz(channels) | 255) + 1, most);
        const u64 position = (u64(s.moved[i]) * channels + channel) * bytes;
        return {position, u32(position < len ? least<u64>(len - position, bytes) : 0)};
    }

    DEVICE void end_if_moved(u32 i) const {
        if (!next_piece(i).bytes) atomic_add(a.field(i, a.CHANNELS_DONE), 1), s.state[i] = DONE;
    }

    // Sets `other` if the next piece can move. A ring's flags have the flow above a count of pieces.
    DEVICE void poll(u32 i) const {
        const Transfer &transfer = s.transfers[i];
        if (s.state[i] == NEW) {
            const u64 len = load(a.field(i, a.LENGTH)), source = load(a.field(i, a.SOURCE));
            if (!len || !source) return;
            s.len[i] = len, s.source[i] = source, s.moved[i] = 0, s.state[i] = source != a.UNUSED && channel < a.channels_for(len) ? MOVING : DONE;
            if (s.state[i] == MOVING) end_if_moved(i);
        }
        if (s.state[i] != MOVING) return;
        if (s.source[i] & a.MAPPED) return void(s.other[i] = (s.source[i] ^ a.MAPPED) + next_piece(i).position);
        const bool sends = transfer.flags & Transfer::SENDS;
        const int needed = s.moved[i] + 1 - (sends ? u32(RING_SLOTS) : 0);
        if (needed > 0) {
            const u64 flag = load(a.group.own_area + a.group.flag(transfer.peer, channel, sends ? area::EMPTIED : area::FILLED));
            if (flag >> 28 != s.source[i] || int(flag & 0xfffffff) < needed) return;
        }
        const u32 slot = s.moved[i] % RING_SLOTS;
        s.other[i] = a.group.areas[sends ? transfer.peer : a.group.me] + a.group.ring(sends ? a.group.me : transfer.peer, channel, slot);
    }

    DEVICE void end_piece(u32 i) const {
        const bool sends = s.transfers[i].flags & Transfer::SENDS;
        s.other[i] = 0, s.moved[i]++;
        if (sends) a.group.fence();
        if (!(s.source[i] & a.MAPPED))
            store(a.group.areas[s.transfers[i].peer] + a.group.flag(a.group.me, channel, sends ? area::FILLED : area::EMPTIED), s.source[i] << 28 | s.moved[i]);
        end_if_moved(i);
    }

    // No transfer waits for another here, or ranks that serve their peers in different orders would deadlock.
    DEVICE void run() const {
        EACH_IN_BLOCK(i, a.count) s.state[i] = s.state[i] == NEW && s.transfers[i].len > EAGER_BYTES ? NEW : DONE, s.other[i] = 0;
        LOOP (;;) {
            EACH_IN_BLOCK(i, a.count) poll(i);
            if (thread_in_block() == block_size() - 1) s.must_end = load(a.group.own_area + area::ABORTED);
            barrier();
            bool has_more = false;
            LOOP (u32 i = 0; i < a.count; i++) {
                has_more |= s.state[i] != DONE;
                if (!s.other[i]) continue;
                const Piece piece = next_piece(i);
                s.transfers[i].copy<8>(Team::whole_block(), piece.position, s.other[i], piece.bytes);
            }
            if (s.must_end || !has_more) break;
            barrier();
            EACH_IN_BLOCK(i, a.count)
                if (s.other[i]) end_piece(i);
            pause_polling();
        }
        if (thread_in_block() == 0) fence_gpu(), atomic_add(a.group.own_area + area::BLOCKS_ENDED, 1);
    }
};
