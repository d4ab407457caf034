// Sends and receives in a stream. The kernel ends when those that it is to wait for are complete.
//
// Block 0 matches. A sender offers its messages to a peer as envelopes in the peer's mailbox, with the bytes of the short
// ones. The receiver alone decides, and replies with one word that has a bit for each message that it has taken. A long
// one then passes through rings in the receiver's area, one for each of the other blocks.
//
// A message that cannot be matched here goes by way of the proxy thread, as an ordinary one. No offer outlives its
// kernel, so the sender first withdraws it. The receiver sets LISTENING before it reads a mailbox, and the sender
// writes its withdrawal before it reads that bit, so either the sender waits for a last reply or the receiver sees
// the withdrawal. While the proxy has messages or receives for a pair of ranks, their kernels match none.

// One send or receive, or another job of the proxy's.
struct Transfer {
    u64 address, offset, layout, len;
    int tag;  // Negative for any.
    u32 job;
    u16 saved;  // Where its state is kept between kernels, if it KEEPS_STATE.
    u8 peer, unit;
    u32 flags;

    enum : u32 {
        SENDS = 1, AWAITED = 2, BY_PROXY = 4, STARTED = 8, KEEPS_STATE = 16, HAS_STATE = 32,
        REPORTS = 64,            // The proxy is told a receive's tag and length.
        REPORTS_IF_SHORT = 128,  // The same, unless it filled its buffer.
    };

    struct Layout {
        u64 address;
        DEVICE u64 operator[](u64 i) const { return load_read_only(at<const u64>(address + 8 * i)); }
    };

    // The whole block copies between the packed bytes from `position` on and consecutive ones at `other`.
    DEVICE void copy(u64 position, u64 other, u32 bytes) const {
        if (!layout) {
            const u64 own = address + position;
            return copy_among(flags & SENDS ? other : own, flags & SENDS ? own : other, bytes, thread_in_block(), block_size());
        }
        const u32 width = least<u32>(unit, bytes & -bytes);
        EACH_IN_BLOCK(i, bytes ? bytes / width : 0) {
            const u64 own = seek(Layout{layout}, address, offset + position + i * width), packed = other + i * width;
            copy_unit(flags & SENDS ? packed : own, flags & SENDS ? own : packed, width);
        }
    }
};

struct stream_messages {
    Group group;
    u32 count;
    u16 destinations, sources;  // A bit for each peer with which kernels may match.
    u64 elsewhere;              // The transfers, if there are more than fit here.
    Transfer here[8];

    enum State : u8 { NEW, OFFERED, MOVING, FOR_PROXY, AT_PROXY, DONE };
    enum : u32 { WITHDRAWAL = 2 * ENVELOPES, REPLY, MAILBOX_WORDS };
    enum : u64 { LISTENING = 1 << 16, CLOSED = 1 << 17, LAST = 1u << 31, EPOCHS = 1 << 30, LONGEST = (1ull << 40) - 1 };
    enum : u32 { LEAST_PIECE = 8 << 10, ROUNDS_BETWEEN_LOOKS = 32, PATIENCE = 2000 };
    enum Request : u64 { START, PUT, POLL, GET, REPORT };

    struct Shared {
        Transfer transfers[MAX_TRANSFERS];
        u64 len[MAX_TRANSFERS];
        u64 flow[MAX_TRANSFERS];   // Names a long message between two ranks. For an offered one, its envelope's number.
        u64 other[MAX_TRANSFERS];  // Where the block is to copy the transfer's bytes to or from in this round, or 0.
        u32 moved[MAX_TRANSFERS];  // Pieces.
        int tag[MAX_TRANSFERS];
        State state[MAX_TRANSFERS];
        u64 mailboxes[MAX_PEERS][MAILBOX_WORDS];
        u64 requests, answer, completions;
        u32 must_end, has_news;
    };

    // What block 0 has left to do.
    struct Summary {
        bool awaits, awaits_receive, is_busy, must_copy, needs_proxy;
    };

    // One direction between this rank and a peer. One thread of block 0 runs it.
    struct Pairing {
        u32 peer, epoch, idle_rounds;
        bool sends, uses_proxy, is_clear, is_offering, is_published, is_withdrawing;
        u64 reply, published_reply;
        u64 own_flags, peer_flags, sent, receives;  // Of the control blocks.

