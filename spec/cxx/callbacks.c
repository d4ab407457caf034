
/* Callbacks in C++ take objects. Each is registered behind a C function that makes them. */

static object wrap_Comm(MPI_Comm comm) {
    int is_inter = 0, topology = MPI_UNDEFINED;
    if (comm != MPI_COMM_NULL) PMPI_Comm_test_inter(comm, &is_inter), PMPI_Topo_test(comm, &topology);
    vtable within = topology == MPI_CART ? METHODS(Cartcomm) : topology == MPI_GRAPH ? METHODS(Graphcomm) : METHODS(Intracomm);
    return (object){is_inter ? METHODS(Intercomm) : within, .comm = comm};
}

static object wrap_Datatype(MPI_Datatype datatype) { return (object){METHODS(Datatype), .datatype = datatype}; }
static object wrap_File(MPI_File file) { return (object){METHODS(File), .file = file}; }
static object wrap_Win(MPI_Win win) { return (object){METHODS(Win), .win = win}; }

/* Each callback of a key is in C++, or in C, or absent. This lives as long as the process. */
typedef struct {
    int (*copy)(object *, int, void *, void *, void *, bool *);
    int (*discard)(object *, int, void *, void *);
    void *c_copy, *c_discard, *state;
} key;

#define KEYS(class, Kind) \
    static int copy_##class(MPI_##class handle, int keyval, void *own, void *value, void *copy, int *keep) { \
        key *it = own; \
        if (it->c_copy) return ((MPI_##Kind##_copy_attr_function *)it->c_copy)(handle, keyval, it->state, value, copy, keep); \
        object wrapped = wrap_##class(handle); \
        bool flag = false; \
        int code = it->copy ? it->copy(&wrapped, keyval, it->state, value, copy, &flag) : MPI_SUCCESS; \
        *keep = flag; \
        return code; \
    } \
    static int discard_##class(MPI_##class handle, int keyval, void *value, void *own) { \
        key *it = own; \
        if (it->c_discard) return ((MPI_##Kind##_delete_attr_function *)it->c_discard)(handle, keyval, value, it->state); \
        object wrapped = wrap_##class(handle); \
        return it->discard ? it->discard(&wrapped, keyval, value, it->state) : MPI_SUCCESS; \
    } \
    KEPT int create_mixed_keyval_##class(void *c_copy, void *c_discard, void *copy, void *discard, void *state, int *keyval) { \
        key *own = allocate_or_exit(1, sizeof *own); \
        *own = (key){copy, discard, c_copy, c_discard, state}; \
        return MPI_##Kind##_create_keyval(copy_##class, discard_##class, keyval, own); \
    }

KEYS(Comm, Comm)
KEYS(Datatype, Type)
KEYS(Win, Win)

/* An error handler in C has no state, so its function in C++ is found by its handle. */
static struct handler {
    MPI_Errhandler handle;
    void (*function)(object *, int *, ...);
    struct handler *next;
} *handlers;
static pthread_mutex_t handlers_lock = PTHREAD_MUTEX_INITIALIZER;

/* Handles are reused, and so are their entries. */
static struct handler *handler_for(MPI_Errhandler handle) {
    pthread_mutex_lock(&handlers_lock);
    struct handler *it = handlers;
    while (it && it->handle != handle) it = it->next;
    if (!it) {
        it = allocate_or_exit(1, sizeof *it);
        *it = (struct handler){handle, NULL, handlers};
        handlers = it;
    }
    pthread_mutex_unlock(&handlers_lock);
    return it;
}

#define HANDLERS(class) \
    static void handle_##class(MPI_##class *handle, int *code, ...) { \
        MPI_Errhandler current; \
        PMPI_##class##_get_errhandler(*handle, &current); \
        struct handler *it = handler_for(current); \
        PMPI_Errhandler_free(&current); \
        object wrapped = wrap_##class(*handle); \
        if (it->function) it->function(&wrapped, code); \
    } \
    KEPT object create_errhandler_##class##_body(void *function) { \
        object made = {METHODS(Errhandler)}; \
        MPI_##class##_create_errhandler(handle_##class, &made.errhandler); \
        handler_for(made.errhandler)->function = function; \
        return made; \
    } \
    RETURNS_OBJECT(create_errhandler_##class);

HANDLERS(Comm)
HANDLERS(File)
HANDLERS(Win)

/* The core passes an operator's state after the usual arguments. */
KEPT void reduce(void *in, void *inout, int *count, MPI_Datatype *datatype, void (*function)(void *, void *, int, object *)) {
    object wrapped = wrap_Datatype(*datatype);
    function(in, inout, *count, &wrapped);
}

int rankwire_MPIX_Op_set_state(unsigned, long, long);
KEPT void set_operator(MPI_Op op, void *function) { rankwire_MPIX_Op_set_state(FORM, (long)op, (long)function); }

/* Open MPI's header makes this itself, with `new`. */
typedef struct {
    void *state;
    int (*query)(void *, status_object *);
    int (*release)(void *);
    int (*cancel)(void *, bool);
} generalised;

KEPT int query_request(void *own, MPI_Status *status) {
    generalised *it = own;
    status_object wrapped = {METHODS(Status), *status};
    int code = it->query ? it->query(it->state, &wrapped) : MPI_SUCCESS;
    *status = wrapped.status;
    return code;
}

KEPT int free_request(void *own) {
    generalised it = *(generalised *)own;
    operator_delete(own);
    return it.release ? it.release(it.state) : MPI_SUCCESS;
}

KEPT int cancel_request(void *own, int is_complete) {
    generalised *it = own;
    return it->cancel ? it->cancel(it->state, is_complete) : MPI_SUCCESS;
}

/* A data representation. Each conversion, for reading and then for writing, is in C++ or in C. */
typedef struct {
    void *convert[2];
    bool is_c[2];
    int (*extent)(object *, MPI_Aint *, void *);
    void *state;
} representation;

static int convert(int way, void *memory, MPI_Datatype datatype, int count, void *file, MPI_Offset at, representation *it) {
    if (it->is_c[way]) return ((MPI_Datarep_conversion_function *)it->convert[way])(memory, datatype, count, file, at, it->state);
    int (*function)(void *, object *, int, void *, MPI_Offset, void *) = it->convert[way];
    object wrapped = wrap_Datatype(datatype);
    return REPRESENTATION_RESULT(function(memory, &wrapped, count, file, at, it->state));
}

static int convert_read(void *memory, MPI_Datatype datatype, int count, void *file, MPI_Offset at, void *own) {
    return convert(0, memory, datatype, count, file, at, own);
}

static int convert_written(void *memory, MPI_Datatype datatype, int count, void *file, MPI_Offset at, void *own) {
    return convert(1, memory, datatype, count, file, at, own);
}

static int extent_in_file(MPI_Datatype datatype, MPI_Aint *extent, void *own) {
    representation *it = own;
    object wrapped = wrap_Datatype(datatype);
    return REPRESENTATION_RESULT(it->extent(&wrapped, extent, it->state));
}

#define REPRESENTATIONS(name, reads_in_c, writes_in_c) \
    KEPT void name(const char *datarep, void *read, void *write, void *extent, void *state) { \
        representation *own = allocate_or_exit(1, sizeof *own); \
        *own = (representation){{read, write}, {reads_in_c, writes_in_c}, extent, state}; \
        check(MPI_Register_datarep(datarep, read ? convert_read : NULL, write ? convert_written : NULL, extent_in_file, own)); \
    }

REPRESENTATIONS(register_datarep, false, false)
