/* Every layout is received into every other; short messages fill only the start of a layout.
 * ranks: 1 2
 * scope: standard
 */
#include "shapes.h"

static void between(const Shape *from, const Shape *to, int ints, int peer) {
    int *out = lay_out(from, ints, ints, rank), *in = lay_out(to, ints, 0, 0), count;
    MPI_Status status;
    MPI_Sendrecv(out, from->count, from->type, peer, 0, in, to->count, to->type, peer, 0, MPI_COMM_WORLD, &status);
    expect_layout(in, to, ints, ints, peer, from->name);
    MPI_Get_count(&status, to->type, &count);
    CHECK_EQ(count, to->count);
    free(out), free(in);
}

/* The message is unexpected, and the receive's type is freed while it is in flight. */
static void short_message(const Shape *plain, const Shape *to, int ints, int peer) {
    int sent = ints - 5, *out = lay_out(plain, ints, sent, rank), *in = lay_out(to, ints, 0, 0), count;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Datatype copy;
    MPI_Type_dup(to->type, &copy);
    MPI_Isend(out, sent, MPI_INT, peer, 1, MPI_COMM_WORLD, &requests[0]);
    MPI_Probe(peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(in, to->count, copy, peer, 1, MPI_COMM_WORLD, &requests[1]);
    MPI_Type_free(&copy);
    MPI_Waitall(2, requests, statuses);
    expect_layout(in, to, ints, sent, peer, "a short message");
    MPI_Get_elements(&statuses[1], to->type, &count);
    CHECK_EQ(count, sent);
    MPI_Get_count(&statuses[1], to->type, &count);
    CHECK_EQ(count, sent % (ints / to->count) ? MPI_UNDEFINED : sent / (ints / to->count));
    free(out), free(in);
}

static void replace(const Shape *shape, int ints, int peer) {
    int *data = lay_out(shape, ints, ints, rank);
    MPI_Sendrecv_replace(data, shape->count, shape->type, peer, 2, peer, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    expect_layout(data, shape, ints, ints, peer, "itself");
    free(data);
}

int main(void) {
    check_init();
    const int sizes[] = {12, 1200, 90012};
    for (int s = 0; s < LENGTH(sizes); s++) {
        int ints = sizes[s], peer = size - 1 - rank;
        Shape shapes[SHAPES];
        for (int i = 0; i < SHAPES; i++) shapes[i] = make_shape(i, ints);
        for (int to = 0; to < SHAPES; to++) {
            for (int from = 0; from < SHAPES; from++)
                if (ints < 10000 || !from || !to || from == to - 1) between(&shapes[from], &shapes[to], ints, peer);
            short_message(&shapes[0], &shapes[to], ints, peer);
            replace(&shapes[to], ints, peer);
        }
        for (int i = 0; i < SHAPES; i++) free_shape(&shapes[i]);
    }
    return MPI_Finalize();
}
