/* What only the MPICH ABI has: the calls that MPI 3 removed, and conversions for Fortran. Also profiling.
 * ranks: 1
 * scope: mpich-abi
 */
#include "check.h"

static int intercepted;

int MPI_Barrier(MPI_Comm comm) { return intercepted++, PMPI_Barrier(comm); }

int main(void) {
    check_init();
    MPI_Datatype type;
    MPI_Aint lb, ub, extent;
    MPI_Type_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){-8, 0, 24}, (MPI_Datatype[]){MPI_LB, MPI_INT, MPI_UB}, &type);
    MPI_Type_lb(type, &lb), MPI_Type_ub(type, &ub), MPI_Type_extent(type, &extent);
    CHECK(lb == -8 && ub == 24 && extent == 32);
    CHECK(MPI_Type_f2c(MPI_Type_c2f(type)) == type && MPI_File_f2c(MPI_File_c2f(MPI_FILE_NULL)) == MPI_FILE_NULL);
    MPI_Type_free(&type);

    int key, found, count;
    void *value;
    MPI_Comm copy;
    MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, &key, NULL);
    MPI_Attr_put(MPI_COMM_WORLD, key, &key);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Attr_get(copy, key, &value, &found);
    CHECK(found && value == &key);
    MPI_Errhandler_set(copy, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Attr_delete(copy, MPI_KEYVAL_INVALID), MPI_ERR_KEYVAL);

    MPI_Status status = {.MPI_TAG = 4}, back;
    MPI_Fint fortran[MPI_F_STATUS_SIZE];
    MPI_Status_set_elements(&status, MPI_INT, 3);
    MPI_Status_c2f(&status, fortran);
    MPI_Status_f2c(fortran, &back);
    MPI_Get_count(&back, MPI_INT, &count);
    CHECK(fortran[MPI_F_TAG] == 4 && count == 3);

    MPI_Barrier(copy);
    MPI_Pcontrol(1, "anything");
    MPI_Finalize();
    CHECK_EQ(intercepted, 1);
    return 0;
}
