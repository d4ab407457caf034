/* Views, explicit offsets, the individual pointer, sizes, and reading past the end.
 * ranks: 1 3
 * scope: standard
 */
#include "files.h"

static MPI_Offset position(MPI_File file) {
    MPI_Offset at;
    OK(MPI_File_get_position(file, &at));
    return at;
}

static MPI_Offset size_of(MPI_File file) {
    MPI_Offset bytes;
    OK(MPI_File_get_size(file, &bytes));
    return bytes;
}

static void views(void) {
    MPI_File file = open_scratch("views", MPI_INFO_NULL);
    MPI_Status status;
    MPI_Request request;
    int mine[8], back[16] = {0};
    for (int i = 0; i < 8; i++) mine[i] = (i / 2 * size + rank) * 2 + i % 2;
    view_ints(file, 2 * rank, 2, 2 * size, "native");
    OK(MPI_File_write(file, mine, 3, MPI_INT, &status));
    CHECK_EQ(count_of(&status, MPI_INT), 3);
    OK(MPI_File_iwrite(file, mine + 3, 2, MPI_INT, &request));
    CHECK_EQ(position(file), 5);
    OK(MPI_Wait(&request, &status));
    CHECK_EQ(count_of(&status, MPI_INT), 2);
    OK(MPI_File_write_at_c(file, 5, mine + 5, 3, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_EQ(position(file), 5);
    publish(file);

    MPI_Offset byte;
    OK(MPI_File_get_byte_offset(file, 5, &byte));
    CHECK_EQ(byte, mine[5] * sizeof(int));
    OK(MPI_File_seek(file, -3, MPI_SEEK_END));
    CHECK_EQ(position(file), 5);
    OK(MPI_File_seek(file, -5, MPI_SEEK_CUR));
    MPI_Datatype every_other;
    MPI_Type_vector(8, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    OK(MPI_File_read(file, back, 1, every_other, &status));
    for (int i = 0; i < 16; i++) CHECK_EQ(back[i], i % 2 ? 0 : mine[i / 2]);
    MPI_Type_free(&every_other);

    MPI_Datatype etype, filetype;
    MPI_Aint lb, extent;
    char representation[MPI_MAX_DATAREP_STRING];
    OK(MPI_File_get_view(file, &byte, &etype, &filetype, representation));
    MPI_Type_get_extent(filetype, &lb, &extent);
    CHECK(byte == 8 * rank && etype == MPI_INT && extent == 8 * size && !strcmp(representation, "native"));
    MPI_Type_free(&filetype);

    view_ints(file, 0, 1, 1, "native");
    CHECK_EQ(position(file), 0);
    back[3] = -1;
    OK(MPI_File_read_at(file, 8 * size - 3, back, 10, MPI_INT, &status));
    CHECK_EQ(count_of(&status, MPI_INT), 3);
    for (int i = 0; i < 4; i++) CHECK_EQ(back[i], i < 3 ? 8 * size - 3 + i : -1);
    OK(MPI_File_close(&file));
    CHECK(file == MPI_FILE_NULL);
}

static void sizes_and_append(void) {
    MPI_File file;
    OK(MPI_File_open(MPI_COMM_WORLD, "sizes", MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    MPI_Offset far = (MPI_Offset)5 << 30, shared;
    if (rank == size - 1) OK(MPI_File_write_at(file, far, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE));
    publish(file);
    CHECK_EQ(size_of(file), far + 1);
    MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_File_set_size(file, 10));
    OK(MPI_File_preallocate(file, 100));
    OK(MPI_File_preallocate(file, 50));
    CHECK_EQ(size_of(file), 100);
    OK(MPI_File_close(&file));

    int mode = MPI_MODE_WRONLY | MPI_MODE_APPEND | MPI_MODE_DELETE_ON_CLOSE, reported;
    OK(MPI_File_open(MPI_COMM_WORLD, "sizes", mode, MPI_INFO_NULL, &file));
    OK(MPI_File_get_amode(file, &reported));
    OK(MPI_File_get_position_shared(file, &shared));
    CHECK(reported == mode && position(file) == 100 && shared == 100);
    OK(MPI_File_close(&file));
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(access("sizes", F_OK) != 0);
}

/* A closed file gives its descriptor back, also after nonblocking calls. */
static void reopening(void) {
    int first_free = 0;
    for (int round = 0; round < 20; round++) {
        MPI_File file = open_scratch("again", MPI_INFO_NULL);
        MPI_Request request;
        OK(MPI_File_iwrite_shared(file, &round, 1, MPI_INT, &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        OK(MPI_File_close(&file));
        int descriptor = dup(2);
        close(descriptor);
        if (round == 0) first_free = descriptor;
        CHECK(descriptor < first_free + 10);
    }
}

int main(void) {
    check_init();
    views();
    sizes_and_append();
    reopening();
    MPI_Finalize();
}
