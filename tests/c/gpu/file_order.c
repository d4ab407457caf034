/* File calls on GPU buffers come after the work in the default stream, and nonblocking ones do not wait for it.
 * ranks: none
 */
#include "late_work.h"

enum { INTS = 5000, BYTES = INTS * sizeof(int) };
static int *data, host[INTS];

static MPI_File open_interleaved(MPI_Info info) {
    MPI_File file;
    MPI_Datatype tile;
    MPI_File_open(MPI_COMM_WORLD, "file_order.tmp", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, info, &file);
    MPI_Type_create_resized(MPI_INT, 0, size * sizeof(int), &tile);
    MPI_Type_commit(&tile);
    MPI_File_set_view(file, rank * sizeof(int), MPI_INT, tile, "native", MPI_INFO_NULL);
    MPI_Type_free(&tile);
    return file;
}

static void check_file(MPI_File file, MPI_Offset at, int value) {
    MPI_File_read_at(file, at, host, INTS, MPI_INT, MPI_STATUS_IGNORE);
    check_filled(host, INTS, value);
}

static void ordered(int is_collective) {
    MPI_File file = open_interleaved(MPI_INFO_NULL);
    MPI_Request held, later;
    int done;
    fill_late(data, INTS, 1), release_soon();
    (is_collective ? MPI_File_write_at_all : MPI_File_write_at)(file, 0, data, INTS, MPI_INT, MPI_STATUS_IGNORE);
    check_file(file, 0, 1);

    fill_late(data, INTS, 2);
    (is_collective ? MPI_File_iwrite_at_all : MPI_File_iwrite_at)(file, INTS, data, INTS, MPI_INT, &held);
    MPI_File_iread_at(file, 0, host, INTS, MPI_INT, &later);
    MPI_Wait(&later, MPI_STATUS_IGNORE);
    MPI_Test(&held, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    release_soon();
    MPI_Wait(&held, MPI_STATUS_IGNORE);
    check_file(file, INTS, 2);

    fill_late(data, INTS, 3);
    (is_collective ? MPI_File_iread_at_all : MPI_File_iread_at)(file, 0, data, INTS, MPI_INT, &held);
    release_soon();
    MPI_Wait(&held, MPI_STATUS_IGNORE);
    gpu_wait(NULL);
    check_filled(data, INTS, 1);
    MPI_File_close(&file);
}

/* With the order off, a write ends while the stream is held. */
static void unordered(MPI_Info info) {
    MPI_File file = open_interleaved(info);
    MPI_File_get_info(file, &info);
    check_order_is_off(info);
    MPI_File_write_at_all(file, 0, data, INTS, MPI_INT, MPI_STATUS_IGNORE);
    fill_now(data, INTS, 4);
    fill_late(data, INTS, 5);
    MPI_File_write_at_all(file, 0, data, INTS, MPI_INT, MPI_STATUS_IGNORE);
    release_now();
    check_file(file, 0, 4);
    MPI_File_close(&file);
}

int main(void) {
    check_init();
    gpu_open(rank);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    data = gpu_alloc(GPU_DEVICE, BYTES);
    ordered(0), ordered(1);
    MPI_Info off = order_off();
    unordered(off);
    MPI_Comm_set_info(MPI_COMM_WORLD, off);
    unordered(MPI_INFO_NULL);
    MPI_Info_free(&off);
    return MPI_Finalize();
}
