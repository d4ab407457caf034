/* `growth [CASE]`: ten times as many objects cost far less than the hundred times of a quadratic algorithm.
 * It compares CPU times, and a busy machine inflates those, so the best of a few tries counts.
 * ranks: none
 */
#include "check.h"
#include <time.h>

#define WORLD MPI_COMM_WORLD
#define EACH(i) for (int i = 0; i < count; i++)

enum { FEW = 3000, MANY = 10 * FEW, MOST_GROWTH = 40, TRIES = 4 };

static int numbers[2 * MANY], received[MANY];
static MPI_Request requests[2 * MANY];

/* Synchronous sends complete a ring's worth at a time. */
static int start_exchange(int count) {
    EACH(i) MPI_Issend(&rank, 1, MPI_INT, 1 - rank, 0, WORLD, &requests[i]);
    EACH(i) MPI_Irecv(&received[i], 1, MPI_INT, 1 - rank, 0, WORLD, &requests[count + i]);
    return 2 * count;
}

static void waitsome(int count) {
    int total = start_exchange(count), found;
    for (int left = total; left > 0; left -= found) MPI_Waitsome(total, requests, &found, numbers, MPI_STATUSES_IGNORE);
}

static void testsome(int count) {
    int total = start_exchange(count), found;
    for (int left = total; left > 0; left -= found) MPI_Testsome(total, requests, &found, numbers, MPI_STATUSES_IGNORE);
}

static void testall(int count) {
    for (int total = start_exchange(count), done = 0; !done;) MPI_Testall(total, requests, &done, MPI_STATUSES_IGNORE);
}

static void waitany(int count) {
    int total = start_exchange(count), index;
    for (int left = total; left > 0; left--) MPI_Waitany(total, requests, &index, MPI_STATUS_IGNORE);
}

static void testany(int count) {
    int total = start_exchange(count), index, found;
    for (int left = total; left > 0; left -= found) MPI_Testany(total, requests, &index, &found, MPI_STATUS_IGNORE);
}

static void cancels(int count) {
    EACH(i) MPI_Irecv(&received[i], 1, MPI_INT, 1 - rank, 1, WORLD, &requests[i]);
    EACH(i) MPI_Issend(&rank, 1, MPI_INT, 1 - rank, 2, WORLD, &requests[count + i]);
    /* The prime scatters them. */
    for (long i = 0; i < 2 * count; i++) MPI_Cancel(&requests[i * 7919 % (2 * count)]);
    MPI_Waitall(2 * count, requests, MPI_STATUSES_IGNORE);
}

static void buffered(int count) {
    void *detached;
    int length;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    EACH(i) MPI_Bsend(&rank, 1, MPI_INT, 1 - rank, 0, WORLD), MPI_Buffer_iflush(&requests[i]);
    EACH(i) MPI_Recv(received, 1, MPI_INT, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    MPI_Buffer_detach(&detached, &length);
}

static void partitioned(int count) {
    EACH(i) {
        if (rank == 0) MPI_Psend_init(&rank, 1, 1, MPI_INT, 1, i, WORLD, MPI_INFO_NULL, &requests[i]);
        else MPI_Precv_init(&received[i], 1, 1, MPI_INT, 0, count - 1 - i, WORLD, MPI_INFO_NULL, &requests[i]);
    }
    MPI_Startall(count, requests);
    EACH(i) if (rank == 0) MPI_Pready(0, requests[i]);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    EACH(i) MPI_Request_free(&requests[i]);
}

static void attributes(int count) {
    MPI_Comm copy;
    EACH(i) {
        MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &numbers[i], NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, numbers[i], NULL);
    }
    MPI_Comm_dup(MPI_COMM_SELF, &copy);
    MPI_Comm_free(&copy);
    EACH(i) MPI_Comm_delete_attr(MPI_COMM_SELF, numbers[i]), MPI_Comm_free_keyval(&numbers[i]);
}

static void info_keys(int count) {
    MPI_Info info;
    char key[MPI_MAX_INFO_KEY];
    MPI_Info_create(&info);
    EACH(i) sprintf(key, "%d", i), MPI_Info_set(info, key, "value");
    EACH(i) MPI_Info_get_nthkey(info, i, key), CHECK(atoi(key) == i);
    EACH(i) sprintf(key, "%d", i), MPI_Info_delete(info, key);
    MPI_Info_free(&info);
}

static void error_classes(int count) {
    EACH(i) MPI_Add_error_class(&numbers[i]), MPI_Add_error_code(numbers[i], &received[i]);
    EACH(i) MPI_Remove_error_code(received[i]), MPI_Remove_error_class(numbers[i]);
}

static void objects(int count) {
    static MPI_Comm comms[MANY];
    static MPI_Group groups[MANY];
    static MPI_Datatype types[MANY];
    static void *blocks[MANY];
    EACH(i) {
        MPI_Comm_dup(MPI_COMM_SELF, &comms[i]);
        MPI_Comm_group(comms[i], &groups[i]);
        MPI_Type_vector(2, 1, 2 + i, MPI_INT, &types[i]);
        MPI_Type_commit(&types[i]);
        MPI_Alloc_mem(64, MPI_INFO_NULL, &blocks[i]);
    }
    EACH(i) MPI_Comm_free(&comms[i]), MPI_Group_free(&groups[i]), MPI_Type_free(&types[i]), MPI_Free_mem(blocks[i]);
}

/* Of both ranks together. */
static double cpu_seconds(void (*work)(int), int count) {
    MPI_Barrier(WORLD);
    clock_t start = clock();
    work(count);
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    return seconds;
}

static void check_growth(const char *name, void (*work)(int)) {
    for (int try = 1;; try++) {
        double few = 0, many = cpu_seconds(work, MANY);
        for (int i = 0; i < 10; i++) few += cpu_seconds(work, FEW) / 10;
        if (rank == 0) printf("%s: %.4f s, and %.4f s for ten times as many\n", name, few, many);
        if (many < MOST_GROWTH * few) return;
        if (try == TRIES) FAIL("ten times the work of %s costs %.0f times as much", name, many / few);
    }
}

#define CASE(work) (argc < 2 || !strcmp(argv[1], #work) ? check_growth(#work, work) : (void)0)

int main(int argc, char **argv) {
    check_init();
    CASE(waitsome), CASE(testsome), CASE(testall), CASE(waitany), CASE(testany);
    CASE(cancels), CASE(buffered), CASE(partitioned);
    CASE(attributes), CASE(info_keys), CASE(error_classes), CASE(objects);
    return MPI_Finalize();
}
