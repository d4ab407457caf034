// A collective among the ranks of one node. Each block works with the same block of every other rank, in steps.
//
// In a step it writes a piece for each rank into that rank's inbox, flags all of them, waits for all their flags, and
// copies or folds what came. A fold's result can go on to other ranks with the next step. Inboxes alternate between
// two slots. A rank flags a step only after it has emptied the one before, so a slot is free whenever its turn comes.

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
    u32 team_bits, padding;       // There is a team of threads for each other rank, so that all links are busy at once.
    Range result, sent[MAX_PEERS], received[MAX_PEERS];

    struct Shared {
        u32 steps[MAX_PEERS];
        bool has_failed, needs_more;
    };

    enum : u32 { THREADS = 512, PIECE = 0, RESULT = 2 };

    DEVICE u64 outbox(u32 to, u32 slot) const { return group.areas[to] + group.inbox(to, group.me, block_index(), slot); }
    DEVICE u64 inbox(u32 from, u32 slot) const { return group.own_area + group.inbox(group.me, from, block_index(), slot); }

    // The step's number, a digest of the call and of the length that passes between the two ranks, and `steps`.
    DEVICE u64 flag_value(u64 step, u64 len) const { return step << 48 | ((len + signature) * 0x9e3779b97f4a7c15 >> 40) << 24; }

    DEVICE void signal_and_wait(Shared &shared, u32 peer, u64 step) const {
        const u64 parity = step % 2 * 32;
        const u64 folded = result.len, copied = received[peer].len;
        const u64 expected = flag_value(step, peer - first_operand < operands ? folded : forwards ? 0 : copied);
        group.fence();
        store(group.areas[peer] + group.flag(group.me, block_index(), area::STEP) + parity, flag_value(step, sent[peer].len) | steps);
        LOOP (u32 polls = 1;; polls++) {
            const u64 flag = load(group.own_area + group.flag(peer, block_index(), area::STEP) + parity);
            if (flag >> 24 == expected >> 24) {
                if ((shared.steps[peer] = flag & 0xffffff) > steps) shared.needs_more = true;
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

    // In rank order. The result goes to this rank's buffer, and to the inboxes of those that it is forwarded to.
    DEVICE void fold(u64 offset, u32 parity) const {
        const auto input = [=](u32 k) { return first_operand + k == group.me ? sent[group.me].address + offset : inbox(first_operand + k, PIECE + parity); };
        const auto output = [=](u32 k) { return !k ? (result.address ? result.address + offset : 0) : forward_to >> (k - 1) & 1 ? outbox(k - 1, RESULT + !parity) : 0; };
        fold_among(Team::whole_block(), how, result.within(offset, piece), operands, input, forward_to ? 1 + group.peers : 1, output);
    }

    DEVICE void run(Shared &shared) const {
        const u64 counter = group.own_area + area::STEPS + 8 * block_index(), stride = u64(block_count()) * piece;
        u64 step = load(counter);
        u32 number;
        const Team team = Team::part_of_block(team_bits, number);
        const u32 peer = number + (number >= group.me);
        const bool has_peer = peer < group.peers;
        if (thread_in_block() == 0) shared.has_failed = shared.needs_more = false;
        u32 all_steps = steps;
        LOOP (u32 i = 0; i < all_steps + forwards; i++) {
            const u64 offset = i * stride + block_index() * piece;
            const u32 parity = ++step % 2;
            if (has_peer) copy_among(team, outbox(peer, PIECE + parity), sent[peer].address + offset, sent[peer].within(offset, piece));
            barrier();
            if (thread_in_block() < group.peers && thread_in_block() != group.me) signal_and_wait(shared, thread_in_block(), step);
            barrier();
            if (shared.has_failed) break;
            LOOP (u32 rank = 0; i == 0 && shared.needs_more && rank < group.peers; rank++)
                if (rank != group.me && shared.steps[rank] > all_steps) all_steps = shared.steps[rank];
            if (has_peer && i >= forwards && received[peer].len) {
                const u64 place = offset - forwards * stride, from = inbox(peer, (forwards ? RESULT : PIECE) + parity);
                copy_among(team, received[peer].address + place, from, received[peer].within(place, piece));
            }
            const Range own = received[group.me];
            if (operands) fold(offset, parity);
            else if (own.len) copy_among(Team::whole_block(), own.address + offset, sent[group.me].address + offset, own.within(offset, piece));
        }
        if (thread_in_block() != 0) return;
        store(counter, step);
        if (!group.launch || (block_count() > 1 && atomic_add(group.own_area + area::BLOCKS_ENDED, 1) + 1 < block_count())) return;
        store(group.own_area + area::BLOCKS_ENDED, 0), group.report_end();
    }
};
