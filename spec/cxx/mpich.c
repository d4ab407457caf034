/* What only MPICH's C++ library has: exceptions, and the methods that are more than one call of C. */

#define METHODS(class) (vtable_##class + 2)
#define REPRESENTATION_RESULT(call) (call)
#define NULL_COMM_CLASS Nullcomm

/* The core takes this for MPI_ERRORS_RETURN, and the bindings then throw. */
#define MPI_ERRORS_THROW_EXCEPTIONS ((MPI_Errhandler)0x54000002)

extern void *const class_type_info[] RUNTIME(_ZTVN10__cxxabiv117__class_type_infoE);
extern void *const derived_type_info[] RUNTIME(_ZTVN10__cxxabiv120__si_class_type_infoE);
void *allocate_exception(size_t) RUNTIME(__cxa_allocate_exception);
void throw_exception(void *, const void *, void (*)(void *)) RUNTIME(__cxa_throw);

/* The first two virtual functions of every class. */
static void destroy(void *self) {}
static void destroy_and_delete(void *self) { operator_delete(self); }

static void throw_if_asked(MPI_Errhandler handler, int code) {
    bool throws = handler == MPI_ERRORS_THROW_EXCEPTIONS;
    PMPI_Errhandler_free(&handler);
    if (!throws) return;
    struct {
        vtable methods;
        int code;
        char message[MPI_MAX_ERROR_STRING];
    } *exception = allocate_exception(sizeof *exception);
    exception->methods = METHODS(Exception);
    exception->code = code;
    throw_exception(exception, type_Exception, NULL);
}

/* `Call_errhandler`, which MPICH's header also calls after each failure. */
KEPT void raise_Comm(const object *self, int code) {
    MPI_Comm comm = self->comm == MPI_COMM_NULL ? MPI_COMM_WORLD : self->comm;
    MPI_Errhandler handler;
    if (!PMPI_Comm_get_errhandler(comm, &handler)) throw_if_asked(handler, code);
    MPI_Comm_call_errhandler(comm, code);
}

KEPT void raise_on_world(int code) { raise_Comm(&(object){.comm = MPI_COMM_WORLD}, code); }

KEPT void raise_Win(const object *self, int code) {
    MPI_Errhandler handler;
    if (self->win == MPI_WIN_NULL) return raise_on_world(code);
    if (!PMPI_Win_get_errhandler(self->win, &handler)) throw_if_asked(handler, code);
    MPI_Win_call_errhandler(self->win, code);
}

KEPT void raise_File(const object *self, int code) {
    MPI_Errhandler handler;
    if (!PMPI_File_get_errhandler(self->file, &handler)) throw_if_asked(handler, code);
    MPI_File_call_errhandler(self->file, code);
}

static void check(int code) {
    if (code) raise_on_world(code);
}

/* CALLBACKS */

/* Frees `temporary` first, since the check may throw. */
static void check_on(object *comm, int code, void *temporary) {
    free(temporary);
    if (code) raise_Comm(comm, code);
}

KEPT void init(void) { MPI_Init(NULL, NULL); }
KEPT double wall_time(void) { return MPI_Wtime(); }
KEPT double resolution(void) { return MPI_Wtick(); }

KEPT int init_thread(int required) {
    int provided = 0;
    MPI_Init_thread(NULL, NULL, required, &provided);
    return provided;
}

KEPT void *allocate(MPI_Aint size, object *info) {
    void *memory = NULL;
    check(MPI_Alloc_mem(size, info->info, &memory));
    return memory;
}

#define PLAIN_KEYS(class) \
    KEPT int create_keyval_##class(void *copy, void *discard, void *state) { \
        int keyval = MPI_KEYVAL_INVALID; \
        check(create_mixed_keyval_##class(NULL, NULL, copy, discard, state, &keyval)); \
        return keyval; \
    }

PLAIN_KEYS(Comm)
PLAIN_KEYS(Datatype)
PLAIN_KEYS(Win)

KEPT void init_operator(object *self, void *function, bool commutes) {
    int code = MPI_Op_create((MPI_User_function *)reduce, commutes, &self->op);
    code ? check(code) : set_operator(self->op, function);
}

/* Though the standard makes it static, in MPICH it is a method. */
KEPT object start_request_body(object *self, void *query, void *release, void *cancel, void *state) {
    generalised *own = operator_new(sizeof *own);
    *own = (generalised){state, query, release, cancel};
    object made = {METHODS(Grequest), .request = MPI_REQUEST_NULL};
    check(MPI_Grequest_start(query_request, free_request, cancel_request, own, &made.request));
    return made;
}
RETURNS_OBJECT(start_request);