        DEVICE bool has(const Shared &s, u32 i, State state) const {
            return s.state[i] == state && s.transfers[i].peer == peer && (s.transfers[i].flags & Transfer::SENDS) == sends;
        }
    };

    DEVICE u64 mailbox(u32 peer, u32 word) const { return group.areas[peer] + area::MAILBOXES + 8 * (group.me * MAILBOX_WORDS + word); }
    DEVICE u64 command(u32 i) const { return group.own_area + area::COMMANDS + 32 * i; }
    DEVICE u64 saved(const Transfer &transfer) const { return group.own_area + area::SAVED + 16 * transfer.saved; }
    DEVICE u32 channels_for(u64 len) const { return least<u64>(divide_up(len, LEAST_PIECE), group.channels); }

    DEVICE void start_moving(Shared &s, u32 i, u32 epoch, u32 envelope) const {
        s.state[i] = MOVING;
        store(command(i), s.len[i]), store(command(i) + 8, (u64(epoch) << 4 | envelope) + 1);
    }

    DEVICE void change_all(Shared &s, const Pairing &pair, State from, State to) const {
        LOOP (u32 i = 0; i < count; i++)
            if (pair.has(s, i, from)) s.state[i] = to;
    }

    // ---- matching ----

    DEVICE void read_controls(Pairing &pair) const {
        const u64 own = group.own_control, theirs = group.controls[pair.peer];
        pair.own_flags = load(own + control::FLAGS), pair.peer_flags = load(theirs + control::FLAGS);
        pair.sent = load(pair.sends ? own + control::SENT + 8 * pair.peer : theirs + control::SENT + 8 * group.me);
        pair.receives = load(pair.sends ? theirs + control::RECEIVES + 8 * group.me : own + control::RECEIVES + 8 * pair.peer);
    }

    DEVICE void follow_controls(Pairing &pair) const {
        const u32 sent = pair.sent, completed = pair.receives, posted = pair.receives >> 32;
        pair.is_clear = sent == completed;
        pair.uses_proxy |= (pair.own_flags | pair.peer_flags) & control::HAS_PLAIN_CALLS;
        pair.uses_proxy |= (pair.sends ? pair.peer_flags : pair.own_flags) >= control::ONE_WILDCARD;
        pair.uses_proxy |= pair.sends ? int(posted - sent) > 0 : posted != completed || !pair.is_clear;
    }

    DEVICE void follow_offer(Shared &s, Pairing &pair, const Summary &left) const {
        const u64 reply = pair.is_published ? s.mailboxes[pair.peer][REPLY] : 0;
        const bool is_current = pair.is_published && reply >> 32 == pair.epoch;
        bool is_open = false, has_short = false, has_more = false;
        LOOP (u32 i = 0; i < count; i++) {
            has_more |= pair.has(s, i, NEW);
            if (pair.has(s, i, MOVING)) pair.idle_rounds = 0;
            if (!pair.has(s, i, OFFERED)) continue;
            if (!is_current || !(reply >> s.flow[i] & 1)) is_open = true, has_short |= s.len[i] <= EAGER_BYTES;
            else if (s.len[i] <= EAGER_BYTES) s.state[i] = DONE, pair.idle_rounds = 0;
            else start_moving(s, i, pair.epoch, s.flow[i]);
        }
        // Programs count on a short send to end with no receive. And a receiver may want a message that is not on offer.
        const bool may_be_stuck = (has_short && !left.awaits_receive) || !pair.is_clear || (has_more && reply & LISTENING);
        pair.uses_proxy |= may_be_stuck && ++pair.idle_rounds > PATIENCE;
        const bool must_end = pair.uses_proxy || !left.awaits;
        const bool has_ended = !pair.is_published ? must_end : (is_current && reply & CLOSED) || (pair.is_withdrawing && !(reply & LISTENING));
        if (!is_open || has_ended) {
            if (is_open) change_all(s, pair, OFFERED, NEW);
            pair.is_offering = pair.is_published = pair.is_withdrawing = false;
        } else if (must_end && !pair.is_withdrawing) {
            store(mailbox(pair.peer, WITHDRAWAL), pair.epoch);
            group.fence();
            pair.is_withdrawing = true;
        }
    }

