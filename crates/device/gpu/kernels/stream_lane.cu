// Matching. Between two ranks there are LANES lanes each way, and a message's tag picks its lane. A block runs each lane
// that the kernel uses, one message at a time: thread 0 decides, and all copy.
//
// The sender puts an offer in the receiver's mailbox, and a short message's bytes in its eager slot. The receiver alone
// decides, and replies when it no longer needs the offer, the slot or the sender's buffer.
//
// No offer outlives its kernel, so the sender may have to withdraw it. The receiver sets LISTENING before it reads the
// mailbox, and the sender writes its withdrawal before it reads that bit, so either the sender waits for a last reply or
// the receiver sees the withdrawal.

struct Lane {
    const MessagesArguments &a;
    MessagesShared &s;
    const u32 number, first, peer;
    const u64 own, theirs;  // The mailboxes.
    u32 status;
    bool has_permission;

    // Offsets in a mailbox. An offer's three words each carry some of its epoch, so that a receiver can tell when all have
    // arrived. The last two words are the owner's own record of what it has written to the other's.
    enum : u32 { TAG = 0, LENGTH = 8, BUFFER = 16, REPLY = 24, LAST_EPOCH = 32, LAST_REPLY = 40 };
    enum : u64 { WITHDRAWN = 1u << 31, LONGEST = (1ull << 40) - 1, ADDRESS = (1ull << 56) - 1 };
    // A reply has these below the epoch of the last offer that it has answered. UNWANTED is of the offer after that.
    enum : u64 { LISTENING = 1, TAKEN = 2, UNWANTED = 4 };

    DEVICE void tell(u32 news) {
        if (news != status) store(a.status(number), status = news);
    }

    // While the proxy has messages or receives for a pair of ranks, their kernels match none. The supervisor finds out.
    DEVICE bool await_permission() {
        if (has_permission || s.is_quiet) return true;
        tell(status | lane_status::WANTS_CHECK);
        u32 order;
        while ((order = load(a.order(number))) == NO_ORDER) pause_polling();
        tell(status & ~lane_status::WANTS_CHECK);
        return has_permission = order == GO;
    }

    DEVICE u32 next_new(u32 i) const {
        while (i != Transfer::NONE && s.state[i] != NEW) i = s.transfers[i].next;
        return i;
    }

    DEVICE void tell_if_none_is_awaited() {
        LOOP (u32 i = first; i != Transfer::NONE; i = s.transfers[i].next)
            if (s.state[i] == NEW && s.transfers[i].flags & Transfer::AWAITED) return;
        tell(status | lane_status::AWAITED_DONE);
    }

    DEVICE void command_channels(u32 i, u64 len, u64 source) const { store(a.field(i, a.LENGTH), len), store(a.field(i, a.SOURCE), source); }
    DEVICE u64 flow(u32 epoch) const { return (u64(epoch << 2) << 3 | s.transfers[first].lane) + 1; }

    DEVICE void await_channels(u32 i, u64 len) const {
        const u32 channels = a.channels_for(len);
        while (load(a.field(i, a.CHANNELS_DONE)) != channels && load(a.order(number)) != ABORT) pause_polling();
    }

    // `left` is the first transfer that is still new.
    DEVICE void end(u32 left, bool has_records) {
        LOOP (u32 i = left; i != Transfer::NONE; i = next_new(s.transfers[i].next)) {
            store(a.field(i, a.RECORD), a.LEFT), has_records = true;
            if (s.transfers[i].len > EAGER_BYTES) command_channels(i, 1, a.UNUSED);
        }
        if (has_records || !a.is_simple) fence_gpu();
        tell((status & lane_status::WANTS_PROXY) | lane_status::AWAITED_DONE | lane_status::ENDED | (has_records ? lane_status::HAS_RECORDS : 0u));
    }

    // ---- the sender ----

