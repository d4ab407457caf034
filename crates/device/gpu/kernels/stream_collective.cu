// A collective among the ranks of one node. Each block works with the same block of every other rank, in steps.
//
// In a step it writes a piece for each rank into that rank's inbox, flags all of them, waits for all their flags, and
// copies or folds what came. A fold's result can go on to other ranks with the next step. Inboxes alternate between
// two slots. A rank flags a step only after it has emptied the one before, so a slot is free whenever its turn comes.

template <class Kind> DEVICE Wide combine_as(u32 op, bool is_signed, Wide a, Wide b) {
    enum { N = sizeof(Wide) / sizeof(typename Kind::Element) };
    struct Lanes {
        typename Kind::Element of[N];
    } left = bits<Lanes>(a), right = bits<Lanes>(b);
    Kind::template combine<N>(op, is_signed, left.of, right.of);
    UNROLLED (int i = 0; i < N; i++) left.of[i] = Kind::finish(left.of[i]);
    return bits<Wide>(left);
}

// `how` is the element's kind, as src/gpus/reduce.rs numbers them, the operator, and whether integers are signed: a byte each.
DEVICE Wide combine(u32 how, Wide a, Wide b) {
    const u32 op = how >> 8 & 0xff;
    const bool is_signed = how >> 16;
    switch (how & 0xff) {
    case 0: return combine_as<Integer<u8, u32>>(op, is_signed, a, b);
    case 1: return combine_as<Integer<u16, u32>>(op, is_signed, a, b);
    case 2: return combine_as<Integer<u32, u32>>(op, is_signed, a, b);
    case 3: return combine_as<Integer<u64, u64>>(op, is_signed, a, b);
    case 4: return combine_as<Real<Half>>(op, is_signed, a, b);
    case 5: return combine_as<Real<Brain>>(op, is_signed, a, b);
    case 6: return combine_as<Real<Single>>(op, is_signed, a, b);
    case 7: return combine_as<Real<Double>>(op, is_signed, a, b);
    case 8: return combine_as<Complex<Half>>(op, is_signed, a, b);
    case 9: return combine_as<Complex<Single>>(op, is_signed, a, b);
    case 10: return combine_as<Complex<Double>>(op, is_signed, a, b);
    case 11: return combine_as<Pair<int, int>>(op, is_signed, a, b);
    case 12: return combine_as<Pair<float, int>>(op, is_signed, a, b);
    case 13: return combine_as<Pair<float, float>>(op, is_signed, a, b);
    default: return combine_as<Pair<double, double>>(op, is_signed, a, b);
    }
}

// For the first `len` of 16 bytes, at any alignment.
OUTLINED Wide load_bytes(u64 address, u32 len) {
    u64 low = 0, high = 0;
    LOOP (u32 i = 0; i < len; i++) {
        const u64 byte = u64(load<u8>(address + i)) << i % 8 * 8;
        low |= i < 8 ? byte : 0, high |= i < 8 ? 0 : byte;
    }
    return Wide{u32(low), u32(low >> 32), u32(high), u32(high >> 32)};
}

OUTLINED void store_bytes(u64 address, u32 len, Wide value) {
    const u64 low = value[0] | u64(value[1]) << 32, high = value[2] | u64(value[3]) << 32;
    LOOP (u32 i = 0; i < len; i++) *at<u8>(address + i) = (i < 8 ? low : high) >> i % 8 * 8;
}

struct Range {
    u64 address, len;

    DEVICE u32 within(u64 offset, u32 piece) const { return offset < len ? least<u64>(len - offset, piece) : 0; }
};

struct stream_collective {
    Group group;
    u32 steps;  // That this rank's own ranges need. All take as many as the neediest.
    u32 piece;  // The bytes of a range that one block moves in a step.
    u32 signature;
    u32 how;
    u32 first_operand, operands;  // The ranks whose pieces are folded into `result`. With none, pieces are copied to `received`.
    u32 forwards;                 // Whether any rank forwards its result. Forwarded results go to `received`.
    u32 forward_to;               // A bit for each rank.
    Range result, sent[MAX_PEERS], received[MAX_PEERS];

    struct Shared {
        u32 steps[MAX_PEERS];
        u32 has_failed;
    };

    enum : u32 { PIECE = 0, RESULT = 2 };

    DEVICE u64 outbox(u32 to, u32 slot) const { return group.areas[to] + group.inbox(to, group.me, block_index(), slot); }
    DEVICE u64 inbox(u32 from, u32 slot) const { return group.own_area + group.inbox(group.me, from, block_index(), slot); }

    // The step's number, a digest of the call and of the length that passes between the two ranks, and `steps`.
    DEVICE u64 flag_value(u64 step, u64 len) const { return step << 48 | ((len + signature) * 0x9e3779b97f4a7c15 >> 40) << 24; }

