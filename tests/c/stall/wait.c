/* Waits that can never end, and long ones that do.   wait SCENE [threads]
 * ranks: none
 */
#include "check.h"
#include "gpu.h"
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>

static char data[1 << 20], *program;
static int next;

static void receive(int from, int tag, MPI_Comm comm) { MPI_Recv(data, 1, MPI_CHAR, from, tag, comm, MPI_STATUS_IGNORE); }

/* The test says when to go on, by closing the input. */
static void *send_when_told(void *to) {
    while (getchar() != EOF) {}
    MPI_Send(data, 1, MPI_CHAR, *(int *)to, 7, MPI_COMM_WORLD);
    return NULL;
}

/* In these, rank 0 waits and the others finalize. */
static void receive_alone(void) { receive(size - 1, 7, MPI_COMM_WORLD); }
static void any_source(void) { receive(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD); }
static void send_alone(void) { MPI_Send(data, sizeof data, MPI_CHAR, 1, 7, MPI_COMM_WORLD); }
static void probe(void) { MPI_Probe(1, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }
static void barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }

static void ibarrier(void) {
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Rank 1 finalizes with a message that is never received. */
static void inside_finalize(void) {
    MPI_Request request;
    if (rank == 0) return receive(1, 7, MPI_COMM_WORLD);
    MPI_Isend(data, sizeof data, MPI_CHAR, 0, 8, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);
}

static void cycle(void) {
    MPI_Comm ring;
    MPI_Comm_dup(MPI_COMM_WORLD, &ring);
    MPI_Comm_set_name(ring, "ring");
    receive(next, 10 + rank, ring);
}

static void mixed(void) {
    for (int i = 0; i < 100; i++) barrier();
    rank == 0 ? send_alone() : barrier();
}

/* After long messages both ways, the first and the last rank wait for each other, and the rest finalize. */
static void pair(void) {
    MPI_Sendrecv_replace(data, sizeof data, MPI_CHAR, next, 0, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 0 || next == 0) receive(size - 1 - rank, 7, MPI_COMM_WORLD);
}

/* Rank 0 closes a file that rank 1 does not. */
static void lone_close(void) {
    MPI_File file;
    MPI_File_open(MPI_COMM_WORLD, "/dev/null", MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    if (rank == 0) MPI_File_close(&file);
}

/* Rank 1 holds too much of rank 0's, and waits for rank 2, which waits for what rank 0 sends last. */
static void credit(void) {
    if (rank != 0) receive(next, 7, MPI_COMM_WORLD);
    for (int i = 0; i < 1536; i++) {
        if (rank == 0) MPI_Send(data, 8 << 10, MPI_CHAR, 1, 8, MPI_COMM_WORLD);
        if (rank == 1) MPI_Recv(data, 8 << 10, MPI_CHAR, 0, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    if (rank != 1) MPI_Send(data, 1, MPI_CHAR, (rank + 2) % 3, 7, MPI_COMM_WORLD);
}

static void *set_when_told(void *word) {
    while (getchar() != EOF) {}
    *(volatile uint32_t *)word = 1;
    return NULL;
}

/* Rank 0's message follows GPU work that lasts until it is told. */
static void gpu_work(void) {
    pthread_t thread;
    if (rank == 1) {
        receive(0, 7, MPI_COMM_WORLD);
        MPI_Send(data, 1, MPI_CHAR, 0, 7, MPI_COMM_WORLD);
        return;
    }
    gpu_open(0);
    void *word = gpu_alloc(GPU_PINNED, sizeof(uint32_t)), *message = gpu_alloc(GPU_DEVICE, 1);
    gpu_hold(NULL, word);
    pthread_create(&thread, NULL, set_when_told, word);
    MPI_Sendrecv(message, 1, MPI_CHAR, 1, 7, data, 1, MPI_CHAR, 1, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void *unlock_when_told(void *descriptor) {
    while (getchar() != EOF) {}
    close(*(int *)descriptor);
    return NULL;
}

/* Rank 0 has a write pending, behind a lock that lasts until it is told. Meanwhile each rank waits for the other. */
static void file_work(void) {
    pthread_t thread;
    MPI_File file;
    MPI_Request requests[2];
    int index, descriptor;
    if (rank == 1) return receive(0, 7, MPI_COMM_WORLD);
    MPI_File_open(MPI_COMM_SELF, "locked", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_set_atomicity(file, 1);
    CHECK(lockf(descriptor = open("locked", O_RDWR), F_LOCK, 0) == 0);
    pthread_create(&thread, NULL, unlock_when_told, &descriptor);
    MPI_File_iwrite(file, data, 1, MPI_CHAR, &requests[0]);
    MPI_Irecv(data + 1, 1, MPI_CHAR, 1, 7, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    MPI_Cancel(&requests[1]);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    MPI_Send(data, 1, MPI_CHAR, 1, 7, MPI_COMM_WORLD);
}

static void combine_when_told(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)in, (void)inout, (void)count, (void)type;
    while (getchar() != EOF) {}
}

/* The progress thread is in rank 0's operator when rank 0 comes to wait. */
static void slow_operator(void) {
    MPI_Op op;
    MPI_Request request;
    MPI_Op_create(combine_when_told, 1, &op);
    if (rank != 0) usleep(300000);
    MPI_Ireduce(data, data + 1, 1, MPI_CHAR, op, 0, MPI_COMM_WORLD, &request);
    sleep(1);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Op_free(&op);
}

/* Rank 0 is outside MPI until it is told. */
static void relay(void) {
    if (rank != 0) receive(rank - 1, 7, MPI_COMM_WORLD);
    if (rank == 0) send_when_told(&next);
    else if (next != 0) MPI_Send(data, 1, MPI_CHAR, next, 7, MPI_COMM_WORLD);
}

/* Every main thread waits, and another thread of rank 0 ends that. */
static void rescue(void) {
    pthread_t thread;
    if (rank == 0) pthread_create(&thread, NULL, send_when_told, &next);
    receive((rank + size - 1) % size, 7, MPI_COMM_WORLD);
    rank == 0 ? pthread_join(thread, NULL) : MPI_Send(data, 1, MPI_CHAR, next, 7, MPI_COMM_WORLD);
}

/* One of two possible senders has finalized, and the other is outside MPI until it is told. */
static void either(void) {
    MPI_Request requests[2];
    int index, last = 2;
    if (rank == 0) send_when_told(&last);
    if (rank != last) return;
    for (int from = 0; from < 2; from++) MPI_Irecv(data + from, 1, MPI_CHAR, from, 7, MPI_COMM_WORLD, &requests[from]);
    MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    MPI_Cancel(&requests[1]);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
}

/* The others wait for rank 0, which is between MPI_Finalize and a session until it is told. */
static void between_sessions(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Finalize();
    while (rank == 0 && getchar() != EOF) {}
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "late", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Session_finalize(&session);
    exit(0);
}

static MPI_Request pending;

static void *cancel_when_told(void *unused) {
    while (getchar() != EOF) {}
    MPI_Cancel(&pending);
    return unused;
}

/* In these, rank 0 waits for a rank that has finalized. Here another thread cancels the request. */
static void cancelled(void) {
    pthread_t thread;
    MPI_Irecv(data, 1, MPI_CHAR, size - 1, 7, MPI_COMM_WORLD, &pending);
    MPI_Request copy = pending;
    pthread_create(&thread, NULL, cancel_when_told, NULL);
    MPI_Wait(&copy, MPI_STATUS_IGNORE);
    pthread_join(thread, NULL);
}

static void *wait_alone(void *unused) {
    MPI_Request request;
    MPI_Irecv(data, 1, MPI_CHAR, size - 1, 7, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return unused;
}

/* The main thread could cancel, but only waits for the other. */
static void joined(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, wait_alone, NULL);
    pthread_join(thread, NULL);
}

static void *tick_for_ever(void *unused) {
    for (;;) sleep(1);
    return unused;
}

/* Another thread runs, but can do nothing about a blocking call. */
static void beside_a_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, tick_for_ever, NULL);
    receive_alone();
}

static void give_up(int number) { MPI_Abort(MPI_COMM_WORLD, number); }

static void watchdog(void) {
    signal(SIGALRM, give_up);
    alarm(4);
    receive_alone();
}

/* A receive from any rank waits on each of many communicators. */
static void many(void) {
    enum { COUNT = 20000 };
    static MPI_Request requests[COUNT];
    for (int i = 0; i < COUNT; i++) {
        MPI_Comm comm;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        if (rank == 0) MPI_Irecv(data + i, 1, MPI_CHAR, MPI_ANY_SOURCE, 7, comm, &requests[i]);
    }
    int index;
    if (rank == 0) MPI_Waitany(COUNT, requests, &index, MPI_STATUS_IGNORE);
}

/* A broadcast's root is outside MPI until it is told, while the ranks that pass it on are in MPI_Finalize. */
static void passed_on(void) {
    MPI_Request request;
    while (rank == 0 && getchar() != EOF) {}
    MPI_Ibcast(data, 1, MPI_CHAR, 0, MPI_COMM_WORLD, &request);
    if (rank == 0 || next == 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The spawned job waits for its parent, which finalizes. */
static void orphan(void) {
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) receive(0, 7, other);
    MPI_Comm_spawn(program, (char *[]){"orphan", NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE);
}

/* The spawned job runs this scene too, and dies. */
static void dead_child(void) {
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) _exit(3);
    MPI_Comm_spawn(program, (char *[]){"dead-child", NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE);
    receive(0, 7, other);
}

/* The spawned job waits for its parent, which is outside MPI until it is told. */
static void slow_parent(void) {
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    if (other == MPI_COMM_NULL) {
        MPI_Comm_spawn(program, (char *[]){"slow-parent", NULL}, 2, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE);
        while (getchar() != EOF) {}
    }
    MPI_Barrier(other);
}

/* The spawn's root is ready long before rank 0, which is outside MPI until it is told. */
static void late_parent(void) {
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) return;
    while (rank == 0 && getchar() != EOF) {}
    MPI_Comm_spawn(program, (char *[]){"late-parent", NULL}, 1, MPI_INFO_NULL, 1, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*act)(void);
        int is_for_all;
    } scenes[] = {
        {"receive", receive_alone}, {"any-source", any_source}, {"send", send_alone}, {"probe", probe},
        {"barrier", barrier},       {"ibarrier", ibarrier},     {"cycle", cycle, 1},  {"mixed", mixed, 1},
        {"relay", relay, 1},        {"rescue", rescue, 1},      {"either", either, 1},        {"pair", pair, 1},
        {"credit", credit, 1},      {"gpu-work", gpu_work, 1},  {"file-work", file_work, 1},  {"lone-close", lone_close, 1},
        {"dead-child", dead_child}, {"slow-parent", slow_parent, 1},              {"late-parent", late_parent, 1},
        {"inside-finalize", inside_finalize, 1},                {"between-sessions", between_sessions, 1},
        {"cancelled", cancelled},   {"joined", joined},         {"watchdog", watchdog},       {"many", many, 1},
        {"orphan", orphan},         {"passed-on", passed_on, 1},                  {"beside-a-thread", beside_a_thread},
        {"slow-operator", slow_operator, 1},
    };
    int provided, scene = 0;
    MPI_Init_thread(NULL, NULL, argc > 2 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    check_world();
    program = argv[0];
    next = (rank + 1) % size;
    while (strcmp(scenes[scene].name, argv[1]) != 0) CHECK(++scene < LENGTH(scenes));
    if (rank == 0 || scenes[scene].is_for_all) scenes[scene].act();
    MPI_Finalize();
}
