/* Calls that the standard forbids or leaves open, and that MPICH runs with a right result.
 * ranks: 1 2
 * scope: standard
 */
#include "files.h"

static int data[2], back[2];

static MPI_File reopen(int mode) {
    MPI_File file;
    OK(MPI_File_open(MPI_COMM_WORLD, "lenient", mode, MPI_INFO_NULL, &file));
    return file;
}

int main(void) {
    check_init();
    MPI_Status status;
    MPI_Datatype empty;
    data[0] = rank + 1;

    /* Any _end ends a split collective, and so does closing the file. */
    MPI_File file = reopen(MPI_MODE_CREATE | MPI_MODE_RDWR | 1 << 20);
    OK(MPI_File_write_at_all_begin(file, rank * sizeof data, data, 1, MPI_INT));
    OK(MPI_File_write_all_end(file, data, &status));
    CHECK_EQ(count_of(&status, MPI_INT), 1);
    OK(MPI_File_write_at_all_begin(file, rank * sizeof data + sizeof(int), data, 1, MPI_INT));
    OK(MPI_File_close(&file));

    file = reopen(MPI_MODE_RDONLY);
    OK(MPI_File_read_at(file, rank * sizeof data, back, 2, MPI_INT, &status));
    CHECK(back[0] == rank + 1 && back[1] == rank + 1);
    OK(MPI_File_write(file, NULL, 0, MPI_INT, &status));
    MPI_Type_contiguous(0, MPI_INT, &empty);
    MPI_Type_commit(&empty);
    OK(MPI_File_set_view(file, 0, MPI_INT, empty, "native", MPI_INFO_NULL));
    OK(MPI_File_read(file, back, 2, MPI_INT, &status));
    OK(MPI_File_set_view(file, 0, empty, empty, "native", MPI_INFO_NULL));
    OK(MPI_File_close(&file));

    file = reopen(MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL);
    OK(MPI_File_read(file, NULL, 0, MPI_INT, &status));
    OK(MPI_File_close(&file));
    MPI_Type_free(&empty);
    return MPI_Finalize();
}
