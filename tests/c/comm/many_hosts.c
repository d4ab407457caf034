/* On 64 hosts with a rank each, over TCP: first messages need no launcher, and making a communicator, a window or a
 * file takes logarithmically many messages at every rank.   many_hosts FILE-WITH-THE-LAUNCHER'S-PID
 * ranks: none
 */
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/socket.h>

/* These take the place of the C library's functions in UCX. */
#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static atomic_int sends, was_read[1024];

ssize_t send(int socket, const void *data, size_t length, int flags) {
    sends++;
    return NEXT(send)(socket, data, length, flags);
}

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    sends++;
    return NEXT(sendmsg)(socket, message, flags);
}

ssize_t recv(int socket, void *data, size_t room, int flags) {
    ssize_t length = NEXT(recv)(socket, data, room, flags);
    if (length > 0) was_read[socket % LENGTH(was_read)] = 1;
    return length;
}

/* Barriers connect only ranks that are a power of two apart. */
static void first_contact_with_the_launcher_stopped(const char *pid_file) {
    int launcher = 0, token = rank;
    FILE *file = fopen(pid_file, "r");
    CHECK(file && fscanf(file, "%d", &launcher) == 1 && fclose(file) == 0);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) CHECK(kill(launcher, SIGSTOP) == 0);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Sendrecv_replace(&token, 1, MPI_INT, (rank + 21) % size, 0, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) CHECK(kill(launcher, SIGCONT) == 0);
    CHECK((token + 21) % size == rank);
}

static const char *const CALLS[] = {"dup",       "idup",  "split", "split_type", "create",   "create_group", "from_group", "cart",
                                    "adjacent",  "graph", "inter", "merge",      "allocate", "window",       "file"};

static void make(const char *call, MPI_Comm comm) {
    int me, count, one = 1;
    MPI_Comm made = MPI_COMM_NULL, half, inter;
    MPI_Group group;
    MPI_Request request;
    MPI_Win window;
    MPI_File file;
    void *base;
    MPI_Comm_rank(comm, &me), MPI_Comm_size(comm, &count), MPI_Comm_group(comm, &group);
    int next = (me + 1) % count, previous = (me + count - 1) % count, side = me >= count / 2;
#define IS(name) (strcmp(call, name) == 0)
    if (IS("dup")) MPI_Comm_dup(comm, &made);
    if (IS("idup")) MPI_Comm_idup(comm, &made, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (IS("split")) MPI_Comm_split(comm, me % 3, -me, &made);
    if (IS("split_type")) MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made);
    if (IS("create")) MPI_Comm_create(comm, group, &made);
    if (IS("create_group")) MPI_Comm_create_group(comm, group, 0, &made);
    if (IS("from_group")) MPI_Comm_create_from_group(group, "tag", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &made);
    if (IS("cart")) MPI_Cart_create(comm, 1, &count, &one, 1, &made);
    if (IS("adjacent")) MPI_Dist_graph_create_adjacent(comm, 1, &previous, &one, 1, &next, &one, MPI_INFO_NULL, 0, &made);
    if (IS("graph")) MPI_Dist_graph_create(comm, 1, &me, &one, &next, &one, MPI_INFO_NULL, 0, &made);
    if (IS("inter") || IS("merge")) {
        MPI_Comm_split(comm, side, 0, &half);
        MPI_Intercomm_create(half, 0, comm, side ? 0 : count / 2, 0, &inter);
        if (IS("merge")) MPI_Intercomm_merge(inter, side, &made);
        MPI_Comm_free(&inter), MPI_Comm_free(&half);
    }
    if (IS("allocate")) MPI_Win_allocate(8, 1, MPI_INFO_NULL, comm, &base, &window), MPI_Win_free(&window);
    if (IS("window")) MPI_Win_create(&one, sizeof one, 1, MPI_INFO_NULL, comm, &window), MPI_Win_free(&window);
    if (IS("file")) CHECK(!MPI_File_open(comm, "file", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file) && !MPI_File_close(&file));
    if (made != MPI_COMM_NULL) MPI_Comm_free(&made);
    MPI_Group_free(&group);
}

typedef struct {
    int sends, sources;
} Cost;

/* The most at any rank, the second time: the first makes the connections. */
static Cost cost_of(const char *call, MPI_Comm comm) {
    Cost cost = {0, 0};
    make(call, comm);
    MPI_Barrier(MPI_COMM_WORLD);
    sends = 0;
    for (int socket = 0; socket < LENGTH(was_read); socket++) was_read[socket] = 0;
    make(call, comm);
    cost.sends = sends;
    for (int socket = 0; socket < LENGTH(was_read); socket++) cost.sources += was_read[socket];
    MPI_Allreduce(MPI_IN_PLACE, &cost, 2, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    return cost;
}

int main(int argc, char **argv) {
    MPI_Comm eight;
    check_init();
    CHECK(argc == 2 && size == 64);
    first_contact_with_the_launcher_stopped(argv[1]);
    MPI_Comm_split(MPI_COMM_WORLD, rank / 8, 0, &eight);
    for (int n = 0; n < LENGTH(CALLS); n++) {
        Cost few = cost_of(CALLS[n], eight), many = cost_of(CALLS[n], MPI_COMM_WORLD);
        if (rank == 0) printf("%s: %d messages on 8 hosts; %d on 64, and %d sources\n", CALLS[n], few.sends, many.sends, many.sources);
        /* The logarithm doubles, where one linear step would add 56. A graph's edges take an alltoall in base 33. */
        int base = strcmp(CALLS[n], "graph") ? 0 : 20;
        if (few.sends == 0 || many.sources == 0 || many.sends > 2.25 * few.sends + 20 + base || many.sources > 24 + base)
            FAIL("%s takes %d messages on 8 hosts; %d on 64, and %d sources", CALLS[n], few.sends, many.sends, many.sources);
    }
    MPI_Comm_free(&eight);
    return MPI_Finalize();
}
