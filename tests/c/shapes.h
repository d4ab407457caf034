/* Many layouts of one type signature, COUNT ints, each with the place of every int worked out by hand. */
#pragma once
#include "check.h"

typedef struct {
    const char *name;
    MPI_Datatype type;
    int count;  /* Of `type`, to make up the ints. */
    int *place; /* For each int, its index in a buffer of span_of(ints) ints. */
} Shape;

enum { SHAPES = 11, HOLE = -1 };

static inline int span_of(int ints) { return 4 * ints + 16; }

/* `ints` is a multiple of 12. */
static inline Shape make_shape(int which, int ints) {
    Shape shape = {.count = 1, .place = malloc(ints * sizeof(int))};
    MPI_Datatype inner = MPI_DATATYPE_NULL;
    int *lengths = malloc(ints * sizeof(int)), *starts = malloc(ints * sizeof(int)), rows = ints / 4;
#define PLACES(text, formula) \
    shape.name = text; \
    for (int i = 0; i < ints; i++) shape.place[i] = (formula)
    switch (which) {
    case 0:
        PLACES("contiguous", i);
        MPI_Type_contiguous(ints, MPI_INT, &shape.type);
        break;
    case 1:
        PLACES("vector of single ints", 2 * i);
        MPI_Type_vector(ints, 1, 2, MPI_INT, &shape.type);
        break;
    case 2:
        PLACES("vector of two long blocks", i + i / (ints / 2) * 5);
        MPI_Type_create_hvector(2, ints / 2, (ints / 2 + 5) * sizeof(int), MPI_INT, &shape.type);
        break;
    case 3:
        PLACES("resized, many times", i / 3 * 7 + i % 3);
        MPI_Type_contiguous(3, MPI_INT, &inner);
        MPI_Type_create_resized(inner, 0, 7 * sizeof(int), &shape.type);
        shape.count = ints / 3;
        break;
    case 4:
        PLACES("negative stride", ints - 1 - i);
        MPI_Type_vector(ints, 1, -1, MPI_INT, &inner);
        MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){(ints - 1) * sizeof(int)}, inner, &shape.type);
        break;
    case 5:
        PLACES("irregular blocks, some empty", i / 3 * 8 + (i % 3 ? i % 3 - 1 : 5));
        for (int i = 0; i < ints; i++) lengths[i] = (int[]){1, 0, 2}[i % 3], starts[i] = i / 3 * 8 + (int[]){5, 3, 0}[i % 3];
        MPI_Type_indexed(ints, lengths, starts, MPI_INT, &shape.type);
        break;
    case 6:
        PLACES("transposed", i % rows * 4 + i / rows);
        MPI_Type_vector(rows, 1, 4, MPI_INT, &inner);
        MPI_Type_create_resized(inner, 0, sizeof(int), &shape.type);
        shape.count = 4;
        break;
    case 7:
        PLACES("subarray", (i / 4 + 1) * 12 + (i / 2 % 2 + 1) * 4 + i % 2 + 1);
        MPI_Type_create_subarray(3, (int[]){rows + 1, 3, 4}, (int[]){rows, 2, 2}, (int[]){1, 1, 1}, MPI_ORDER_C, MPI_INT, &shape.type);
        break;
    case 8:
        PLACES("struct with a vector", i / 4 * 8 + (i % 4 ? 2 * (i % 4) - 2 : 7));
        MPI_Type_vector(3, 1, 2, MPI_INT, &inner);
        MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){7 * sizeof(int), 0}, (MPI_Datatype[]){MPI_INT, inner}, &shape.type);
        shape.count = rows;
        break;
    case 9:
        PLACES("cyclic distributed array", i / 2 * 6 + 2 + i % 2);
        MPI_Type_create_darray(3, 1, 1, (int[]){3 * ints}, (int[]){MPI_DISTRIBUTE_CYCLIC}, (int[]){2}, (int[]){3}, MPI_ORDER_FORTRAN, MPI_INT, &shape.type);
        break;
    default:
        PLACES("contiguous at an offset", i + 3);
        MPI_Type_create_indexed_block(1, ints, (int[]){3}, MPI_INT, &shape.type);
    }
#undef PLACES
    if (inner != MPI_DATATYPE_NULL) MPI_Type_free(&inner);
    MPI_Type_commit(&shape.type);
    free(lengths), free(starts);
    return shape;
}

static inline void free_shape(Shape *shape) { MPI_Type_free(&shape->type), free(shape->place); }

/* A buffer of holes, but for the shape's first `filled` ints, which count up from `first`. */
static inline int *lay_out(const Shape *shape, int ints, int filled, int first) {
    int *data = memset(malloc(span_of(ints) * sizeof(int)), HOLE, span_of(ints) * sizeof(int));
    for (int i = 0; i < filled; i++) data[shape->place[i]] = first + i;
    return data;
}

static inline void expect_layout(const int *data, const Shape *shape, int ints, int filled, int first, const char *from) {
    int *expected = lay_out(shape, ints, filled, first);
    for (int i = 0; i < span_of(ints); i++)
        if (data[i] != expected[i]) FAIL("%d ints from %s to %s: [%d] is %d, not %d", ints, from, shape->name, i, data[i], expected[i]);
    free(expected);
}
