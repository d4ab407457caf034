/* Communicators made from another: duplicates, splits and groups.
 * ranks: 1 2 5
 * scope: standard
 */
#include "members.h"

/* Ranks that have made different numbers of communicators no longer choose the same contexts. */
static void drift_apart(void) {
    MPI_Comm kept;
    for (int i = 0; i < rank; i++) MPI_Comm_dup(MPI_COMM_SELF, &kept);
}

static void duplicates_keep_messages_apart(void) {
    MPI_Comm copy;
    MPI_Request sends[2];
    int values[2] = {1, 2}, heard, ranks[size];
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    CHECK(compared(copy, MPI_COMM_WORLD) == MPI_CONGRUENT && compared(copy, copy) == MPI_IDENT);
    MPI_Isend(&values[0], 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, &sends[0]);
    MPI_Isend(&values[1], 1, MPI_INT, (rank + 1) % size, 0, copy, &sends[1]);
    for (int i = 1; i >= 0; i--) {
        MPI_Recv(&heard, 1, MPI_INT, (rank + size - 1) % size, 0, i ? copy : MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(heard, values[i]);
        MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
    }
    check_and_free(&copy, every(0, 1, ranks), ranks);
}

static void nonblocking_duplicates_overlap(void) {
    MPI_Comm copies[6];
    MPI_Request requests[6];
    int ranks[size], last = size - 1;
    /* The last rank starts only after the first has started all of its own. */
    if (rank == last && rank != 0) MPI_Recv(NULL, 0, MPI_INT, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < 6; i++) MPI_Comm_idup(MPI_COMM_WORLD, &copies[i], &requests[i]);
    if (rank == 0 && rank != last) MPI_Send(NULL, 0, MPI_INT, last, 1, MPI_COMM_WORLD);
    for (int i = 0; i < 6; i++) MPI_Wait(&requests[(i + rank) % 6], MPI_STATUS_IGNORE);
    for (int i = 0; i < 6; i++) check_and_free(&copies[i], every(0, 1, ranks), ranks);
}

static void splits(void) {
    MPI_Comm part;
    int ranks[size];
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 7, &part);
    check_and_free(&part, every(rank % 2, 2, ranks), ranks);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &part);
    CHECK_EQ(compared(part, MPI_COMM_WORLD), size == 1 ? MPI_CONGRUENT : MPI_SIMILAR);
    check_and_free(&part, every(size - 1, -1, ranks), ranks);
    MPI_Comm_split(MPI_COMM_WORLD, rank ? 2147483647 : MPI_UNDEFINED, 0, &part);
    if (rank) check_and_free(&part, every(1, 1, ranks), ranks);
    CHECK(part == MPI_COMM_NULL);
}

static void nodes(void) {
    MPI_Comm node;
    char own[MPI_MAX_PROCESSOR_NAME] = "", all[size][MPI_MAX_PROCESSOR_NAME];
    int length, count = 0, ranks[size];
    MPI_Get_processor_name(own, &length);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &count);
    MPI_Allgather(own, sizeof own, MPI_CHAR, all, sizeof own, MPI_CHAR, node);
    for (int i = 0; i < count; i++) CHECK(strcmp(all[i], own) == 0);
    MPI_Allgather(&rank, 1, MPI_INT, ranks, 1, MPI_INT, node);
    check_and_free(&node, count, ranks);
}

static void from_groups(void) {
    MPI_Comm part;
    int ranks[size], count = every(size - 1 - (size - 1 - rank) % 2, -2, ranks);
    MPI_Group group = group_of(count, ranks);
    MPI_Comm_create(MPI_COMM_WORLD, group, &part);
    check_and_free(&part, count, ranks);
    MPI_Comm_create(MPI_COMM_WORLD, MPI_GROUP_EMPTY, &part);
    CHECK(part == MPI_COMM_NULL);
    /* Only one of the two groups makes this call. */
    if (rank % 2 == 0) {
        MPI_Comm_create_group(MPI_COMM_WORLD, group, 9, &part);
        check_and_free(&part, count, ranks);
    }
    MPI_Comm_create_from_group(group, "a tag", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &part);
    check_and_free(&part, count, ranks);
    MPI_Group_free(&group);
}

int main(void) {
    check_init();
    for (int round = 0; round < 2; round++) {
        duplicates_keep_messages_apart();
        nonblocking_duplicates_overlap();
        splits();
        nodes();
        from_groups();
        drift_apart();
    }
    MPI_Finalize();
}
