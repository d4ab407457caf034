/* Derived types at the origin, at the target and for the result.
 * ranks: 1 2
 * scope: standard
 */
#include "shapes.h"
#include "windows.h"

static int ints;

static void through(Window *w, const Shape *origin, const Shape *target, const Shape *result) {
    int peer = size - 1 - rank, *out = lay_out(origin, ints, ints, 10), *in = lay_out(result, ints, 0, 0);
    MPI_Aint disp = at(w, peer, 0);
    memset(w->memory, HOLE, span_of(ints) * sizeof(int));
    MPI_Win_fence(0, w->win);
    MPI_Put(out, origin->count, origin->type, peer, disp, target->count, target->type, w->win);
    MPI_Win_fence(0, w->win);
    expect_layout(w->memory, target, ints, ints, 10, origin->name);

    for (int i = 0; i < ints; i++) out[origin->place[i]] = 5;
    MPI_Win_fence(0, w->win);
    MPI_Get_accumulate(out, origin->count, origin->type, in, result->count, result->type, peer, disp, target->count, target->type, MPI_SUM, w->win);
    MPI_Win_fence(0, w->win);
    expect_layout(in, result, ints, ints, 10, target->name);
    expect_layout(w->memory, target, ints, ints, 15, origin->name);

    MPI_Get(in, result->count, result->type, peer, disp, target->count, target->type, w->win);
    MPI_Win_fence(0, w->win);
    expect_layout(in, result, ints, ints, 15, target->name);
    free(out), free(in);
}

static void every_target_layout(Window *w) {
    Shape shapes[SHAPES];
    for (int i = 0; i < SHAPES; i++) shapes[i] = make_shape(i, ints);
    for (int i = 0; i < SHAPES; i++) through(w, &shapes[(i + w->kind) % SHAPES], &shapes[i], &shapes[(2 * i + 1) % SHAPES]);
    for (int i = 0; i < SHAPES; i++) free_shape(&shapes[i]);
}

int main(void) {
    check_init();
    ints = 24;
    on_each_kind(every_target_layout, span_of(ints));
    ints = check_small() ? 2400 : 72000;
    Window direct = open_window(ALLOCATED, span_of(ints)), served = open_window(CREATED, span_of(ints));
    every_target_layout(&direct), every_target_layout(&served);
    close_window(&direct), close_window(&served);
    return MPI_Finalize();
}
