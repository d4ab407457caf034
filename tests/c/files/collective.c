/* Collective access in its blocking, nonblocking and split forms, through interleaved views with and without holes.
 * ranks: 1 2 4
 * scope: standard
 */
#include "files.h"

enum { COUNT = 6000, UNTOUCHED = -7 };
enum Form { BLOCKING, NONBLOCKING, SPLIT };
static int mine[COUNT], back[COUNT];

static void move(MPI_File file, enum Form form, int writing, int *data, int count) {
    MPI_Status status, statuses[2];
    MPI_Request requests[2];
    int half = count / 2;
    OK(MPI_File_seek(file, 0, MPI_SEEK_SET));
    if (form == BLOCKING) {
        OK(writing ? MPI_File_write_all(file, data, count, MPI_INT, &status)
                   : MPI_File_read_at_all(file, 0, data, count, MPI_INT, &status));
    } else if (form == SPLIT) {
        OK(writing ? MPI_File_write_at_all_begin(file, 0, data, count, MPI_INT)
                   : MPI_File_read_all_begin(file, data, count, MPI_INT));
        OK(writing ? MPI_File_write_at_all_end(file, data, &status) : MPI_File_read_all_end(file, data, &status));
    } else {
        OK(writing ? MPI_File_iwrite_at_all(file, 0, data, half, MPI_INT, &requests[0])
                   : MPI_File_iread_at_all(file, 0, data, half, MPI_INT, &requests[0]));
        OK(MPI_Wait(&requests[0], &statuses[0]));
        OK(MPI_File_seek(file, half, MPI_SEEK_SET));
        OK(writing ? MPI_File_iwrite_all(file, data + half, count - half, MPI_INT, &requests[1])
                   : MPI_File_iread_all(file, data + half, count - half, MPI_INT, &requests[1]));
        OK(MPI_Wait(&requests[1], &statuses[1]));
        return;
    }
    CHECK_EQ(count_of(&status, MPI_INT), count);
}

/* Each rank has `block` ints of every period, then come `hole` ints of nobody's. Rank 1 moves only `second` ints. */
static void interleave(MPI_Info hints, enum Form form, int block, int hole, int second) {
    MPI_File file = open_scratch("collective", hints);
    int period = block * size + hole, total = COUNT / block * period, count = rank == 1 ? second : COUNT;
    int *whole = malloc(total * sizeof(int));
    for (int i = 0; i < total; i++) whole[i] = UNTOUCHED;
    if (rank == 0) OK(MPI_File_write(file, whole, total, MPI_INT, MPI_STATUS_IGNORE));
    publish(file);

    for (int i = 0; i < COUNT; i++) mine[i] = i / block * period + rank * block + i % block, back[i] = 0;
    view_ints(file, rank * block, block, period, "native");
    move(file, form, 1, mine, count);
    publish(file);
    move(file, form, 0, back, count);
    for (int i = 0; i < COUNT; i++) CHECK_EQ(back[i], i < count ? mine[i] : 0);

    view_ints(file, 0, 1, 1, "native");
    OK(MPI_File_read_all(file, whole, total, MPI_INT, MPI_STATUS_IGNORE));
    for (int i = 0; i < total; i++) {
        int owner = i % period / block, index = i / period * block + i % period % block;
        CHECK_EQ(whole[i], owner >= size || (owner == 1 && index >= second) ? UNTOUCHED : i);
    }
    free(whole);
    OK(MPI_File_close(&file));
}

int main(void) {
    check_init();
    MPI_Info small_rounds;
    MPI_Info_create(&small_rounds);
    MPI_Info_set(small_rounds, "cb_buffer_size", "8190");
    MPI_Info_set(small_rounds, "cb_nodes", "2");
    MPI_Info_set(small_rounds, "romio_ds_write", "disable");
    for (enum Form form = BLOCKING; form <= SPLIT; form++) {
        int all = !check_small();
        if (all || form == SPLIT) interleave(MPI_INFO_NULL, form, 1, 0, COUNT);
        if (all || form == NONBLOCKING) interleave(MPI_INFO_NULL, form, 3, 2, 0);
        if (all || form == BLOCKING) interleave(small_rounds, form, 5, 1, 1001);
    }
    MPI_Info_free(&small_rounds);
    MPI_Finalize();
}
