/* Run in a folder on a file system of less than 1 MiB.
 * ranks: none
 */
#include "files.h"

enum { COUNT = 1 << 18 };
static int data[COUNT];

int main(void) {
    check_init();
    MPI_File file = open_scratch("large", MPI_INFO_NULL);
    MPI_Request request;
    CHECK_ERROR(MPI_File_preallocate(file, sizeof data), MPI_ERR_NO_SPACE);
    CHECK_ERROR(MPI_File_write(file, data, COUNT, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE);
    OK(MPI_File_iwrite(file, data, COUNT, MPI_INT, &request));
    CHECK_ERROR(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE);
    view_ints(file, rank, 1, size, "native");
    CHECK_ERROR(MPI_File_write_all(file, data, COUNT, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE);
    OK(MPI_File_set_size(file, 0));
    OK(MPI_File_write_at_all(file, 0, data, 100, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_File_close(&file));
    MPI_Finalize();
}