    DEVICE void prepare_offer(Shared &s, Pairing &pair) const {
        LOOP (u32 i = 0, envelope = 0; i < count && envelope < ENVELOPES; i++) {
            if (!pair.has(s, i, NEW)) continue;
            if (s.len[i] <= EAGER_BYTES) s.other[i] = group.areas[pair.peer] + group.eager(group.me, envelope);
            s.state[i] = OFFERED, s.flow[i] = envelope++, pair.is_offering = true;
        }
    }

    // Both words of an envelope carry the offer's epoch, so a receiver can tell when all have arrived.
    DEVICE void publish_offer(Shared &s, Pairing &pair) const {
        pair.epoch = (pair.epoch + 1) % EPOCHS, pair.is_published = true;
        group.fence();
        u64 last = LAST;
        LOOP (u32 i = count; i--;) {
            if (!pair.has(s, i, OFFERED)) continue;
            store(mailbox(pair.peer, 2 * s.flow[i]), u64(pair.epoch) << 32 | last | s.transfers[i].tag);
            store(mailbox(pair.peer, 2 * s.flow[i] + 1), u64(pair.epoch) << 40 | s.len[i]);
            last = 0;
        }
        store(group.own_area + area::LAST_OFFER + 8 * pair.peer, pair.epoch);
    }

    DEVICE void match(Shared &s, Pairing &pair, bool may_take) const {
        const u64 *mail = s.mailboxes[pair.peer];
        const u64 epoch = mail[0] >> 32;
        u32 envelopes = 0;
        LOOP (bool is_last = false; !is_last; envelopes++) {
            if (envelopes == ENVELOPES || mail[2 * envelopes] >> 32 != epoch || (mail[2 * envelopes + 1] & ~LONGEST) != epoch << 40) return;
            is_last = mail[2 * envelopes] & LAST;
        }
        if (pair.reply >> 32 != epoch) pair.reply = epoch << 32 | LISTENING;
        // The withdrawal may have been read later than the envelopes, and be of the next offer.
        if ((mail[WITHDRAWAL] - epoch) % EPOCHS < 2) pair.reply |= CLOSED;
        if (!may_take || pair.reply & CLOSED) return;
        // The rings hold one message at a time.
        LOOP (u32 i = 0; i < count; i++)
            if (pair.has(s, i, MOVING)) return;
        LOOP (u32 i = 0; i < count; i++)
            LOOP (u32 k = 0; k < envelopes && pair.has(s, i, NEW); k++) {
                const int tag = mail[2 * k] & (LAST - 1), wanted = s.transfers[i].tag;
                const u64 len = mail[2 * k + 1] & LONGEST;
                if (pair.reply >> k & 1 || (wanted >= 0 && wanted != tag)) continue;
                // The proxy reports a message that is too long.
                if ((pair.uses_proxy = len > s.transfers[i].len)) return;
                pair.reply |= 1 << k, s.len[i] = len, s.tag[i] = tag;
                if (len > EAGER_BYTES) return start_moving(s, i, epoch, k);
                s.other[i] = group.own_area + group.eager(pair.peer, k), s.state[i] = DONE;
            }
    }

    DEVICE void publish_reply(Shared &s, Pairing &pair, bool goes_on) const {
        bool listens = false;
        LOOP (u32 i = 0; i < count; i++) listens |= goes_on && pair.has(s, i, NEW);
        pair.reply = listens ? pair.reply | LISTENING : pair.reply & ~LISTENING;
        if (pair.reply == pair.published_reply) return;
        store(mailbox(pair.peer, REPLY), pair.reply);
        store(group.own_area + area::LAST_REPLY + 8 * pair.peer, pair.reply);
        if (pair.reply & ~pair.published_reply & LISTENING) group.fence();
        pair.published_reply = pair.reply;
    }

    // ---- the proxy. Thread 0 makes the requests, and one at a time is unanswered. ----

    DEVICE u64 await_answer(Shared &s) const {
        LOOP (u32 polls = 1; !s.must_end && load(group.own_control + control::ANSWERED) != s.requests; polls++) {
            if (polls % 16 == 0) s.must_end = group.must_stop();
            pause_polling();
        }
        return s.must_end ? ~0ull : load(group.own_control + control::ANSWER);
    }

