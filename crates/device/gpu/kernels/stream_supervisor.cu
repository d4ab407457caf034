// Block 0 of stream_messages. It waits for the lanes, tells them when to give up, and hands what is left to the proxy.

struct Supervisor {
    const MessagesArguments &a;
    MessagesShared &s;

    // A wait for the lanes is so many polls: about 15 us at first, and then 60. After each it looks at the control blocks,
    // which takes microseconds. A lane that has been in doubt for PATIENCE looks uses the proxy.
    enum : u32 { FIRST_WAIT = 80, LATER_WAITS = 320, ROUNDS_WITH_PROXY = 16, PATIENCE = 48 };
    enum : u32 { ALL_IS_WELL = lane_status::AWAITED_DONE | lane_status::ENDED };
    typedef MessagesShared::LaneView LaneView;

    DEVICE void await_news(u32 lane, u32 polls) const {
        LaneView &view = s.lanes[lane];
        const bool must_wait = !(view.seen & lane_status::AWAITED_DONE) || (view.order >= QUIT && !(view.seen & lane_status::ENDED));
        u32 status;
        while ((status = load(a.status(lane))) == view.seen && must_wait && --polls) pause_polling();
        view.status = status;
        if (status != ALL_IS_WELL) s.is_unusual = true;
        if (!polls) s.has_waited_in_vain = true;
    }

    DEVICE void take_back(u32 lane) const {
        LOOP (u32 i = a.first_in_lane[lane]; i != Transfer::NONE; i = s.transfers[i].next) {
            if (s.state[i] != IN_LANE) continue;
            const u64 record = s.lanes[lane].status & lane_status::HAS_RECORDS ? load(a.field(i, a.RECORD)) : 0;
            s.state[i] = record == a.LEFT ? NEW : s.transfers[i].flags & Transfer::SENDS ? DONE : RECEIVED_HERE;
            if (record && record != a.LEFT) s.len[i] = record - 1;
        }
    }

    // Gives whether the proxy has nothing of this pair's that a message could overtake.
    DEVICE bool follow_controls(u32 peer, bool sends) const {
        const u64 ours = a.group.own_control, others = a.group.controls[peer];
        const u64 own_flags = load(ours + control::FLAGS), peer_flags = load(others + control::FLAGS);
        const u32 sent = load(sends ? ours + control::SENT + 8 * peer : others + control::SENT + 8 * a.group.me);
        const u64 receives = load(sends ? others + control::RECEIVES + 8 * a.group.me : ours + control::RECEIVES + 8 * peer);
        const u32 completed = receives, posted = receives >> 32;
        if ((own_flags | peer_flags) & control::HAS_PLAIN_CALLS || (sends ? peer_flags : own_flags) >= control::ONE_WILDCARD ||
            (sends ? int(posted - sent) > 0 : posted != completed || sent != completed))
            return s.uses_proxy[sends][peer] = true, false;
        return sent == completed;
    }

    DEVICE void follow_lane(u32 lane, bool looks) const {
        LaneView &view = s.lanes[lane];
        const u32 status = view.status, peer = s.transfers[a.first_in_lane[lane]].peer;
        const bool sends = s.transfers[a.first_in_lane[lane]].flags & Transfer::SENDS, is_news = status != view.seen;
        if (is_news) view.seen = status, view.vain_looks = 0;
        if (is_news && status & lane_status::ENDED) take_back(lane);
        if (status & lane_status::WANTS_PROXY) s.uses_proxy[sends][peer] = true;
        const bool wants_check = status & lane_status::WANTS_CHECK && view.order == NO_ORDER;
        if (status & lane_status::ENDED || !(looks || (is_news && wants_check))) return;
        const bool is_clear = follow_controls(peer, sends);
        if (wants_check && is_clear) store(a.order(lane), view.order = GO);
        // Programs count on a short send to end with no receive.
        const bool is_in_doubt = (wants_check && !is_clear) || status & lane_status::BLOCKS_OTHERS || (status & lane_status::SHORT_ON_OFFER && !s.left.awaits_receive);
        if (is_in_doubt && ++view.vain_looks > PATIENCE) s.uses_proxy[sends][peer] = true;
    }

    DEVICE void summarise() const {
        EACH_IN_BLOCK(lane, a.lanes) {
            const u32 status = s.lanes[lane].status;
            if (!(status & lane_status::ENDED)) s.left.is_busy = true;
            if (status & lane_status::AWAITED_DONE) continue;
            s.left.awaits = true;
            if (!(s.transfers[a.first_in_lane[lane]].flags & Transfer::SENDS)) s.left.awaits_receive = true;
        }
        EACH_IN_BLOCK(i, a.count) {
            const TransferState state = s.state[i];
            if (state == IN_LANE || state >= DONE) continue;
            const bool awaits = s.transfers[i].flags & Transfer::AWAITED, sends = s.transfers[i].flags & Transfer::SENDS;
            const bool is_for_proxy = state == FOR_PROXY || (state == NEW && s.uses_proxy[sends][s.transfers[i].peer]);
            if (awaits) s.left.awaits = true;
            if (awaits && !sends) s.left.awaits_receive = true;
            if (is_for_proxy) s.left.is_busy = true;
            if (is_for_proxy || (awaits && state == AT_PROXY)) s.left.needs_proxy = true;
        }
    }

