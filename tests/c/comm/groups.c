/* Groups: selections, set operations, comparison and translation.
 * ranks: 3 5
 * scope: standard
 */
#include "members.h"

int main(void) {
    check_init();
    MPI_Group world, one = group_of(2, (int[]){2, 0}), other = group_of(2, (int[]){1, 2}), made;
    int ranks[size], result;
    MPI_Comm_group(MPI_COMM_WORLD, &world);

    MPI_Group_union(one, other, &made);
    check_group(made, 3, (int[]){2, 0, 1});
    MPI_Group_compare(made, world, &result);
    CHECK_EQ(result, size == 3 ? MPI_SIMILAR : MPI_UNEQUAL);
    MPI_Group_intersection(one, other, &made);
    check_group(made, 1, (int[]){2});
    MPI_Group_difference(one, other, &made);
    check_group(made, 1, (int[]){0});
    MPI_Group_difference(one, world, &made);
    MPI_Group_compare(made, MPI_GROUP_EMPTY, &result);
    CHECK_EQ(result, MPI_IDENT);
    MPI_Group_free(&made);
    CHECK(made == MPI_GROUP_NULL);

    MPI_Group_excl(world, 1, (int[]){0}, &made);
    check_group(made, every(1, 1, ranks), ranks);
    MPI_Group_rank(made, &result);
    CHECK_EQ(result, rank ? rank - 1 : MPI_UNDEFINED);
    MPI_Group_range_incl(world, 1, (int[][3]){{size - 1, 0, -2}}, &made);
    check_group(made, every(size - 1, -2, ranks), ranks);
    MPI_Group_range_excl(world, 1, (int[][3]){{0, size - 1, 2}}, &made);
    check_group(made, every(1, 2, ranks), ranks);

    MPI_Group_translate_ranks(one, 3, (int[]){0, MPI_PROC_NULL, 1}, other, ranks);
    CHECK(ranks[0] == 1 && ranks[1] == MPI_PROC_NULL && ranks[2] == MPI_UNDEFINED);
    MPI_Finalize();
}
