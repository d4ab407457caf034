/* external32, and a representation of the user's own that stores each int in two bytes.
 * ranks: 1 2
 * scope: rankwire
 */
#include "files.h"

static void raw_bytes_are(MPI_File file, const void *expected, int length) {
    char raw[64];
    publish(file);
    OK(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL));
    OK(MPI_File_read_at(file, 0, raw, length, MPI_BYTE, MPI_STATUS_IGNORE));
    CHECK(!memcmp(raw, expected, length));
}

static void external32(void) {
    MPI_File file = open_scratch("external32", MPI_INFO_NULL);
    MPI_Datatype gapped;
    MPI_Status status;
    MPI_Request request;
    MPI_Aint extent;
    MPI_Type_vector(2, 1, 2, MPI_LONG, &gapped);
    MPI_Type_commit(&gapped);
    OK(MPI_File_set_view(file, 12 * rank, MPI_LONG, gapped, "external32", MPI_INFO_NULL));
    OK(MPI_File_get_type_extent(file, gapped, &extent));
    CHECK_EQ(extent, 12);
    long values[2] = {0x01020304, -2}, back[3] = {0, 0, 9};
    OK(MPI_File_write_all(file, values, 2, MPI_LONG, &status));
    CHECK_EQ(count_of(&status, MPI_LONG), 2);
    publish(file);
    if (rank == size - 1) {
        OK(MPI_File_iread_at(file, 0, back, 3, MPI_LONG, &request));
        OK(MPI_Wait(&request, &status));
        CHECK(count_of(&status, MPI_LONG) == 2 && back[0] == values[0] && back[1] == -2 && back[2] == 9);
    }
    values[0] = 1L << 40;
    CHECK_ERROR(MPI_File_write_at(file, 0, values, 1, MPI_LONG, &status), MPI_ERR_CONVERSION);
    raw_bytes_are(file, "\1\2\3\4\0\0\0\0\377\377\377\376", 12);
    MPI_Type_free(&gapped);
    OK(MPI_File_close(&file));
}

static int widen(void *memory, MPI_Datatype type, int count, void *stored, MPI_Offset position, void *state) {
    for (int i = 0; i < count; i++) ((int *)memory)[position + i] = ((short *)stored)[i];
    return type == MPI_INT ? *(int *)state : MPI_ERR_TYPE;
}

static int narrow(void *memory, MPI_Datatype type, int count, void *stored, MPI_Offset position, void *state) {
    for (int i = 0; i < count; i++) ((short *)stored)[i] = ((int *)memory)[position + i];
    return type == MPI_INT ? *(int *)state : MPI_ERR_TYPE;
}

static int half_extent(MPI_Datatype type, MPI_Aint *extent, void *state) {
    int bytes;
    MPI_Type_size(type, &bytes);
    *extent = bytes / 2;
    return MPI_SUCCESS;
}

static void registered(void) {
    static int outcome = MPI_SUCCESS;
    OK(MPI_Register_datarep("short", widen, narrow, half_extent, &outcome));
    CHECK_ERROR(MPI_Register_datarep("short", widen, narrow, half_extent, NULL), MPI_ERR_DUP_DATAREP);
    CHECK_ERROR(MPI_Register_datarep("native", widen, narrow, half_extent, NULL), MPI_ERR_DUP_DATAREP);
    MPI_File file = open_scratch("registered", MPI_INFO_NULL);
    MPI_Status status;
    MPI_Request request;
    int values[3] = {1, -2, 3}, back[4] = {0, 0, 0, 9};
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "short", MPI_INFO_NULL));
    OK(MPI_File_write_at_all(file, 3 * rank, values, 3, MPI_INT, &status));
    publish(file);
    OK(MPI_File_iread_at_all(file, 3 * size - 3, back, 4, MPI_INT, &request));
    OK(MPI_Wait(&request, &status));
    CHECK(count_of(&status, MPI_INT) == 3 && !memcmp(back, values, sizeof values) && back[3] == 9);
    outcome = MPI_ERR_OTHER;
    CHECK_ERROR(MPI_File_read_at(file, 0, back, 1, MPI_INT, &status), MPI_ERR_CONVERSION);
    raw_bytes_are(file, (short[]){1, -2, 3}, 6);
    OK(MPI_File_close(&file));
}

int main(void) {
    check_init();
    external32();
    registered();
    MPI_Finalize();
}
