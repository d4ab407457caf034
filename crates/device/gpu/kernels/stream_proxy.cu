// The supervisor's side of the proxy thread. Thread 0 makes the requests, and one at a time is unanswered.

struct Proxy {
    const Group &group;
    MessagesShared &s;

    enum Request : u64 { START, PUT, POLL, GET, REPORT };

    DEVICE u64 await_answer() const {
        LOOP (u32 polls = 1; !s.must_end && load(group.own_control + control::ANSWERED) != s.requests; polls++) {
            if (polls % 16 == 0) s.must_end = group.must_stop();
            pause_polling();
        }
        return s.must_end ? ~0ull : load(group.own_control + control::ANSWER);
    }

    DEVICE void request(Request kind, u32 job, u64 argument, u32 tag = 0) const {
        if (s.requests == ~0ull) s.requests = load(group.own_control + control::ANSWERED);
        else await_answer();
        if (s.must_end) return;
        const u64 words = group.own_control + control::REQUEST;
        store(words + 8, kind), store(words + 16, u64(tag) << 32 | job), store(words + 24, argument);
        fence_system();
        store(words, ++s.requests);
    }

    DEVICE u64 window(u64 position) const { return group.own_control + control::WINDOWS + position % (2 * WINDOW_BYTES); }

    // The proxy starts a send when it has been given the last bytes.
    DEVICE void hand_to_proxy(u32 i) const {
        const Transfer &transfer = s.transfers[i];
        const u64 len = transfer.flags & Transfer::SENDS && transfer.unit ? transfer.len : 0;
        LOOP (u64 position = 0; position < len; position += WINDOW_BYTES) {
            transfer.copy(Team::whole_block(), position, window(position), least<u64>(len - position, WINDOW_BYTES));
            barrier();
            if (thread_in_block() == 0) request(PUT, transfer.job, position);
            barrier();
        }
        if (thread_in_block() == 0) {
            if (!len) request(START, transfer.job, 0);
            await_answer();
            s.state[i] = AT_PROXY, s.completions = ~0ull;
        }
    }

    // The answer to a poll is the length of a complete job, and comes with its first bytes.
    DEVICE void take_from_proxy(u32 i) const {
        const Transfer &transfer = s.transfers[i];
        if (thread_in_block() == 0) request(POLL, transfer.job, 0), s.answer = await_answer();
        barrier();
        if (s.answer == ~0ull) return;
        const u64 len = transfer.flags & Transfer::SENDS || !transfer.unit ? 0 : s.answer;
        LOOP (u64 position = 0; position < len; position += WINDOW_BYTES) {
            const bool has_next = thread_in_block() == 0 && position + WINDOW_BYTES < len;
            if (has_next) request(GET, transfer.job, position + WINDOW_BYTES);
            transfer.copy(Team::whole_block(), position, window(position), least<u64>(len - position, WINDOW_BYTES));
            if (has_next) await_answer();
            barrier();
        }
        if (thread_in_block() == 0) s.state[i] = DONE;
    }

    // A pair's messages go to the proxy in the program's order, so those behind one that is still in a lane wait.
    DEVICE void take_over(u32 count) const {
        u32 held_up = 0;
        LOOP (u32 i = 0; i < count; i++) {
            const u32 peer = s.transfers[i].peer, sends = s.transfers[i].flags & Transfer::SENDS, pair = 1u << (sends * MAX_PEERS + peer);
            if (s.state[i] == IN_LANE) held_up |= pair;
            if (s.state[i] == NEW && s.uses_proxy[sends][peer] && !(held_up & pair)) s.state[i] = FOR_PROXY;
        }
    }

    DEVICE void serve(u32 count) const {
        if (thread_in_block() == 0) {
            const u64 completions = load(group.own_control + control::COMPLETIONS);
            s.has_news = completions != s.completions, s.completions = completions;
            take_over(count);
        }
        barrier();
        LOOP (u32 i = 0; i < count; i++) {
            const TransferState state = s.state[i];
            barrier();
            if (state == FOR_PROXY) hand_to_proxy(i);
            else if (state == AT_PROXY && s.transfers[i].flags & Transfer::AWAITED && s.has_news) take_from_proxy(i);
        }
        barrier();
    }

    // For a receive that a lane has matched.
    DEVICE void report(u32 i) const {
        const Transfer &transfer = s.transfers[i];
        if (transfer.flags & Transfer::REPORTS || (transfer.flags & Transfer::REPORTS_IF_SHORT && s.len[i] < transfer.len))
            request(REPORT, transfer.job, s.len[i], transfer.tag), await_answer();
    }
};
