/* Hints, and splitting by hardware.
 * ranks: 2
 * scope: rankwire
 * tags: one-node
 */
#define _GNU_SOURCE
#include "members.h"
#include <sched.h>

static MPI_Info holding(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static int has_hint(MPI_Comm comm, const char *key, const char *expected) {
    MPI_Info info;
    char value[64];
    int length = sizeof value, flag;
    MPI_Comm_get_info(comm, &info);
    MPI_Info_get_string(info, key, &length, value, &flag);
    return flag && strcmp(value, expected) == 0;
}

static void hints(void) {
    MPI_Comm unordered, copy;
    MPI_Comm_dup_with_info(MPI_COMM_WORLD, holding("rankwire_gpu_order", "none"), &unordered);
    MPI_Comm_set_info(unordered, holding("mpi_assert_no_any_tag", "true"));
    MPI_Comm_set_info(unordered, holding("unheard_of", "1"));
    CHECK(has_hint(MPI_COMM_WORLD, "rankwire_gpu_order", "default-stream") && has_hint(unordered, "rankwire_gpu_order", "none"));
    CHECK(has_hint(unordered, "mpi_assert_no_any_tag", "true") && !has_hint(unordered, "unheard_of", "1"));
    MPI_Comm_dup(unordered, &copy);
    CHECK(has_hint(copy, "rankwire_gpu_order", "none") && has_hint(copy, "mpi_assert_no_any_tag", "false"));
    MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Comm_set_info(copy, holding("rankwire_gpu_order", "fast")), MPI_ERR_INFO_VALUE);
}

static void hardware(void) {
    MPI_Comm part;
    MPI_Info threads = holding("mpi_hw_resource_type", "hwloc://PU");
    cpu_set_t allowed, one;
    sched_getaffinity(0, sizeof allowed, &allowed);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_RESOURCE_GUIDED, 0, holding("mpi_pset_name", "mpi://SELF"), &part);
    check_and_free(&part, 1, &rank);
    if (CPU_COUNT(&allowed) < 2) return;

    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, threads, &part);
    CHECK(part == MPI_COMM_NULL);
    for (int apart = 0; apart < 2; apart++) {
        CPU_ZERO(&one);
        for (int cpu = 0, skip = apart * rank; !CPU_COUNT(&one); cpu++)
            if (CPU_ISSET(cpu, &allowed) && skip-- == 0) CPU_SET(cpu, &one);
        sched_setaffinity(0, sizeof one, &one);
        MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, threads, &part);
        check_and_free(&part, 2 - apart, apart ? &rank : (int[]){0, 1});
        MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_UNGUIDED, 0, MPI_INFO_NULL, &part);
        if (apart) check_and_free(&part, 1, &rank);
        CHECK(part == MPI_COMM_NULL);
    }
}

int main(void) {
    check_init();
    hints();
    hardware();
    MPI_Finalize();
}
