/* Checks on who is in a group or a communicator. */
#ifndef MEMBERS_H
#define MEMBERS_H

#include "check.h"

/* The group holds these ranks of MPI_COMM_WORLD, in this order. */
static inline void check_group(MPI_Group group, int count, const int *expected) {
    MPI_Group world;
    int actual;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_size(group, &actual);
    CHECK_EQ(actual, count);
    for (int i = 0; i < count; i++) {
        MPI_Group_translate_ranks(group, 1, &i, world, &actual);
        CHECK_EQ(actual, expected[i]);
    }
    MPI_Group_free(&world);
}

/* Likewise for whom a communicator's messages reach: its remote group, if it has one. Frees the communicator. */
static inline void check_and_free(MPI_Comm *comm, int count, const int *expected) {
    MPI_Group group;
    MPI_Request sends[count];
    int inter, heard[count], own;
    MPI_Comm_test_inter(*comm, &inter);
    (inter ? MPI_Comm_remote_group : MPI_Comm_group)(*comm, &group);
    check_group(group, count, expected);
    MPI_Group_free(&group);
    MPI_Allgather(&rank, 1, MPI_INT, heard, 1, MPI_INT, *comm);
    for (int i = 0; i < count; i++) MPI_Isend(&rank, 1, MPI_INT, i, 0, *comm, &sends[i]);
    for (int i = 0; i < count; i++) {
        MPI_Status status;
        CHECK_EQ(heard[i], expected[i]);
        MPI_Recv(&own, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, *comm, &status);
        CHECK_EQ(own, expected[status.MPI_SOURCE]);
    }
    for (int i = 0; i < count; i++) MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
    MPI_Comm_free(comm);
    CHECK(*comm == MPI_COMM_NULL);
}

/* Lists the ranks first, first + stride and so on that exist, and returns their number. */
static inline int every(int first, int stride, int *ranks) {
    int count = 0;
    for (int member = first; member >= 0 && member < size; member += stride) ranks[count++] = member;
    return count;
}

static inline MPI_Group group_of(int count, const int *ranks) {
    MPI_Group world, group;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, count, ranks, &group);
    MPI_Group_free(&world);
    return group;
}

static inline int compared(MPI_Comm one, MPI_Comm other) {
    int result;
    MPI_Comm_compare(one, other, &result);
    return result;
}

#endif
