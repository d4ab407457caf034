/* What works before MPI_Init and after MPI_Finalize, info objects, and the questions about the library.
 * ranks: 1 2
 * scope: standard
 */
#include "check.h"

static void check_phase(int initialized, int finalized) {
    int flag;
    MPI_Initialized(&flag);
    CHECK_EQ(flag, initialized);
    MPI_Finalized(&flag);
    CHECK_EQ(flag, finalized);
}

static void info_objects(void) {
    MPI_Info info, copy;
    char text[MPI_MAX_INFO_KEY];
    int length = 4, found;
    MPI_Info_create(&info);
    MPI_Info_set(info, "first", "1");
    MPI_Info_set(info, "second", "2");
    MPI_Info_set(info, "first", "replaced");
    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "first");
    MPI_Info_get_string(copy, "first", &length, text, &found);
    CHECK(found && !strcmp(text, "rep") && length == 9);
    MPI_Info_get_nthkey(copy, 1, text);
    CHECK(!strcmp(text, "second"));
    MPI_Info_get_nkeys(info, &length);
    CHECK_EQ(length, 1);
    MPI_Info_get_valuelen(info, "first", &length, &found);
    CHECK(!found);
    CHECK(MPI_Info_fromint(MPI_Info_toint(info)) == info);
    MPI_Info_free(&info);
    MPI_Info_free(&copy);
}

int main(int argc, char **argv) {
    static char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int major, minor, provided, level, length;
    check_phase(0, 0);
    info_objects();
    MPI_Get_version(&major, &minor);
    CHECK(major == MPI_VERSION && minor == MPI_SUBVERSION);
    MPI_Get_library_version(text, &length);
    CHECK(length > 0 && length == (int)strlen(text));

    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    check_world();
    check_phase(1, 0);
    MPI_Query_thread(&level);
    CHECK(provided >= MPI_THREAD_FUNNELED && level == provided);
    MPI_Is_thread_main(&level);
    CHECK(level);
    MPI_Get_processor_name(text, &length);
    CHECK(length > 0 && length == (int)strlen(text));
    MPI_Comm_get_name(MPI_COMM_WORLD, text, &length);
    CHECK(!strcmp(text, "MPI_COMM_WORLD"));
    CHECK(MPI_Comm_fromint(MPI_Comm_toint(MPI_COMM_SELF)) == MPI_COMM_SELF);
    double start = MPI_Wtime();
    usleep(2000);
    CHECK(MPI_Wtime() - start >= 0.002 && MPI_Wtick() > 0 && MPI_Wtick() < 0.02);

    MPI_Info info;
    char *memory;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "65536");
    MPI_Alloc_mem(100, info, &memory);
    CHECK_EQ((uintptr_t)memory % 65536, 0);
    memset(memory, 1, 100);
    MPI_Free_mem(memory);
    MPI_Info_free(&info);

    MPI_Finalize();
    check_phase(1, 1);
    info_objects();
    return 0;
}