    DEVICE void direct_lane(u32 lane) const {
        const Transfer &first = s.transfers[a.first_in_lane[lane]];
        const bool must_quit = !s.left.awaits || s.uses_proxy[first.flags & Transfer::SENDS][first.peer];
        const u32 order = s.must_end ? ABORT : must_quit ? QUIT : NO_ORDER;
        if (order > s.lanes[lane].order) store(a.order(lane), s.lanes[lane].order = order);
    }

    DEVICE void conclude() const {
        EACH_IN_BLOCK(i, a.count)
            if (s.transfers[i].flags & Transfer::KEEPS_STATE) store(a.saved(s.transfers[i]), s.state[i]), store(a.saved(s.transfers[i]) + 8, s.len[i]);
        if (thread_in_block() != 0) return;
        LOOP (u32 i = 0; i < a.count; i++)
            if (s.state[i] == RECEIVED_HERE) Proxy{a.group, s}.report(i);
        if (s.must_end) a.group.fail(control::STOPPED, 0);
    }

    // Gives whether another is needed.
    DEVICE bool round(bool looks) const {
        EACH_IN_BLOCK(lane, a.lanes) follow_lane(lane, looks);
        if (thread_in_block() == block_size() - 1 && looks) s.must_end |= a.group.must_stop();
        barrier();
        if (thread_in_block() == 0) s.left = {}, s.is_unusual = s.must_end, s.has_waited_in_vain = false;
        barrier();
        summarise();
        barrier();
        EACH_IN_BLOCK(lane, a.lanes) direct_lane(lane);
        if (s.must_end && a.lanes && thread_in_block() == 0) store(a.group.own_area + area::ABORTED, 1);
        const bool must_end = s.must_end, goes_on = must_end ? has_lanes() : s.left.awaits || s.left.is_busy;
        barrier();
        if (!goes_on) conclude();
        else if (s.left.needs_proxy && !must_end) Proxy{a.group, s}.serve(a.count);
        return goes_on;
    }

    DEVICE bool has_lanes() const {
        LOOP (u32 lane = 0; lane < a.lanes; lane++)
            if (!(s.lanes[lane].status & lane_status::ENDED)) return true;
        return false;
    }

    // Out of line, to keep the code that every message runs short.
    OUTLINED bool unusual_round(MessagesShared &s, bool looks) { return Supervisor{s.arguments, s}.round(looks); }

    DEVICE void run(u32 channels) const {
        const u32 thread = thread_in_block();
        EACH_IN_BLOCK(word, u32(sizeof a / 8)) ((Word *)&s.arguments)[word] = ((const Word *)&a)[word];
        EACH_IN_BLOCK(i, a.count) {
            s.len[i] = s.transfers[i].flags & Transfer::HAS_STATE ? load(a.saved(s.transfers[i]) + 8) : s.transfers[i].len;
            if (s.state[i] == NEW) s.state[i] = IN_LANE;
        }
        EACH_IN_BLOCK(lane, a.lanes) s.lanes[lane] = {};
        if (thread < MAX_PEERS) s.uses_proxy[0][thread] = s.uses_proxy[1][thread] = false;
        if (thread == 0) s.requests = s.completions = ~0ull, s.must_end = s.is_unusual = s.has_waited_in_vain = false, s.left = {};
        barrier();
        LOOP (u32 rounds = 0;; rounds++) {
            const bool is_hurried = rounds ? s.left.needs_proxy : !a.is_simple;
            EACH_IN_BLOCK(lane, a.lanes) await_news(lane, is_hurried ? 1 : rounds ? LATER_WAITS : FIRST_WAIT);
            barrier();
            if (a.is_simple && !s.is_unusual) break;
            if (!unusual_round(s, is_hurried ? rounds % ROUNDS_WITH_PROXY == ROUNDS_WITH_PROXY - 1 : s.has_waited_in_vain)) break;
            pause_polling();
        }
        if (channels) {
            while (thread == 0 && load(a.group.own_area + area::BLOCKS_ENDED) != channels) pause_polling();
            barrier();
        }
        EACH_IN_BLOCK(lane, a.lanes) store(a.status(lane), 0), store(a.order(lane), 0);
        // With no lanes there may be no area.
        EACH_IN_BLOCK(word, a.lanes ? 4 * a.count : 0) store(a.field(0, a.LENGTH) + 8 * word, 0);
        if (thread == 0 && channels) store(a.group.own_area + area::BLOCKS_ENDED, 0);
        if (thread == 0) a.group.report_end();
    }
};
