/* What every test program shares. A failed check prints its place and values, and ends the job. */
#ifndef CHECK_H
#define CHECK_H

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Of MPI_COMM_WORLD, after check_init or check_world. */
static int rank, size;

#define FAIL(...) \
    (fprintf(stderr, "%s:%d: rank %d: ", __FILE__, __LINE__, rank), fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), exit(1))

#define CHECK(condition) ((condition) ? (void)0 : (void)FAIL("%s is false", #condition))

#define CHECK_EQ(actual, expected) \
    do { \
        long long actual_ = (long long)(actual), expected_ = (long long)(expected); \
        if (actual_ != expected_) FAIL("%s is %lld, not %lld", #actual, actual_, expected_); \
    } while (0)

/* The call must return an error of this class, so its handler must be MPI_ERRORS_RETURN. */
#define CHECK_ERROR(call, expected) \
    do { \
        int class_; \
        MPI_Error_class(call, &class_); \
        if (class_ != (expected)) FAIL("%s gave class %d, not %s", #call, class_, #expected); \
    } while (0)

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

static inline void check_world(void) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
}

static inline void check_init(void) {
    MPI_Init(NULL, NULL);
    check_world();
}

/* True in a repeat run (on MPICH, across hosts, emulated), which should use fewer rounds and smaller sizes. */
static inline int check_small(void) { return getenv("CHECK_SMALL") != NULL; }

/* This process's resident memory. */
static inline long check_resident_kib(void) {
    long pages = 0;
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(statm && fscanf(statm, "%*d %ld", &pages) == 1);
    fclose(statm);
    return pages * (sysconf(_SC_PAGESIZE) / 1024);
}

#endif
