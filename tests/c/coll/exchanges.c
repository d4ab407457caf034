/* Many long exchanges of one size, during which the library tries each of its ways, now and then in place or with gaps.
 * ranks: 2 3
 * scope: rankwire
 */
#include "coll.h"

enum { COUNT = 2500 };

int main(int argc, char **argv) {
    coll_init(argc, argv);
    for (turn = 0; turn < 80; turn++) {
        int gathers = turn % 2, in_place = turn % 7 == 6;
        Array in = array_strided(size * COUNT, turn % 11 == rank ? 2 : 1), out = array_strided(size * COUNT, 1);
        for (int i = 0; i < size * COUNT; i++)
            *at(in_place ? out : in, i) = value(0, rank, gathers ? 0 : i / COUNT, i % COUNT);
        array_load(in), array_load(out);
        const void *from = in_place ? MPI_IN_PLACE : in.data;
        (gathers ? MPI_Allgather : MPI_Alltoall)(from, COUNT, in.type, out.data, COUNT, MPI_INT, MPI_COMM_WORLD);
        for (int i = 0; i < size * COUNT; i++) *at(out, i) = value(0, i / COUNT, gathers ? 0 : rank, i % COUNT);
        array_verify("an exchange's input", in);
        array_verify("exchange", out);
    }
    return MPI_Finalize();
}
