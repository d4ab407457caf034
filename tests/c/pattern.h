/* Message contents that depend on a seed and on the position, so that a lost, swapped or shifted piece shows. */
#pragma once
#include "check.h"

enum { GUARD = 64, UNTOUCHED = 0xEE };

static inline unsigned char pattern_at(size_t index, int seed) { return index + (index >> 8) * 3 + (index >> 16) * 7 + seed * 29; }

/* A buffer that is UNTOUCHED, up to GUARD bytes past its end. */
static inline unsigned char *blank(size_t bytes) { return memset(malloc(bytes + GUARD), UNTOUCHED, bytes + GUARD); }

static inline unsigned char *fill(unsigned char *data, size_t bytes, int seed) {
    for (size_t i = 0; i < bytes; i++) data[i] = pattern_at(i, seed);
    return data;
}

static inline unsigned char *patterned(size_t bytes, int seed) { return fill(blank(bytes), bytes, seed); }

static inline void expect_guard(const unsigned char *end) {
    for (int i = 0; i < GUARD; i++) CHECK_EQ(end[i], UNTOUCHED);
}

static inline void expect_pattern(const unsigned char *data, size_t bytes, int seed) {
    for (size_t i = 0; i < bytes; i++)
        if (data[i] != pattern_at(i, seed)) FAIL("byte %zu of %zu with seed %d is %d, not %d", i, bytes, seed, data[i], pattern_at(i, seed));
    expect_guard(data + bytes);
}

static inline void expect_status(const MPI_Status *status, int source, int tag, int bytes) {
    int count, cancelled;
    MPI_Get_count(status, MPI_BYTE, &count);
    MPI_Test_cancelled(status, &cancelled);
    CHECK_EQ(status->MPI_SOURCE, source);
    CHECK_EQ(status->MPI_TAG, tag);
    CHECK_EQ(count, bytes);
    CHECK(!cancelled);
}

/* One size for each protocol that an implementation is likely to have. */
static const int protocol_sizes[] = {0, 8, 1000, 20000, 600000};
#define FOR_EACH_SIZE(bytes) for (int s_ = 0, bytes; s_ < LENGTH(protocol_sizes) && (bytes = protocol_sizes[s_], 1); s_++)

static inline int next_rank(void) { return (rank + 1) % size; }
static inline int previous_rank(void) { return (rank + size - 1) % size; }
