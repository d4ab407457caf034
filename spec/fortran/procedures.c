/* The procedures that C has no function for. The generator gives them their names. */

static void copy_attribute(int *object, int *key, long *state, long *value, long *copy, int *keep, int *ierror) {
    *copy = *value, *keep = 1, *ierror = 0;
}

static void copy_integer_attribute(int *object, int *key, int *state, int *value, int *copy, int *keep, int *ierror) {
    *copy = *value, *keep = 1, *ierror = 0;
}

static void copy_no_attribute(int *object, int *key, void *state, void *value, void *copy, int *keep, int *ierror) {
    *keep = 0, *ierror = 0;
}

static void delete_nothing(int *object, int *key, void *value, void *state, int *ierror) { *ierror = 0; }

/* MPI_CONVERSION_FN_NULL is known by its address, and nothing calls it. */
static void convert_nothing(void) {}

/* MPI_F_sync_reg works by being a call that the compiler cannot see into. */
static void sync_registers(void *buffer) {}

#define SIZEOF(bytes) \
    static void size_is_##bytes(void *x, int *size, int *ierror) { \
        *size = bytes; \
        if (ierror) *ierror = 0; \
    }
SIZEOF(1) SIZEOF(2) SIZEOF(4) SIZEOF(8) SIZEOF(16) SIZEOF(32)

static int equal(int *left, int *right) { return *left == *right; }
static int unequal(int *left, int *right) { return *left != *right; }

/* What gfortran needs to hold a value of one of the modules' types in a CLASS(*) variable. */
struct vtable {
    int hash;
    size_t size;
    void *parent, *initial, *copy, *finalise, *deallocate;
};
static void copy_handle(int *from, int *to) { *to = *from; }
static void copy_status(int *from, int *to) { memcpy(to, from, STATUS_SIZE * sizeof *to); }