    DEVICE void request(Shared &s, Request kind, u32 job, u64 argument, u32 tag = 0) const {
        if (s.requests == ~0ull) s.requests = load(group.own_control + control::ANSWERED);
        else await_answer(s);
        if (s.must_end) return;
        const u64 words = group.own_control + control::REQUEST;
        store(words + 8, kind), store(words + 16, u64(tag) << 32 | job), store(words + 24, argument);
        fence_system();
        store(words, ++s.requests);
    }

    DEVICE u64 window(u64 position) const { return group.own_control + control::WINDOWS + position % (2 * WINDOW_BYTES); }

    // The proxy starts a send when it has been given the last bytes.
    DEVICE void hand_to_proxy(Shared &s, u32 i) const {
        const Transfer &transfer = s.transfers[i];
        const u64 len = transfer.flags & Transfer::SENDS && transfer.unit ? transfer.len : 0;
        LOOP (u64 position = 0; position < len; position += WINDOW_BYTES) {
            transfer.copy(position, window(position), least<u64>(len - position, WINDOW_BYTES));
            barrier();
            if (thread_in_block() == 0) request(s, PUT, transfer.job, position);
            barrier();
        }
        if (thread_in_block() == 0) {
            if (!len) request(s, START, transfer.job, 0);
            await_answer(s);
            s.state[i] = AT_PROXY, s.completions = ~0ull;
        }
    }

    // The answer to a poll is the length of a complete job, and comes with its first bytes.
    DEVICE void take_from_proxy(Shared &s, u32 i) const {
        const Transfer &transfer = s.transfers[i];
        if (thread_in_block() == 0) request(s, POLL, transfer.job, 0), s.answer = await_answer(s);
        barrier();
        if (s.answer == ~0ull) return;
        const u64 len = transfer.flags & Transfer::SENDS || !transfer.unit ? 0 : s.answer;
        LOOP (u64 position = 0; position < len; position += WINDOW_BYTES) {
            const bool has_next = thread_in_block() == 0 && position + WINDOW_BYTES < len;
            if (has_next) request(s, GET, transfer.job, position + WINDOW_BYTES);
            transfer.copy(position, window(position), least<u64>(len - position, WINDOW_BYTES));
            if (has_next) await_answer(s);
            barrier();
        }
        if (thread_in_block() == 0) s.state[i] = DONE, s.tag[i] = -1;
    }

    DEVICE void use_proxy(Shared &s) const {
        barrier();
        if (thread_in_block() == 0) {
            const u64 completions = load(group.own_control + control::COMPLETIONS);
            s.has_news = completions != s.completions, s.completions = completions;
        }
        LOOP (u32 i = 0; i < count; i++) {
            const State state = s.state[i];
            barrier();
            if (state == FOR_PROXY) hand_to_proxy(s, i);
            else if (state == AT_PROXY && s.transfers[i].flags & Transfer::AWAITED && s.has_news) take_from_proxy(s, i);
        }
    }

    // ---- the blocks ----

    DEVICE Summary summarise(const Shared &s) const {
        Summary left = {};
        LOOP (u32 i = 0; i < count; i++) {
            const State state = s.state[i];
            const bool awaits = s.transfers[i].flags & Transfer::AWAITED && state != DONE;
            left.awaits |= awaits, left.awaits_receive |= awaits && !(s.transfers[i].flags & Transfer::SENDS);
            left.is_busy |= state == OFFERED || state == MOVING || state == FOR_PROXY;
            left.must_copy |= s.other[i] != 0;
            left.needs_proxy |= state == FOR_PROXY || (awaits && state == AT_PROXY);
        }
        return left;
    }

    DEVICE void restore(Shared &s, u32 i) const {
        const Transfer &transfer = s.transfers[i];
        s.state[i] = transfer.flags & Transfer::STARTED ? AT_PROXY : NEW, s.len[i] = transfer.len, s.tag[i] = -1;
        if (transfer.flags & Transfer::HAS_STATE) {
            const u64 word = load(saved(transfer));
            s.len[i] = load(saved(transfer) + 8), s.state[i] = State(u8(word)), s.tag[i] = word >> 32;
        }
        if (s.state[i] == NEW && transfer.flags & Transfer::BY_PROXY) s.state[i] = FOR_PROXY;
    }

