/* Spawned jobs: their arguments and variables, their own children, and a communicator between two of them.
 * ranks: 1 2
 * scope: rankwire
 */
#include "check.h"

enum { LARGE = 1 << 20 };

/* Everybody on both sides takes part, and large messages cross. */
static void exercise(MPI_Comm inter, int high) {
    MPI_Comm all;
    int me, count, sum, *data = malloc(LARGE * sizeof *data);
    MPI_Intercomm_merge(inter, high, &all);
    MPI_Comm_rank(all, &me);
    MPI_Comm_size(all, &count);
    MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, all);
    CHECK_EQ(sum, count * (count - 1) / 2);
    for (int i = 0; i < LARGE; i++) data[i] = i + me;
    MPI_Sendrecv_replace(data, LARGE, MPI_INT, (me + 1) % count, 0, MPI_ANY_SOURCE, 0, all, MPI_STATUS_IGNORE);
    for (int i = 0; i < LARGE; i++) CHECK_EQ(data[i], i + (me + count - 1) % count);
    int *universe, known, least;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &universe, &known);
    MPI_Allreduce(universe, &least, 1, MPI_INT, MPI_MIN, all);
    if (getenv("UNIVERSE")) CHECK_EQ(least, atoi(getenv("UNIVERSE")));
    free(data);
    MPI_Comm_free(&all);
}

static MPI_Comm spawned(char *program, char *role, int ranks, MPI_Comm comm) {
    MPI_Comm children;
    int codes[2] = {-1, -1};
    MPI_Comm_spawn(program, (char *[]){role, NULL}, ranks, MPI_INFO_NULL, 0, comm, &children, codes);
    CHECK(codes[0] == MPI_SUCCESS && codes[ranks - 1] == MPI_SUCCESS);
    return children;
}

/* The parents and one job of children link up with another job, which only the parents' first rank has met. */
static void link_to_cousins(MPI_Comm inter, int high, MPI_Comm cousins) {
    MPI_Comm family, across;
    MPI_Intercomm_merge(inter, high, &family);
    MPI_Intercomm_create(family, 0, cousins, 0, 3, &across);
    exercise(across, 0);
}

static void as_parent(char *program) {
    MPI_Comm children = spawned(program, "child", 2, MPI_COMM_WORLD), cousins = MPI_COMM_NULL;
    exercise(children, 0);
    if (rank == 0) cousins = spawned(program, "cousin", 1, MPI_COMM_SELF);
    link_to_cousins(children, 0, cousins);
    MPI_Comm_disconnect(&children);

    MPI_Info infos[2] = {MPI_INFO_NULL};
    MPI_Info_create(&infos[1]);
    MPI_Info_set(infos[1], "wdir", "/");
    MPI_Info_set(infos[1], "env", "SPAWN_TEST=a b");
    char **args[2] = {(char *[]){"first", NULL}, (char *[]){"second", "-n", "", ":", "$0 '*'", NULL}};
    MPI_Comm_spawn_multiple(2, (char *[]){program, program}, args, (int[]){1, 2}, infos, size - 1, MPI_COMM_WORLD, &children,
                            MPI_ERRCODES_IGNORE);
    exercise(children, 0);
}

static void as_one_of_several(int argc, char **argv) {
    int *appnum, flag;
    char folder[4096];
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &appnum, &flag);
    CHECK(size == 3 && *appnum == (rank != 0) && getcwd(folder, sizeof folder));
    CHECK_EQ(strcmp(folder, "/") == 0, *appnum);
    CHECK_EQ(getenv("SPAWN_TEST") && strcmp(getenv("SPAWN_TEST"), "a b") == 0, *appnum);
    CHECK(*appnum ? argc == 6 && strcmp(argv[2], "-n") == 0 && !argv[3][0] : argc == 2);
    CHECK(!*appnum || (strcmp(argv[4], ":") == 0 && strcmp(argv[5], "$0 '*'") == 0));
}

int main(int argc, char **argv) {
    check_init();
    MPI_Comm parent, other;
    MPI_Comm_get_parent(&parent);
    CHECK_EQ(parent == MPI_COMM_NULL, argc == 1 || strcmp(argv[1], "unrelated") == 0);
    if (argc == 1) {
        as_parent(argv[0]);
    } else if (strcmp(argv[1], "child") == 0) {
        exercise(parent, 1);
        link_to_cousins(parent, 1, MPI_COMM_NULL);
        MPI_Comm_disconnect(&parent);
        exercise(spawned(argv[0], "grandchild", 1, MPI_COMM_WORLD), 0);
        MPI_Comm_get_parent(&parent);
        CHECK(parent == MPI_COMM_NULL);
    } else if (strcmp(argv[1], "grandchild") == 0) {
        char command[4200];
        exercise(parent, 1);
        snprintf(command, sizeof command, "'%s' unrelated", argv[0]);
        CHECK_EQ(system(command), 0);
    } else if (strcmp(argv[1], "cousin") == 0) {
        MPI_Intercomm_create(MPI_COMM_WORLD, 0, parent, 0, 3, &other);
        exercise(other, 1);
    } else if (parent != MPI_COMM_NULL) {
        as_one_of_several(argc, argv);
        exercise(parent, 1);
    }
    MPI_Finalize();
}