/* Datatypes. */

KEPT void name_datatypes(void) {
    static bool is_done;
    if (__atomic_exchange_n(&is_done, true, __ATOMIC_RELAXED)) return;
    PMPI_Type_set_name(MPI_CXX_BOOL, "MPI::BOOL");
    PMPI_Type_set_name(MPI_CXX_FLOAT_COMPLEX, "MPI::COMPLEX");
    PMPI_Type_set_name(MPI_CXX_DOUBLE_COMPLEX, "MPI::DOUBLE_COMPLEX");
    PMPI_Type_set_name(MPI_CXX_LONG_DOUBLE_COMPLEX, "MPI::LONG_DOUBLE_COMPLEX");
}

static void get_type_name(object *self, char *name, int *length) {
    name_datatypes();
    check(MPI_Type_get_name(self->datatype, name, length));
}

KEPT void unpack(object *self, void *in, int size, void *out, int count, int *position, object *comm) {
    check_on(comm, MPI_Unpack(in, size, position, out, count, self->datatype, comm->comm), NULL);
}

static void get_contents(object *self, int n_integers, int n_addresses, int n_types, int *integers, MPI_Aint *addresses,
                         object *types) {
    MPI_Datatype *handles = allocate_or_exit(n_types < 0 ? 0 : n_types, sizeof *handles);
    int code = MPI_Type_get_contents(self->datatype, n_integers, n_addresses, n_types, integers, addresses, handles);
    for (int i = 0; i < n_types && handles[i]; i++) types[i].datatype = handles[i];
    free(handles);
    check(code);
}

/* Communicators. */

static object *clone_comm(object *self) {
    object *clone = operator_new(sizeof *clone);
    *clone = (object){METHODS(Nullcomm), .comm = MPI_COMM_NULL};
    if (self->comm != MPI_COMM_NULL && !MPI_Comm_dup(self->comm, &clone->comm)) *clone = wrap_Comm(clone->comm);
    return clone;
}

static void alltoallw(object *self, void *out, int *out_counts, int *out_starts, object *out_types, void *in,
                      int *in_counts, int *in_starts, object *in_types) {
    int peers = 0;
    PMPI_Comm_remote_size(self->comm, &peers);
    MPI_Datatype *types = allocate_or_exit(2 * peers, sizeof *types);
    for (int i = 0; i < peers; i++) {
        types[i] = out == MPI_IN_PLACE ? MPI_DATATYPE_NULL : out_types[i].datatype;
        types[peers + i] = in_types[i].datatype;
    }
    int code = MPI_Alltoallw(out, out_counts, out_starts, types, in, in_counts, in_starts, types + peers, self->comm);
    check_on(self, code, types);
}

static int *as_ints(const bool *flags, int count) {
    int *ints = allocate_or_exit(count < 0 ? 0 : count, sizeof *ints);
    for (int i = 0; i < count; i++) ints[i] = flags[i];
    return ints;
}

KEPT object create_cart_body(object *self, int ndims, int *dims, bool *periods, bool reorder) {
    object made = {METHODS(Cartcomm), .comm = MPI_COMM_NULL};
    int *flags = as_ints(periods, ndims);
    check_on(self, MPI_Cart_create(self->comm, ndims, dims, flags, reorder, &made.comm), flags);
    return made;
}
RETURNS_OBJECT(create_cart);

static void get_grid(object *self, int room, int *dims, bool *periods, int *coords) {
    int *flags = as_ints(periods, room), code = MPI_Cart_get(self->comm, room, dims, flags, coords);
    for (int i = 0; i < room; i++) periods[i] = flags[i];
    check_on(self, code, flags);
}

static int map_grid(object *self, int ndims, int *dims, bool *periods) {
    int *flags = as_ints(periods, ndims), rank = MPI_UNDEFINED;
    check_on(self, MPI_Cart_map(self->comm, ndims, dims, flags, &rank), flags);
    return rank;
}

KEPT object subgrid_body(object *self, bool *keep) {
    object made = {METHODS(Cartcomm), .comm = MPI_COMM_NULL};
    int ndims = 0;
    PMPI_Cartdim_get(self->comm, &ndims);
    int *flags = as_ints(keep, ndims);
    check_on(self, MPI_Cart_sub(self->comm, flags, &made.comm), flags);
    return made;
}
RETURNS_OBJECT(subgrid);
