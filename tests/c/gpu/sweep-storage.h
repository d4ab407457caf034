/* The sweep's window and file cases. A window is over `out`. */

static MPI_Win window;
static MPI_Aint target;

/* Runs one call on the next rank's window, in an active epoch or a passive one. */
#define EPOCH(active, passive) \
    open_window(); \
    if (form < 2) { \
        MPI_Win_fence(0, window), active, MPI_Win_fence(0, window); \
    } else { \
        MPI_Win_lock(MPI_LOCK_SHARED, next_rank(), 0, window), passive; \
        MPI_Win_unlock(next_rank(), window), MPI_Barrier(WORLD); \
    } \
    if (form >= 4) CALL(MPI_Win_detach, window, out); \
    MPI_Win_free(&window)

#define ACCESS(name, with_request, ...) \
    EPOCH(EITHER(name, __VA_ARGS__, window), WAITED(EITHER(with_request, __VA_ARGS__, window, &request)))
#define THERE next_rank(), target

static void open_window(void) {
    target = 0;
    if (form < 4) {
        EITHER(MPI_Win_create, out, bytes, 1, MPI_INFO_NULL, WORLD, &window);
        return;
    }
    MPI_Aint here;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    CALL(MPI_Win_attach, window, out, bytes);
    MPI_Get_address(out, &here);
    MPI_Sendrecv(&here, 1, MPI_AINT, previous_rank(), 0, &target, 1, MPI_AINT, next_rank(), 0, WORLD, MPI_STATUS_IGNORE);
}

static void put(void) { ACCESS(MPI_Put, MPI_Rput, in, BLOCK, THERE, BLOCK); }
static void get(void) { ACCESS(MPI_Get, MPI_Rget, in, BLOCK, THERE, BLOCK); }
static void accumulate(void) { ACCESS(MPI_Accumulate, MPI_Raccumulate, in, BLOCK, THERE, BLOCK, MPI_SUM); }
static void get_accumulate(void) { ACCESS(MPI_Get_accumulate, MPI_Rget_accumulate, in, BLOCK, third, BLOCK, THERE, BLOCK, MPI_BXOR); }

static void atomics_on_the_next(void) {
    CALL(MPI_Fetch_and_op, in, third, MPI_INT, THERE, MPI_SUM, window);
    CALL(MPI_Compare_and_swap, in, in + 4, third + 4, MPI_INT, THERE + 4, window);
    CALL(MPI_Compare_and_swap, in, in + 8, third + 8, MPI_INT, THERE + 8, window);
}

static void atomics(void) {
    int matching = word(3 * next_rank() + 1, 2);
    gpu_copy(in + 8, &matching, sizeof matching);
    EPOCH(atomics_on_the_next(), atomics_on_the_next());
}

#define WINDOWS(X) X(put) X(get) X(accumulate) X(get_accumulate) X(atomics)

static MPI_File file;

/* Writes `in` and reads it back into `out`: in a file for each rank, or each rank in its part of one. */
#define THROUGH_FILE(comm, offset, write, read) \
    char name[64]; \
    int owner = getpid(); \
    MPI_Bcast(&owner, 1, MPI_INT, 0, comm); \
    snprintf(name, sizeof name, "/tmp/rankwire-sweep-%d", owner); \
    MPI_File_open(comm, name, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file); \
    for (int reading = 0; reading < 2; reading++) { \
        MPI_File_set_view(file, offset, MPI_BYTE, MPI_BYTE, form == 5 ? "external32" : "native", MPI_INFO_NULL); \
        if (reading) read; \
        else write, MPI_File_sync(file), MPI_Barrier(comm), MPI_File_sync(file); \
    } \
    MPI_File_close(&file)

#define OWN_PART (8L * n * rank)
#define FILE_CALL(verb, suffix, ...) WITH_STATUS(MPI_File_##verb##suffix, MPI_File_i##verb##suffix, file, __VA_ARGS__, BLOCK)
#define SPLIT(name, buffer, ...) \
    (EITHER(name##_begin, file, __VA_ARGS__, BLOCK), CALL(name##_end, file, buffer, MPI_STATUS_IGNORE))

static void individual(void) { THROUGH_FILE(WORLD, OWN_PART, FILE_CALL(write, , in), FILE_CALL(read, , out)); }
static void collective(void) { THROUGH_FILE(WORLD, OWN_PART, FILE_CALL(write, _all, in), FILE_CALL(read, _all, out)); }
static void at_offset(void) { THROUGH_FILE(WORLD, 0, FILE_CALL(write, _at, OWN_PART, in), FILE_CALL(read, _at, 0, out)); }
static void shared(void) { THROUGH_FILE(MPI_COMM_SELF, 0, FILE_CALL(write, _shared, in), FILE_CALL(read, _shared, out)); }

static void collective_at_offset(void) {
    THROUGH_FILE(WORLD, 0, FILE_CALL(write, _at_all, OWN_PART, in), FILE_CALL(read, _at_all, 0, out));
}

static void ordered(void) {
    THROUGH_FILE(WORLD, 0, EITHER(MPI_File_write_ordered, file, in, BLOCK, MPI_STATUS_IGNORE),
                 EITHER(MPI_File_read_ordered, file, out, BLOCK, MPI_STATUS_IGNORE));
}

static void split(void) {
    THROUGH_FILE(WORLD, OWN_PART, SPLIT(MPI_File_write_all, in, in), SPLIT(MPI_File_read_all, out, out));
}

static void split_at_offset(void) {
    THROUGH_FILE(WORLD, 0, SPLIT(MPI_File_write_at_all, in, OWN_PART, in), SPLIT(MPI_File_read_at_all, out, 0, out));
}

static void split_ordered(void) {
    THROUGH_FILE(WORLD, 0, SPLIT(MPI_File_write_ordered, in, in), SPLIT(MPI_File_read_ordered, out, out));
}

#define FILES(X) \
    X(individual) X(collective) X(at_offset) X(shared) X(collective_at_offset) X(ordered) X(split) X(split_at_offset) \
    X(split_ordered)
