/* Types cost constant memory, however many are made and however many regular blocks they have. They nest to any depth.
 * ranks: 1
 * scope: rankwire
 * tags: native
 */
#include "check.h"

static void churn(int count) {
    for (int i = 0; i < count; i++) {
        MPI_Datatype type;
        MPI_Type_vector(2 + i % 7, 1, 3, MPI_INT, &type);
        MPI_Type_commit(&type);
        MPI_Type_free(&type);
    }
}

static void a_billion_blocks(void) {
    MPI_Datatype row, cube;
    MPI_Count bytes;
    int out[2] = {7, 8}, in[4] = {0};
    MPI_Type_vector(1000000, 1, 2, MPI_INT, &row);
    MPI_Type_vector(1000, 1, 3, row, &cube);
    MPI_Type_commit(&cube);
    MPI_Type_size_c(cube, &bytes);
    CHECK_EQ(bytes, 4000000000);
    MPI_Sendrecv(out, 2, MPI_INT, 0, 0, in, 1, cube, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    CHECK(in[0] == 7 && in[1] == 0 && in[2] == 8);
}

static void one_field_at_a_time(void) {
    enum { FIELDS = 20000 };
    static int spread[2 * FIELDS], packed[FIELDS];
    MPI_Datatype type, longer;
    MPI_Type_dup(MPI_INT, &type);
    for (int i = 1; i < FIELDS; i++) {
        spread[2 * i] = i;
        MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 2 * i * sizeof(int)}, (MPI_Datatype[]){type, MPI_INT}, &longer);
        MPI_Type_free(&type);
        type = longer;
    }
    MPI_Type_commit(&type);
    MPI_Sendrecv(spread, 1, type, 0, 0, packed, FIELDS, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    for (int i = 0; i < FIELDS; i++) CHECK_EQ(packed[i], i);
    MPI_Type_free(&type);
}

int main(void) {
    check_init();
    churn(1000);
    long before = check_resident_kib();
    churn(check_small() ? 20000 : 1000000);
    a_billion_blocks();
    CHECK(check_resident_kib() - before < 1024);
    one_field_at_a_time();
    return MPI_Finalize();
}
