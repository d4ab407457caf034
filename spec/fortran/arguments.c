/* Fortran's arguments as C's. */

SHARED long buffer(void *given) {
    char *address = first_copy(given);
#ifdef IS_BUFFER_AUTOMATIC
    if (IS_BUFFER_AUTOMATIC(address)) return C_BUFFER_AUTOMATIC;
#endif
    return IS_BOTTOM(address) ? C_BOTTOM : IS_IN_PLACE(address) ? C_IN_PLACE : (long)address;
}

SHARED long status(void *given) {
    char *address = first_copy(given);
    return IS_STATUS_IGNORE(address) || IS_STATUSES_IGNORE(address) ? C_STATUS_IGNORE : (long)address;
}

static long errcodes(void *address) { return IS_ERRCODES_IGNORE(first_copy(address)) ? C_ERRCODES_IGNORE : (long)address; }

static long weights(void *given) {
    char *address = first_copy(given);
    return IS_UNWEIGHTED(address) ? C_UNWEIGHTED : IS_WEIGHTS_EMPTY(address) ? C_WEIGHTS_EMPTY : (long)address;
}

/* The address of a detached buffer, for mpi_f08. */
static long detached(long address) {
#ifdef IS_BUFFER_AUTOMATIC
    if (address == C_BUFFER_AUTOMATIC) return (long)F08_BUFFER_AUTOMATIC;
#endif
    return address;
}

static void count_from_one(int *indices, int count) {
    for (int i = 0; i < count; i++)
        if (indices[i] != C_UNDEFINED) indices[i]++;
}

/* The memory of one call's converted arguments. */
struct block {
    struct block *next;
    long contents[];
};

static void *allocate(struct block **memory, size_t size) {
    struct block *block = malloc(sizeof *block + size);
    if (!block) {
        fprintf(stderr, "rankwire: cannot allocate %zu bytes for the arguments of a Fortran call\n", size);
        abort();
    }
    block->next = *memory;
    *memory = block;
    return block->contents;
}

SHARED void release(struct block *memory) {
    for (struct block *next; memory; memory = next) {
        next = memory->next;
        free(memory);
    }
}

static long widened(struct block **memory, const int *narrow, int count) {
    long *wide = allocate(memory, (count > 0 ? count : 0) * sizeof *wide);
    for (int i = 0; i < count; i++) wide[i] = narrow[i];
    return (long)wide;
}

SHARED char *indented_string(struct block **memory, const char *text, int length) {
    while (length > 0 && text[length - 1] == ' ') length--;
    char *copy = memcpy(allocate(memory, length + 1), text, length);
    copy[length] = 0;
    return copy;
}

SHARED char *string(struct block **memory, const char *text, int length) {
    char *copy = indented_string(memory, text, length);
    return copy + strspn(copy, " ");
}

/* Room for any string that a call returns. It has no terminator until the call has stored one. */
SHARED char *room_for_string(struct block **memory) { return memset(allocate(memory, LONGEST_STRING), ' ', LONGEST_STRING); }

SHARED void return_string(char *to, int length, const char *room) {
    const char *end = memchr(room, 0, LONGEST_STRING);
    if (end) memcpy(memset(to, ' ', length), room, end - room < length ? end - room : length);
}

/* `count` strings that lie `stride` bytes apart, and then a null pointer. */
static char **strings(struct block **memory, const char *first, int length, long stride, int count) {
    char **list = allocate(memory, (count + 1) * sizeof *list);
    for (int i = 0; i < count; i++) list[i] = string(memory, first + i * stride, length);
    list[count] = NULL;
    return list;
}

static char **strings_until_blank(struct block **memory, const char *first, int length, long stride) {
    int count = 0;
    while (*string(memory, first + count * stride, length)) count++;
    return strings(memory, first, length, stride, count);
}

/* A spawn's commands and arguments may be anything except at the root. */
int rankwire_MPI_Comm_rank(unsigned, long, long);
static int is_root(void *root, void *comm) {
    int rank;
    return !rankwire_MPI_Comm_rank(FORM, HANDLE(comm), (long)&rank) && rank == INT(root);
}

static long commands(struct block **memory, void *first, int length, int count) {
    return count > 0 ? (long)strings(memory, first, length, length, count) : 0;
}

static long arguments(struct block **memory, void *first, int length) {
    return IS_ARGV_NULL(first_copy(first)) ? 0 : (long)strings_until_blank(memory, first, length, length);
}

/* Each command's arguments are a row of a two-dimensional array. */
static long argument_lists(struct block **memory, void *first, int length, int count) {
    if (IS_ARGVS_NULL(first_copy(first)) || count <= 0) return 0;
    char ***lists = allocate(memory, count * sizeof *lists);
    for (long i = 0; i < count; i++)
        lists[i] = strings_until_blank(memory, (char *)first + i * length, length, (long)count * length);
    return (long)lists;
}

