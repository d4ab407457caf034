/* Sizes, bounds, names and the decoding of datatypes.
 * ranks: 1
 * scope: standard
 */
#include "check.h"

static void expect_bounds(MPI_Datatype type, const MPI_Count expected[5]) {
    MPI_Count found[5];
    MPI_Type_size_c(type, &found[0]);
    MPI_Type_get_extent_c(type, &found[1], &found[2]);
    MPI_Type_get_true_extent_c(type, &found[3], &found[4]);
    for (int i = 0; i < 5; i++)
        if (found[i] != expected[i]) FAIL("figure %d of a type of size %d is %d, not %d", i, (int)expected[0], (int)found[i], (int)expected[i]);
}

/* Size, lower bound, extent, true lower bound and true extent. */
#define EXPECT_BOUNDS(type, ...) expect_bounds(type, (MPI_Count[]){__VA_ARGS__})

static void bounds(void) {
    MPI_Datatype padded, backwards, resized, repeated, empty;
    EXPECT_BOUNDS(MPI_DOUBLE_INT, 12, 0, 16, 0, 12);
    EXPECT_BOUNDS(MPI_SHORT_INT, 6, 0, 8, 0, 8);
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR}, &padded);
    EXPECT_BOUNDS(padded, 9, 0, 16, 0, 9);
    MPI_Type_vector(3, 1, -2, padded, &backwards);
    EXPECT_BOUNDS(backwards, 27, -64, 80, -64, 73);
    MPI_Type_create_resized(MPI_INT, -3, 9, &resized);
    EXPECT_BOUNDS(resized, 4, -3, 9, 0, 4);
    MPI_Type_contiguous(2, resized, &repeated);
    EXPECT_BOUNDS(repeated, 8, -3, 18, 0, 13);
    MPI_Type_contiguous(0, MPI_INT, &empty);
    EXPECT_BOUNDS(empty, 0, 0, 0, 0, 0);
    MPI_Type_free(&padded), MPI_Type_free(&backwards), MPI_Type_free(&resized), MPI_Type_free(&repeated), MPI_Type_free(&empty);
    CHECK(empty == MPI_DATATYPE_NULL);
}

static void decoding_outlives_the_inner_handle(void) {
    MPI_Datatype inner, outer, types[1];
    int integers[3], counts[3], combiner;
    MPI_Aint addresses[2];
    MPI_Type_vector(4, 2, 3, MPI_FLOAT, &inner);
    MPI_Type_create_hindexed(2, (int[]){1, 5}, (MPI_Aint[]){400, -8}, inner, &outer);
    MPI_Type_free(&inner);
    MPI_Type_get_envelope(outer, &counts[0], &counts[1], &counts[2], &combiner);
    CHECK(combiner == MPI_COMBINER_HINDEXED && counts[0] == 3 && counts[1] == 2 && counts[2] == 1);
    MPI_Type_get_contents(outer, 3, 2, 1, integers, addresses, &inner);
    CHECK(integers[0] == 2 && integers[1] == 1 && integers[2] == 5 && addresses[0] == 400 && addresses[1] == -8);
    MPI_Type_get_contents(inner, 3, 0, 1, integers, addresses, types);
    CHECK(integers[0] == 4 && integers[1] == 2 && integers[2] == 3 && types[0] == MPI_FLOAT);
    MPI_Type_get_envelope(MPI_FLOAT, &counts[0], &counts[1], &counts[2], &combiner);
    CHECK_EQ(combiner, MPI_COMBINER_NAMED);
    MPI_Type_free(&inner), MPI_Type_free(&outer);
}

static void large_counts(void) {
    MPI_Datatype huge, old;
    MPI_Count counts[4], arguments[3];
    int combiner, bytes;
    MPI_Type_vector_c(3000000000, 1, 2, MPI_INT, &huge);
    EXPECT_BOUNDS(huge, 12000000000, 0, 23999999996, 0, 23999999996);
    MPI_Type_size(huge, &bytes);
    CHECK_EQ(bytes, MPI_UNDEFINED);
    MPI_Type_get_envelope_c(huge, &counts[0], &counts[1], &counts[2], &counts[3], &combiner);
    CHECK(combiner == MPI_COMBINER_VECTOR && counts[0] == 0 && counts[1] == 0 && counts[2] == 3 && counts[3] == 1);
    MPI_Type_get_contents_c(huge, 0, 0, 3, 1, NULL, NULL, arguments, &old);
    CHECK(arguments[0] == 3000000000 && arguments[1] == 1 && arguments[2] == 2 && old == MPI_INT);
    MPI_Type_free(&huge);
}

static void names(void) {
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Datatype type;
    MPI_Type_get_name(MPI_UNSIGNED_LONG, name, &length);
    CHECK(!strcmp(name, "MPI_UNSIGNED_LONG") && length == 17);
    MPI_Type_dup(MPI_INT, &type);
    MPI_Type_get_name(type, name, &length);
    CHECK_EQ(length, 0);
    MPI_Type_set_name(type, "halo");
    MPI_Type_get_name(type, name, &length);
    CHECK(!strcmp(name, "halo"));
    MPI_Type_free(&type);
}

int main(void) {
    check_init();
    bounds();
    decoding_outlives_the_inner_handle();
    large_counts();
    names();
    return MPI_Finalize();
}
