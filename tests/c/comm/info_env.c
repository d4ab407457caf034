/* MPI_Info_create_env gives the same before MPI_Init, after it and after MPI_Finalize, and MPI_INFO_ENV is the same.
 * ranks: 2
 * scope: rankwire
 */
#include "check.h"

static void expect_same(MPI_Info first, MPI_Info other) {
    char key[MPI_MAX_INFO_KEY + 1], values[2][MPI_MAX_INFO_VAL + 1];
    int counts[2], found;
    MPI_Info_get_nkeys(first, &counts[0]);
    MPI_Info_get_nkeys(other, &counts[1]);
    CHECK_EQ(counts[1], counts[0]);
    for (int i = 0; i < counts[0]; i++) {
        MPI_Info_get_nthkey(first, i, key);
        MPI_Info_get_string(first, key, &(int){sizeof values[0]}, values[0], &found);
        MPI_Info_get_string(other, key, &(int){sizeof values[1]}, values[1], &found);
        if (!found || strcmp(values[0], values[1]) != 0) FAIL("%s is no longer %s", key, values[0]);
    }
}

int main(int argc, char **argv) {
    MPI_Info first, later;
    char ranks[16];
    int found;
    MPI_Info_create_env(argc, argv, &first);
    CHECK(chdir("/") == 0);
    check_init();
    MPI_Info_get_string(first, "maxprocs", &(int){sizeof ranks}, ranks, &found);
    CHECK(found && atoi(ranks) == size);
    expect_same(first, MPI_INFO_ENV);
    MPI_Info_create_env(argc, argv, &later);
    expect_same(first, later);
    MPI_Finalize();
    MPI_Info_create_env(argc, argv, &later);
    expect_same(first, later);
}