    DEVICE void conclude(Shared &s) const {
        EACH_IN_BLOCK(i, count)
            if (s.transfers[i].flags & Transfer::KEEPS_STATE)
                store(saved(s.transfers[i]), u64(s.tag[i]) << 32 | s.state[i]), store(saved(s.transfers[i]) + 8, s.len[i]);
        if (thread_in_block() != 0) return;
        if (block_count() > 1) store(group.own_area + area::NO_MORE_COMMANDS, 1);
        LOOP (u32 i = 0; i < count; i++) {
            const Transfer &transfer = s.transfers[i];
            const bool reports = transfer.flags & Transfer::REPORTS || (transfer.flags & Transfer::REPORTS_IF_SHORT && s.len[i] < transfer.len);
            if (reports && s.tag[i] >= 0) request(s, REPORT, transfer.job, s.len[i], s.tag[i]), await_answer(s);
        }
        if (s.must_end) group.fail(control::STOPPED, 0);
    }

    // A round: decide, copy, publish, poll. The control blocks are slow to read, so most rounds leave them out.
    DEVICE void lead(Shared &s) const {
        Pairing pair = {};
        pair.peer = thread_in_block() % 32, pair.sends = thread_in_block() < 32, pair.is_clear = true;
        const bool has_pair = thread_in_block() < 64 && (pair.sends ? destinations : sources) >> pair.peer & 1;
        if (has_pair) {
            pair.reply = pair.published_reply = load(group.own_area + (pair.sends ? area::LAST_OFFER : area::LAST_REPLY) + 8 * pair.peer);
            read_controls(pair);
        }
        EACH_IN_BLOCK(i, count) restore(s, i);
        if (thread_in_block() == 0) s.requests = s.completions = ~0ull, s.must_end = false;
        barrier();
        Summary left = {true, true, false, false, false};
        LOOP (u32 round = 0;; round++) {
            if (has_pair) {
                if (pair.is_offering) follow_offer(s, pair, left);
                if (!pair.sends && round && pair.reply & LISTENING) match(s, pair, left.awaits && !pair.uses_proxy);
                if (pair.uses_proxy && !pair.is_offering) change_all(s, pair, NEW, FOR_PROXY);
                else if (pair.sends && !pair.is_offering && left.awaits) prepare_offer(s, pair);
            }
            barrier();
            left = summarise(s);
            const bool goes_on = !s.must_end && (left.awaits || left.is_busy);
            LOOP (u32 i = 0; left.must_copy && i < count; i++)
                if (s.other[i]) s.transfers[i].copy(0, s.other[i], s.len[i]);
            if (left.needs_proxy && goes_on) use_proxy(s);
            barrier();
            const bool looks = round % ROUNDS_BETWEEN_LOOKS == 0;
            if (has_pair) {
                if (round == 0) pair.epoch = pair.reply;
                else if (looks) read_controls(pair);
                if (looks) follow_controls(pair);
                if (!pair.sends) publish_reply(s, pair, goes_on);
                else if (pair.is_offering && !pair.is_published && pair.is_clear && !pair.uses_proxy && left.awaits) publish_offer(s, pair);
            }
            if (!goes_on) return conclude(s);
            // The mailboxes are read only after the fences above.
            barrier();
            if (thread_in_block() == 0 && looks && round) s.must_end |= group.must_stop();
            pause_polling();
            EACH_IN_BLOCK(word, group.peers * MAILBOX_WORDS)
                if ((destinations | sources) >> word / MAILBOX_WORDS & 1)
                    s.mailboxes[word / MAILBOX_WORDS][word % MAILBOX_WORDS] = load(group.own_area + area::MAILBOXES + 8 * word);
            // From the last thread down, so that these loads overlap those above.
            LOOP (u32 i = block_size() - 1 - thread_in_block(); i < count; i += block_size()) {
                s.other[i] = 0;
                if (s.state[i] == MOVING && load(command(i) + 16) == channels_for(s.len[i])) s.state[i] = DONE;
            }
            barrier();
        }
    }

    // A channel's pieces of a long message: every `channels`th, from its own number on.
    struct Pieces {
        u64 first, stride;
        u32 bytes, count;
    };

