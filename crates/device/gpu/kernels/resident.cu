// Copies and folds on the host's command. A launch costs more than a short message, so the kernel can stay for the next.
// src/copy/resident has the host's side.
//
// Each block is on its own, and does its part of every job. It has a copy of the command in its own slot of pinned
// memory, since reads of one host address by several blocks take turns.
// Every word of a command has the command's serial in its top byte, so one read tells whether all of it has arrived.
//
// A block that has waited long enough writes LEAVING and then looks once more. The host writes a command and then reads
// LEAVING. So either the block sees the command, or the host knows that it may not have.

struct resident {
    u64 slots;
    u32 generation;  // A command of another generation is for a later launch, which waits for this one to end.
    u32 patience;    // In polls.

    enum : u32 { THREADS = 512 };
    // Offsets in a slot. DONE has the serial of the last command that is complete.
    enum : u32 { COMMAND_WORDS = 128, POLLED_WORDS = 32, DONE = 1024, LEAVING = 1032, SLOT_BYTES = 1152 };
    enum : u64 { VALUE = (1ull << 56) - 1 };

    // Two words, and then for each job its length, its inputs and its outputs.
    struct Shared {
        u64 words[COMMAND_WORDS];
        u64 done;
        bool is_torn;

        DEVICE u32 serial() const { return words[0] >> 56; }
        DEVICE u32 generation() const { return words[0]; }
        DEVICE u32 jobs() const { return u8(words[0] >> 32); }
        DEVICE u32 inputs() const { return u8(words[0] >> 40); }
        DEVICE u32 outputs() const { return u8(words[0] >> 48); }
        DEVICE u32 how() const { return words[1]; }
        DEVICE u32 block_bits() const { return u8(words[1] >> 32); }
        DEVICE u32 job_words() const { return 1 + inputs() + outputs(); }
    };

    DEVICE void execute(const Shared &s) const {
        u32 number;
        const Team team = Team::part_of_block(32 - __builtin_clz(2 * s.jobs() - 1) - 1, number);
        if (number >= s.jobs()) return;
        const u64 *job = s.words + 2 + number * s.job_words();
        // Parts start at multiples of every element's size.
        const u32 whole = job[0], part = ((whole - 1) >> s.block_bits() | 255) + 1, start = block_index() * part, inputs = s.inputs();
        const u32 len = start < whole ? least(whole - start, part) : 0;
        const auto address = [=](u32 k) { return (job[1 + k] & VALUE) + start; };
        if (s.job_words() == 3) copy_among(team, address(1), address(0), len);
        else fold_among(team, s.how(), len, inputs, address, s.outputs(), [=](u32 k) { return address(inputs + k); });
    }

    DEVICE void run(Shared &s) const {
        const u64 slot = slots + block_index() * SLOT_BYTES;
        if (thread_in_block() == block_size() - 1) s.done = load(slot + DONE);
        bool is_leaving = patience == 0;
        LOOP (u32 polls = 0, polled = POLLED_WORDS;;) {
            EACH_IN_BLOCK(i, polled) s.words[i] = load(slot + 8 * i), s.is_torn = false;
            barrier();
            if (s.generation() != generation) return;
            const bool is_new = s.serial() != s.done;
            EACH_IN_BLOCK(i, is_new ? 2 + s.jobs() * s.job_words() : 0)
                if (i >= polled || s.words[i] >> 56 != s.serial()) s.is_torn = true;
            barrier();
            if (is_new) {
                const bool is_whole = !s.is_torn;
                const u32 serial = s.serial();
                if (is_whole) execute(s);
                barrier();
                polled = is_whole ? POLLED_WORDS : COMMAND_WORDS;
                if (!is_whole) continue;
                if (thread_in_block() == 0) fence_system(), store(slot + DONE, s.done = serial);
                polls = 0;
            }
            if (is_leaving) return;
            if ((is_leaving = ++polls > patience)) {
                if (thread_in_block() == 0) store(slot + LEAVING, generation), fence_system();
                barrier();
            }
            pause_polling();
        }
    }
};