    DEVICE void signal_and_wait(Shared &shared, u32 peer, u64 step) const {
        const u64 parity = step % 2 * 32;
        const u64 expected = flag_value(step, peer - first_operand < operands ? result.len : forwards ? 0 : received[peer].len);
        group.fence();
        store(group.areas[peer] + group.flag(group.me, block_index(), area::STEP) + parity, flag_value(step, sent[peer].len) | steps);
        LOOP (u32 polls = 1;; polls++) {
            const u64 flag = load(group.own_area + group.flag(peer, block_index(), area::STEP) + parity);
            if (flag >> 24 == expected >> 24) {
                shared.steps[peer] = flag & 0xffffff;
                return;
            }
            const bool disagrees = flag >> 48 == expected >> 48;
            if (disagrees || (polls % 256 == 0 && group.must_stop())) {
                group.fail(disagrees ? control::DISAGREES : control::STOPPED, peer);
                shared.has_failed = true;
                return;
            }
            pause_polling();
        }
    }

    // The left fold in rank order. The loads of four operands are in flight at once.
    DEVICE void fold(u64 offset, u32 parity) const {
        const u32 len = result.within(offset, piece), stride = 16 * block_size();
        LOOP (u32 start = 16 * thread_in_block(); start < len; start += 2 * stride) {
            Wide sums[2] = {};
            LOOP (u32 first = 0; first < operands; first += 4) {
                Wide values[4][2] = {};
                UNROLLED (u32 k = 0; k < 4; k++) {
                    if (first + k >= operands) break;
                    const u32 rank = first_operand + first + k;
                    const u64 from = rank == group.me ? sent[rank].address + offset : inbox(rank, PIECE + parity);
                    UNROLLED (u32 u = 0, position = start; u < 2; u++, position += stride) {
                        if (position >= len) break;
                        const bool is_whole = rank != group.me || (from % 16 == 0 && len - position >= 16);
                        values[k][u] = is_whole ? load<Wide>(from + position) : load_bytes(from + position, least(len - position, 16u));
                    }
                }
                // Registers cannot be indexed, and unrolling would repeat `combine`, so the values move up instead.
                LOOP (u32 k = first; k < least(operands, first + 4); k++)
                    UNROLLED (u32 u = 0; u < 2; u++) {
                        sums[u] = k ? combine(how, sums[u], values[0][u]) : values[0][u];
                        values[0][u] = values[1][u], values[1][u] = values[2][u], values[2][u] = values[3][u];
                    }
            }
            UNROLLED (u32 u = 0, position = start; u < 2; u++, position += stride) {
                if (position >= len) break;
                const u64 to = result.address + offset + position;
                if (result.address && to % 16 == 0 && len - position >= 16) *at<Wide>(to) = sums[u];
                else if (result.address) store_bytes(to, least(len - position, 16u), sums[u]);
                LOOP (u32 rank = 0; forward_to >> rank; rank++)
                    if (forward_to >> rank & 1) *at<Wide>(outbox(rank, RESULT + !parity) + position) = sums[u];
            }
        }
    }

    DEVICE void run(Shared &shared) const {
        const u64 counter = group.own_area + area::STEPS + 8 * block_index(), stride = u64(block_count()) * piece;
        u64 step = load(counter);
        // The threads divide themselves among the other ranks, so that all links are busy at once.
        const u32 threads = block_size() / (group.peers > 1 ? group.peers - 1 : 1), thread = thread_in_block() % threads;
        const u32 distance = 1 + thread_in_block() / threads, peer = (group.me + distance) % group.peers;
        const bool has_peer = distance < group.peers;
        if (thread_in_block() == 0) shared.has_failed = false;
        u32 all_steps = steps;
        LOOP (u32 i = 0; i < all_steps + forwards; i++) {
            const u64 offset = i * stride + block_index() * piece;
            const u32 parity = ++step % 2;
            if (has_peer) copy_among(outbox(peer, PIECE + parity), sent[peer].address + offset, sent[peer].within(offset, piece), thread, threads);
            barrier();
            if (thread_in_block() < group.peers && thread_in_block() != group.me) signal_and_wait(shared, thread_in_block(), step);
            barrier();
            if (shared.has_failed) break;
            LOOP (u32 rank = 0; i == 0 && rank < group.peers; rank++)
                if (rank != group.me && shared.steps[rank] > all_steps) all_steps = shared.steps[rank];
            if (has_peer && i >= forwards) {
                const u64 place = offset - forwards * stride, from = inbox(peer, (forwards ? RESULT : PIECE) + parity);
                copy_among(received[peer].address + place, from, received[peer].within(place, piece), thread, threads);
            }
            const Range own = received[group.me];
            if (operands) fold(offset, parity);
            else if (own.len) copy_among(own.address + offset, sent[group.me].address + offset, own.within(offset, piece), thread_in_block(), block_size());
        }
        if (thread_in_block() == 0) store(counter, step), group.end_block();
    }
};
