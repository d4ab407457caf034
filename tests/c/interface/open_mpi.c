/* What programs that were built for Open MPI count on beyond the standard.
 * ranks: none */
#include "check.h"

#include <mpi-ext.h>

int main(int argc, char **argv) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, count, values[3] = {0};
    MPI_Status status;
    MPI_Request request;
    MPI_Comm part;
    check_init();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Get_library_version(text, &length);
    CHECK(strstr(text, "Rankwire") == text);
    CHECK_EQ(MPIX_Query_cuda_support(), argc > 1);

    CHECK_EQ(MPI_Send(values, 1, MPI_INT, 77, 0, MPI_COMM_WORLD), MPI_ERR_RANK);
    MPI_Error_string(MPI_ERR_RANK, text, &length);
    CHECK(strstr(text, "rank 77"));
    CHECK_EQ(MPI_Send(values, 1, NULL, 0, 0, MPI_COMM_WORLD), MPI_ERR_TYPE);
    CHECK_EQ(MPI_Send(values, 1, (MPI_Datatype)text, 0, 0, MPI_COMM_WORLD), MPI_ERR_TYPE);
    CHECK_EQ(MPI_Send(values, 1, (MPI_Datatype)MPI_SUM, 0, 0, MPI_COMM_WORLD), MPI_ERR_TYPE);

    MPI_Sendrecv_replace(values, 3, MPI_INT, rank, 5, rank, 5, MPI_COMM_WORLD, &status);
    CHECK(status._ucount == sizeof values && !status._cancelled);
    MPI_Irecv(values, 1, MPI_INT, 0, 9, MPI_COMM_WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    CHECK(status._cancelled && request == MPI_REQUEST_NULL);

    CHECK(MPI_Comm_c2f(MPI_COMM_WORLD) == 0 && MPI_Comm_f2c(1) == MPI_COMM_SELF && MPI_Type_f2c(39) == MPI_INT);
    MPI_Type_size(MPI_2DOUBLE_COMPLEX, &count);
    CHECK_EQ(count, 32);

    for (int type = OMPI_COMM_TYPE_HWTHREAD; type <= OMPI_COMM_TYPE_CLUSTER; type++) {
        CHECK_EQ(MPI_Comm_split_type(MPI_COMM_WORLD, type, 0, MPI_INFO_NULL, &part), MPI_SUCCESS);
        CHECK_EQ(MPI_Comm_size(part, &count), MPI_SUCCESS);
        CHECK(count == size || type < OMPI_COMM_TYPE_BOARD);
        MPI_Comm_free(&part);
    }
    return MPI_Finalize();
}
