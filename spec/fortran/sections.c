/* mpi_f08's buffers, which come as the compiler's array descriptors. A contiguous one is just its address. Any other
 * is a section, which MPI treats as if its elements were contiguous; the core's `sections.rs` has the two ways. */

enum { MOST_DIMENSIONS = 15 };

struct gfortran_descriptor {
    void *base;
    long offset, element_size;
    int version;
    signed char rank, type;
    short attribute;
    long span;
    struct { long stride, lower, upper; } dimensions[];
};

/* ISO_Fortran_binding.h's, which flang uses for every procedure. */
struct flang_descriptor {
    void *base;
    long element_size;
    int version;
    unsigned char rank, type, attribute, extra;
    struct { long lower, extent, stride; } dimensions[];
};

struct shape {
    long element_size, rank, extents[MOST_DIMENSIONS], strides[MOST_DIMENSIONS];
};

/* Fills in the shape, and returns whether it is contiguous. */
static inline __attribute__((always_inline)) int read_descriptor(const void *descriptor, struct shape *shape) {
    const struct flang_descriptor *flang = descriptor;
    const struct gfortran_descriptor *gnu = descriptor;
    /* flang's version is a date. In its place and the type's, gfortran has an element's size. */
    int is_flang = flang->version >= 20180515 && flang->type;
    long packed = is_flang ? flang->element_size : gnu->element_size, rank = is_flang ? flang->rank : gnu->rank, has_gaps = 0;
    shape->element_size = packed, shape->rank = rank;
    for (int i = 0; i < rank; i++) {
        long extent = is_flang ? flang->dimensions[i].extent : gnu->dimensions[i].upper - gnu->dimensions[i].lower + 1;
        long stride = is_flang ? flang->dimensions[i].stride : gnu->dimensions[i].stride * (gnu->span ?: gnu->element_size);
        /* It is empty, or of assumed size. */
        if (extent <= 0) return 1;
        has_gaps |= extent > 1 && stride != packed;
        packed *= extent;
        shape->extents[i] = extent, shape->strides[i] = stride;
    }
    return !has_gaps || !packed;
}

/* The compiler drops the stores to this shape. */
SHARED int is_contiguous(const void *descriptor) {
    struct shape unused;
    return read_descriptor(descriptor, &unused);
}

static void size_from_descriptor(void *x, int *size, int *ierror) {
    struct shape shape;
    read_descriptor(x, &shape);
    *size = shape.element_size;
    if (ierror) *ierror = 0;
}

#define BASE(descriptor) (*(void **)(descriptor))

int rankwire_MPIX_Section_type(unsigned, long size, long rank, long *extents, long *strides, long count, long type, int *new);
int rankwire_MPIX_Section_copy(unsigned, void *base, long type, long is_written, void **copy);
int rankwire_MPIX_Section_release(unsigned, void *copy, void *request);
int rankwire_MPIX_Section_refuse(unsigned, const char *call);
int rankwire_MPI_Type_free(unsigned, int *type);

/* What stands in for a section during a call. Each function below does nothing once `code` holds an error. */
struct section {
    int has_type, type;
    void *copy;
};

static void make_type(struct section *section, struct shape *shape, long count, unsigned type, int *code) {
    *code = rankwire_MPIX_Section_type(FORM, shape->element_size, shape->rank, shape->extents, shape->strides, count, type,
                                       &section->type);
    section->has_type = !*code;
}

/* Replaces the count and the datatype by 1 of a datatype that has the section's gaps. */
SHARED void *by_datatype(struct section *section, void *descriptor, long items, void **count, void **type, int *code) {
    static const long one = 1;
    struct shape shape;
    if (!read_descriptor(descriptor, &shape) && items > 0 && !*code) {
        make_type(section, &shape, items, HANDLE(*type), code);
        *count = (void *)&one, *type = &section->type;
    }
    return BASE(descriptor);
}

SHARED void *by_copy(struct section *section, void *descriptor, int is_written, int *code) {
    struct shape shape;
    if (read_descriptor(descriptor, &shape) || *code) return BASE(descriptor);
    long bytes = shape.element_size;
    for (int i = 0; i < shape.rank; i++) bytes *= shape.extents[i];
    make_type(section, &shape, bytes, FORTRAN_BYTE, code);
    if (!*code) *code = rankwire_MPIX_Section_copy(FORM, BASE(descriptor), section->type, is_written, &section->copy);
    return section->copy;
}

SHARED void *only_contiguous(void *descriptor, const char *call, int *code) {
    struct shape shape;
    if (!read_descriptor(descriptor, &shape) && !*code) *code = rankwire_MPIX_Section_refuse(FORM, call);
    return BASE(descriptor);
}

/* `request` is null for a blocking call. */
SHARED void finish_section(struct section *section, void *request, int *code) {
    if (section->copy) {
        int released = rankwire_MPIX_Section_release(FORM, section->copy, *code ? NULL : request);
        *code = *code ?: released;
    }
    rankwire_MPI_Type_free(FORM, &section->type);
}