    // Where the receiver has mapped the buffer, or 0.
    DEVICE u64 find_mapping(const Transfer &transfer) const {
        if (transfer.allocation == Transfer::NONE) return 0;
        const u64 base = load(a.group.own_control + control::ADDRESSES + 8 * (transfer.allocation * MAX_PEERS + peer));
        return base && base % 2 == 0 ? base + transfer.offset : 0;
    }

    DEVICE bool withdraw(u32 epoch) const {
        store(theirs + TAG, u64(epoch) << 32 | WITHDRAWN);
        a.group.fence();
        LOOP (;; pause_polling()) {
            const u64 reply = load(own + REPLY);
            if (reply >> 32 == epoch) return !(reply & TAKEN);
            if (!(reply & LISTENING) || load(a.order(number)) == ABORT) return true;
        }
    }

    // Gives whether the receiver has taken it.
    DEVICE bool offer(u32 i, u32 epoch, u64 buffer) {
        const Transfer &transfer = s.transfers[i];
        const u64 len = transfer.len;
        store(theirs + TAG, u64(epoch) << 32 | transfer.tag);
        store(theirs + LENGTH, u64(epoch) << 40 | len);
        store(theirs + BUFFER, u64(epoch) << 56 | buffer);
        store(own + LAST_EPOCH, epoch);
        if (buffer) command_channels(i, 1, a.UNUSED);
        LOOP (u32 polls = 1;; polls++, pause_polling()) {
            const u64 reply = load(own + REPLY);
            const u32 order = load(a.order(number));
            if (reply >> 32 == epoch) break;
            if (order >= QUIT && withdraw(epoch)) return false;
            if (order >= QUIT) break;
            if (polls % 256) continue;
            const bool blocks_others = reply & UNWANTED && next_new(transfer.next) != Transfer::NONE;
            tell((status & lane_status::AWAITED_DONE) | (len <= EAGER_BYTES ? lane_status::SHORT_ON_OFFER : 0u) | (blocks_others ? lane_status::BLOCKS_OTHERS : 0u) | i << 8);
        }
        if (len > EAGER_BYTES && !buffer) command_channels(i, len, flow(epoch)), await_channels(i, len);
        return true;
    }

    DEVICE void send(u64 own_flags) {
        const bool leads = thread_in_block() == 0;
        const u64 slot = a.group.areas[peer] + a.group.eager(a.group.me, s.transfers[first].lane);
        u32 i = next_new(first), epoch = leads ? load(own + LAST_EPOCH) : 0;
        if (leads && !a.is_simple) tell_if_none_is_awaited();
        while (i != Transfer::NONE) {
            const Transfer &transfer = s.transfers[i];
            const u32 following = next_new(transfer.next);
            const u64 buffer = leads ? find_mapping(transfer) : 0;
            if (transfer.len <= EAGER_BYTES) {
                transfer.copy(Team::whole_block(), 0, slot, transfer.len);
                if (thread_in_block() < transfer.len) a.group.fence();
            }
            if (thread_in_block() == block_size() - 1) s.is_quiet = own_flags == 0;
            barrier();
            const bool is_sent = leads && await_permission() && offer(i, ++epoch, buffer);
            if (is_sent) i = following;
            if (following == Transfer::NONE) break;
            if (leads) s.goes_on = is_sent && load(a.order(number)) < QUIT;
            barrier();
            if (!s.goes_on) break;
            if (leads) s.state[&transfer - s.transfers] = DONE, tell(status & lane_status::AWAITED_DONE), tell_if_none_is_awaited();
            i = following;
        }
        if (leads) end(i, false);
    }

    // ---- the receiver ----

    struct Offer {
        u32 epoch;
        u64 len, buffer;
    };

    DEVICE void publish(u64 reply) const { store(theirs + REPLY, reply), store(own + LAST_REPLY, reply); }
    DEVICE u64 ring_lock() const { return a.group.own_area + area::RING_LOCKS + 8 * peer; }

