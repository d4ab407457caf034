/* Each failure has the standard's class, on every rank of a collective call.
 * ranks: 1 3
 * scope: rankwire
 */
#include "files.h"

static int try_open(const char *name, int mode) {
    MPI_File file;
    return MPI_File_open(MPI_COMM_WORLD, name, mode, MPI_INFO_NULL, &file);
}

static void opening(void) {
    char text[MPI_MAX_ERROR_STRING], long_name[400] = {0};
    int length, create = MPI_MODE_CREATE | MPI_MODE_RDWR;
    int code = try_open("missing/folder", create);
    CHECK_ERROR(code, MPI_ERR_NO_SUCH_FILE);
    MPI_Error_string(code, text, &length);
    CHECK(strstr(text, "missing/folder"));
    CHECK_ERROR(try_open("missing", MPI_MODE_RDONLY), MPI_ERR_NO_SUCH_FILE);
    CHECK_ERROR(MPI_File_delete("missing", MPI_INFO_NULL), MPI_ERR_NO_SUCH_FILE);
    CHECK_ERROR(try_open(".", MPI_MODE_RDONLY), MPI_ERR_BAD_FILE);
    CHECK_ERROR(try_open(memset(long_name, 'x', sizeof long_name - 1), create), MPI_ERR_BAD_FILE);
    CHECK_ERROR(try_open("x", MPI_MODE_CREATE), MPI_ERR_AMODE);
    CHECK_ERROR(try_open("x", MPI_MODE_CREATE | MPI_MODE_RDONLY), MPI_ERR_AMODE);
    CHECK_ERROR(try_open("x", MPI_MODE_RDWR | MPI_MODE_WRONLY), MPI_ERR_AMODE);
    CHECK_ERROR(try_open("x", MPI_MODE_RDWR | MPI_MODE_SEQUENTIAL), MPI_ERR_AMODE);
    if (size > 1) CHECK_ERROR(try_open("x", rank ? create : MPI_MODE_RDONLY), MPI_ERR_NOT_SAME);
}

static void accessing(void) {
    MPI_File file = open_scratch("errors", MPI_INFO_NULL), other;
    MPI_Status status;
    int data[2] = {0};
    CHECK_ERROR(try_open("errors", MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR), MPI_ERR_FILE_EXISTS);
    OK(MPI_File_open(MPI_COMM_SELF, "errors", MPI_MODE_RDONLY, MPI_INFO_NULL, &other));
    CHECK_ERROR(MPI_File_write(other, data, 1, MPI_INT, &status), MPI_ERR_READ_ONLY);
    CHECK_ERROR(MPI_File_set_size(other, 0), MPI_ERR_READ_ONLY);
    OK(MPI_File_close(&other));
    OK(MPI_File_open(MPI_COMM_SELF, "errors", MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL, MPI_INFO_NULL, &other));
    CHECK_ERROR(MPI_File_read_shared(other, data, 1, MPI_INT, &status), MPI_ERR_ACCESS);
    CHECK_ERROR(MPI_File_write(other, data, 1, MPI_INT, &status), MPI_ERR_UNSUPPORTED_OPERATION);
    OK(MPI_File_close(&other));
    CHECK_ERROR(MPI_File_sync(other), MPI_ERR_FILE);

    CHECK_ERROR(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "none", MPI_INFO_NULL), MPI_ERR_UNSUPPORTED_DATAREP);
    CHECK_ERROR(MPI_File_set_view(file, -8, MPI_INT, MPI_INT, "native", MPI_INFO_NULL), MPI_ERR_ARG);
    CHECK_ERROR(MPI_File_set_view(file, 0, MPI_INT, MPI_SHORT, "native", MPI_INFO_NULL), MPI_ERR_TYPE);
    view_ints(file, 0, 1, 2, "native");
    CHECK_ERROR(MPI_File_write(file, data, 3, MPI_CHAR, &status), MPI_ERR_TYPE);
    CHECK_ERROR(MPI_File_write(file, data, -1, MPI_INT, &status), MPI_ERR_COUNT);
    CHECK_ERROR(MPI_File_read_at(file, -1, data, 1, MPI_INT, &status), MPI_ERR_ARG);
    CHECK_ERROR(MPI_File_read_at(file, INT64_MAX / 5, data, 1, MPI_INT, &status), MPI_ERR_ARG);
    CHECK_ERROR(MPI_File_seek(file, -1, MPI_SEEK_CUR), MPI_ERR_ARG);
    CHECK_ERROR(MPI_File_seek(file, 0, -5), MPI_ERR_ARG);
    CHECK_ERROR(MPI_File_seek_shared(file, -1, MPI_SEEK_END), MPI_ERR_ARG);
    CHECK_ERROR(MPI_File_read_all_end(file, data, &status), MPI_ERR_IO);
    OK(MPI_File_read_all_begin(file, data, 1, MPI_INT));
    CHECK_ERROR(MPI_File_read_all_begin(file, data, 1, MPI_INT), MPI_ERR_IO);
    OK(MPI_File_read_all_end(file, data, &status));
    OK(MPI_File_close(&file));
}

int main(void) {
    check_init();
    opening();
    accessing();
    MPI_Finalize();
}
