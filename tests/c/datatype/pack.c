/* Packing every layout, natively and as external32; packed data as a message; absolute addresses.
 * ranks: 1
 * scope: standard
 */
#include <arpa/inet.h>

#include "shapes.h"

enum { INTS = 240 };

static void pack_and_send(const Shape *shape) {
    int *out = lay_out(shape, INTS, INTS, 5), *in = lay_out(shape, INTS, 0, 0), *again = lay_out(shape, INTS, 0, 0);
    int room, position = 0, end;
    char packed[2 * INTS * sizeof(int)], letter = 'x';
    MPI_Pack_size(shape->count, shape->type, MPI_COMM_WORLD, &room);
    MPI_Pack(&letter, 1, MPI_CHAR, packed, sizeof packed, &position, MPI_COMM_WORLD);
    MPI_Pack(out, shape->count, shape->type, packed, sizeof packed, &position, MPI_COMM_WORLD);
    CHECK(position <= room + 1);
    end = position, position = 1;
    MPI_Unpack(packed, end, &position, in, shape->count, shape->type, MPI_COMM_WORLD);
    CHECK_EQ(position, end);
    expect_layout(in, shape, INTS, INTS, 5, "MPI_Unpack");
    MPI_Sendrecv(packed + 1, end - 1, MPI_PACKED, 0, 0, again, shape->count, shape->type, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    expect_layout(again, shape, INTS, INTS, 5, "MPI_PACKED");
    free(out), free(in), free(again);
}

static void pack_external(const Shape *shape) {
    int *out = lay_out(shape, INTS, INTS, 1000), *in = lay_out(shape, INTS, 0, 0);
    uint32_t packed[INTS];
    MPI_Aint bytes, position = 0;
    MPI_Pack_external_size("external32", shape->count, shape->type, &bytes);
    CHECK_EQ(bytes, sizeof packed);
    MPI_Pack_external("external32", out, shape->count, shape->type, packed, bytes, &position);
    for (int i = 0; i < INTS; i++) CHECK_EQ(ntohl(packed[i]), 1000 + i);
    position = 0;
    MPI_Unpack_external("external32", packed, bytes, &position, in, shape->count, shape->type);
    expect_layout(in, shape, INTS, INTS, 1000, "external32");
    free(out), free(in);
}

static void absolute_addresses(void) {
    static double far = 2.5;
    short near[2] = {3, 4};
    struct { double far; short near[2]; } in;
    MPI_Aint addresses[2];
    MPI_Datatype types[] = {MPI_DOUBLE, MPI_SHORT}, absolute, relative;
    MPI_Get_address(&far, &addresses[0]), MPI_Get_address(near, &addresses[1]);
    MPI_Type_create_struct(2, (int[]){1, 2}, addresses, types, &absolute);
    MPI_Type_create_struct(2, (int[]){1, 2}, (MPI_Aint[]){0, sizeof(double)}, types, &relative);
    MPI_Type_commit(&absolute), MPI_Type_commit(&relative);
    MPI_Sendrecv(MPI_BOTTOM, 1, absolute, 0, 0, &in, 1, relative, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(in.far == 2.5 && in.near[0] == 3 && in.near[1] == 4);
    MPI_Type_free(&absolute), MPI_Type_free(&relative);
}

int main(void) {
    check_init();
    for (int i = 0; i < SHAPES; i++) {
        Shape shape = make_shape(i, INTS);
        pack_and_send(&shape);
        pack_external(&shape);
        free_shape(&shape);
    }
    absolute_addresses();
    return MPI_Finalize();
}
