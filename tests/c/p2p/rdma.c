/* Over an RDMA adapter, a buffer is registered once however often it is sent, and a long message arrives while its
 * sender is stopped.
 * ranks: none
 */
#define _GNU_SOURCE
#include "stopping.h"
#include <dlfcn.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <sys/ioctl.h>

enum { COUNT = 1 << 18, TRIPS = 30 };
static int registrations;

static int is_registration(const struct ib_uverbs_ioctl_hdr *request) {
    if (request->object_id != UVERBS_OBJECT_DEVICE) return request->object_id == UVERBS_OBJECT_MR;
    for (int i = 0; request->method_id == UVERBS_METHOD_INVOKE_WRITE && i < request->num_attrs; i++)
        if (request->attrs[i].attr_id == UVERBS_ATTR_WRITE_CMD) return request->attrs[i].data == IB_USER_VERBS_CMD_REG_MR;
    return 0;
}

/* This takes the place of the C library's function in the verbs library too. */
int ioctl(int descriptor, unsigned long command, ...) {
    va_list list;
    va_start(list, command);
    void *argument = va_arg(list, void *);
    va_end(list);
    registrations += command == RDMA_VERBS_IOCTL && is_registration(argument);
    return ((__typeof__(&ioctl))dlsym(RTLD_NEXT, "ioctl"))(descriptor, command, argument);
}

static void round_trip(int *data, int value) {
    for (int sender = 0; sender < 2; sender++, value++) {
        for (int i = 0; rank == sender && i < COUNT; i++) data[i] = value + i;
        if (rank == sender) MPI_Send(data, COUNT, MPI_INT, !rank, 0, MPI_COMM_WORLD);
        else MPI_Recv(data, COUNT, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < COUNT; i++) CHECK_EQ(data[i], value + i);
    }
}

static void receive_from_a_stopped_sender(int *data) {
    int sender = process_of(0);
    for (int i = 0; i < COUNT; i++) data[i] = rank ? 0 : i;
    if (rank == 0) {
        MPI_Send(data, COUNT, MPI_INT, 1, 0, MPI_COMM_WORLD);
        return;
    }
    MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    kill(sender, SIGSTOP);
    await_stop(sender);
    MPI_Recv(data, COUNT, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    kill(sender, SIGCONT);
    for (int i = 0; i < COUNT; i++) CHECK_EQ(data[i], i);
}

int main(void) {
    check_init();
    int *data = malloc(COUNT * sizeof *data);
    for (int trip = 0; trip < 3; trip++) round_trip(data, trip);
    int before = registrations;
    for (int trip = 0; trip < TRIPS; trip++) round_trip(data, trip);
    printf("%d registrations in %d round trips\n", registrations - before, TRIPS);
    CHECK(before > 0 && registrations - before < TRIPS / 3);
    receive_from_a_stopped_sender(data);

    /* New pages at an old address must not be sent from the old registration. */
    for (int trip = 0; trip < 3; trip++) {
        free(data);
        data = malloc((40 << 20) + COUNT * sizeof *data);
        round_trip(data, 100 * trip);
    }
    free(data);
    for (int trip = 0; trip < 3; trip++) {
        MPI_Win owner;
        MPI_Win_allocate(COUNT * sizeof *data, 1, MPI_INFO_NULL, MPI_COMM_SELF, &data, &owner);
        round_trip(data, 1000 * trip);
        MPI_Win_free(&owner);
    }
    return MPI_Finalize();
}