    DEVICE Pieces pieces_of(u64 len, u32 channel) const {
        const u32 channels = channels_for(len);
        const u32 bytes = len >= u64(channels) * group.chunk ? group.chunk : (u32(len) + 256 * channels - 1) / (256 * channels) * 256;
        const u64 first = u64(channel) * bytes, stride = u64(channels) * bytes;
        return {first, stride, bytes, u32(first < len ? divide_up(len - first, stride) : 0)};
    }

    // Sets `other` if the next piece can move. Flags have the flow above a count of pieces.
    DEVICE void poll_channel(Shared &s, u32 i, u32 channel) const {
        const Transfer &transfer = s.transfers[i];
        if (s.state[i] == NEW) {
            const u64 len = load(command(i)), flow = load(command(i) + 8);
            if (!len || !flow) return;
            s.len[i] = len, s.flow[i] = flow, s.moved[i] = 0, s.state[i] = channel < channels_for(len) ? MOVING : DONE;
        }
        if (s.state[i] != MOVING) return;
        const bool sends = transfer.flags & Transfer::SENDS;
        if (s.moved[i] == pieces_of(s.len[i], channel).count) return atomic_add(command(i) + 16, 1), void(s.state[i] = DONE);
        const int needed = s.moved[i] + 1 - (sends ? u32(RING_SLOTS) : 0);
        if (needed > 0) {
            const u64 flag = load(group.own_area + group.flag(transfer.peer, channel, sends ? area::EMPTIED : area::FILLED));
            if (flag >> 28 != s.flow[i] || int(flag & 0xfffffff) < needed) return;
        }
        const u32 slot = s.moved[i] % RING_SLOTS;
        s.other[i] = sends ? group.areas[transfer.peer] + group.ring(group.me, channel, slot) : group.own_area + group.ring(transfer.peer, channel, slot);
    }

    // No transfer waits for another here, or ranks that serve their peers in different orders would deadlock.
    DEVICE void move_long_messages(Shared &s, u32 channel) const {
        EACH_IN_BLOCK(i, count) s.state[i] = s.transfers[i].len > EAGER_BYTES ? NEW : DONE;
        LOOP (;;) {
            EACH_IN_BLOCK(i, count) poll_channel(s, i, channel);
            if (thread_in_block() == block_size() - 1) s.must_end = load(group.own_area + area::NO_MORE_COMMANDS);
            barrier();
            if (s.must_end) return;
            LOOP (u32 i = 0; i < count; i++) {
                if (!s.other[i]) continue;
                const Pieces pieces = pieces_of(s.len[i], channel);
                const u64 position = pieces.first + s.moved[i] * pieces.stride;
                s.transfers[i].copy(position, s.other[i], least<u64>(s.len[i] - position, pieces.bytes));
            }
            barrier();
            EACH_IN_BLOCK(i, count) {
                if (!s.other[i]) continue;
                const bool sends = s.transfers[i].flags & Transfer::SENDS;
                if (sends) group.fence();
                store(group.areas[s.transfers[i].peer] + group.flag(group.me, channel, sends ? area::FILLED : area::EMPTIED), s.flow[i] << 28 | ++s.moved[i]);
                s.other[i] = 0;
            }
            pause_polling();
        }
    }

    DEVICE void run(Shared &s) const {
        enum : u32 { WORDS = sizeof(Transfer) / 8 };
        EACH_IN_BLOCK(i, count) {
            if (elsewhere) {
                struct {
                    u64 of[WORDS];
                } words;
                UNROLLED (u32 k = 0; k < WORDS; k++) words.of[k] = load_read_only(at<const u64>(elsewhere + 8 * (i * WORDS + k)));
                s.transfers[i] = bits<Transfer>(words);
            } else {
                s.transfers[i] = here[i];
            }
            s.other[i] = 0;
        }
        if (block_index() == 0) lead(s);
        else move_long_messages(s, block_index() - 1);
        if (thread_in_block() != 0) return;
        if (block_count() > 1) fence_gpu();
        if (!group.end_block() || block_count() == 1) return;
        store(group.own_area + area::NO_MORE_COMMANDS, 0);
        LOOP (u32 i = 0; i < count; i++) store(command(i), 0), store(command(i) + 8, 0), store(command(i) + 16, 0);
    }
};