    // Gives the transfer that takes the offer, or NONE if the lane is to end.
    DEVICE u32 await_offer(u32 left, u64 &reply, Offer &offer) {
        LOOP (;; pause_polling()) {
            const u64 tag = load(own + TAG), length = load(own + LENGTH), mapped = load(own + BUFFER);
            if (u32(load(a.order(number))) >= QUIT) return Transfer::NONE;
            const u32 epoch = tag >> 32;
            if (epoch == reply >> 32) continue;
            if (tag & WITHDRAWN) {
                publish(reply = u64(epoch) << 32 | LISTENING);
                continue;
            }
            if (length >> 40 != (epoch & 0xffffff) || mapped >> 56 != u8(epoch)) continue;
            u32 i = left;
            while (i != Transfer::NONE && s.transfers[i].tag != u32(tag)) i = next_new(s.transfers[i].next);
            if (i == Transfer::NONE) {
                if (!(reply & UNWANTED)) publish(reply |= UNWANTED);
                continue;
            }
            offer = {epoch, length & LONGEST, mapped & ADDRESS};
            // The proxy reports a message that is too long.
            if (offer.len > s.transfers[i].len) return status |= lane_status::WANTS_PROXY, Transfer::NONE;
            // The rings hold one message at a time.
            if (offer.len <= EAGER_BYTES || offer.buffer || !atomic_exchange(ring_lock(), 1)) return i;
        }
    }

    DEVICE void receive(u64 own_flags) {
        const bool leads = thread_in_block() == 0;
        const u64 slot = a.group.own_area + a.group.eager(peer, s.transfers[first].lane);
        u32 left = next_new(first);
        u64 reply = 0;
        bool has_records = false;
        if (left == Transfer::NONE) return leads ? end(left, false) : void();
        if (leads) publish(reply = load(own + LAST_REPLY) | LISTENING), a.group.fence();
        if (leads && !a.is_simple) tell_if_none_is_awaited();
        if (thread_in_block() == block_size() - 1) s.is_quiet = own_flags == 0;
        barrier();
        LOOP (;;) {
            Offer offer = {};
            u32 i = Transfer::NONE;
            if (leads) {
                s.taken = i = await_permission() ? await_offer(left, reply, offer) : i;
                if (i != Transfer::NONE) s.len[0] = offer.len, s.goes_on = i != left || next_new(s.transfers[i].next) != Transfer::NONE;
            }
            barrier();
            if ((i = s.taken) == Transfer::NONE) break;
            const Transfer &transfer = s.transfers[i];
            const bool goes_on = s.goes_on;
            const u64 len = s.len[0];
            if (len <= EAGER_BYTES) transfer.copy(Team::whole_block(), 0, slot, len);
            barrier();
            if (leads) {
                const bool uses_rings = len > EAGER_BYTES && !offer.buffer;
                if (offer.buffer) command_channels(i, len, offer.buffer | a.MAPPED), await_channels(i, len);
                publish(reply = u64(offer.epoch) << 32 | TAKEN | (goes_on ? LISTENING : 0ull));
                if (uses_rings) command_channels(i, len, flow(offer.epoch)), await_channels(i, len), atomic_exchange(ring_lock(), 0);
                if (len <= EAGER_BYTES && transfer.len > EAGER_BYTES) command_channels(i, 1, a.UNUSED);
                if (len < transfer.len && transfer.flags & (Transfer::KEEPS_STATE | Transfer::REPORTS | Transfer::REPORTS_IF_SHORT))
                    store(a.field(i, a.RECORD), len + 1), has_records = true;
                s.state[i] = DONE, left = goes_on ? next_new(left) : u32(Transfer::NONE);
                if (goes_on) tell_if_none_is_awaited();
            }
            if (!goes_on) break;
        }
        if (leads && reply & LISTENING) publish(reply & ~(LISTENING | UNWANTED));
        if (leads) end(left, has_records);
    }
};
