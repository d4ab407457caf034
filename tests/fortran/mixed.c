/* The C side of mixed.F90, and GPU memory for sections.F90. */
#include "check.h"
#include "gpu.h"

static int duplicates;

/* A profiler that wraps only C. */
int MPI_Comm_dup(MPI_Comm comm, MPI_Comm *copy) {
    duplicates++;
    return PMPI_Comm_dup(comm, copy);
}

void c_makes_(MPI_Fint *fortran, int *key, MPI_Aint *address) {
    MPI_Comm comm;
    PMPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, NULL);
    MPI_Comm_set_attr(comm, *key, &duplicates);
    *fortran = MPI_Comm_c2f(comm), *address = (MPI_Aint)&duplicates;
}

void c_uses_(MPI_Fint *comm, int *key, MPI_Fint *fortran, MPI_Fint *words, MPI_F08_status *ignored) {
    MPI_Aint *value;
    int found;
    MPI_Comm_get_attr(MPI_Comm_f2c(*comm), *key, &value, &found);
    CHECK(found && *value == -77 && duplicates == 1 && ignored == MPI_F08_STATUS_IGNORE);

    MPI_Request request = MPI_Request_f2c(*fortran);
    MPI_Status status;
    MPI_Send(&(int){12}, 1, MPI_INT, 0, 3, MPI_Comm_f2c(*comm));
    MPI_Wait(&request, &status);
    MPI_Status_c2f(&status, words);
    *fortran = MPI_Request_c2f(request);
}

void c_knows_ignored_(MPI_Fint *status, MPI_Fint *statuses) {
    CHECK(status == MPI_F_STATUS_IGNORE && statuses == MPI_F_STATUSES_IGNORE);
}

void *device_memory(size_t bytes) {
    gpu_open(0);
    return gpu_alloc(GPU_DEVICE, bytes);
}
