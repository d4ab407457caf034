/* Built for two binary interfaces and loaded into one process by plugin_host.c. One build makes objects and callbacks,
 * and the other uses them. Each must see only its own interface's handles and constants.
 * ranks: none */
#include "check.h"

#ifdef OPEN_MPI
#define TO_INT(kind) MPI_##kind##_c2f
#define FROM_INT(kind) MPI_##kind##_f2c
#else
#define TO_INT(kind) MPI_##kind##_toint
#define FROM_INT(kind) MPI_##kind##_fromint
#endif

enum { COMM, WINDOW, OPERATOR, KEY, FROM_NOBODY };

static int copies, errors, received;
static MPI_Request receive;

static int copy(MPI_Comm old, int key, void *state, void *value, void *copied, int *keep) {
    CHECK(old == MPI_COMM_WORLD);
    copies++, *keep = 0;
    return MPI_SUCCESS;
}

static void handler(MPI_Comm *comm, int *code, ...) {
    CHECK(*comm == MPI_COMM_SELF);
    CHECK_ERROR(*code, MPI_ERR_ROOT);
    errors++;
}

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    CHECK(*type == MPI_INT);
    *(int *)inout += *(int *)in;
}

void make(int *handles) {
    MPI_Comm comm;
    MPI_Win window;
    MPI_Op op;
    MPI_Request request;
    MPI_Errhandler own;
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
    check_world();
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &window);
    MPI_Op_create(add, 1, &op);
    MPI_Comm_create_keyval(copy, MPI_COMM_NULL_DELETE_FN, &handles[KEY], NULL);
    MPI_Comm_set_attr(MPI_COMM_WORLD, handles[KEY], &copies);
    MPI_Comm_create_errhandler(handler, &own);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, own);
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &receive);
    MPI_Irecv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, comm, &request);
    handles[COMM] = TO_INT(Comm)(comm), handles[WINDOW] = TO_INT(Win)(window);
    handles[OPERATOR] = TO_INT(Op)(op), handles[FROM_NOBODY] = TO_INT(Request)(request);
}

void use(int *handles) {
    MPI_Comm comm = FROM_INT(Comm)(handles[COMM]), another;
    MPI_Win window = FROM_INT(Win)(handles[WINDOW]);
    MPI_Request request = FROM_INT(Request)(handles[FROM_NOBODY]);
    MPI_Status status;
    int level, flag, *flavor, one = 1, sum;
    check_world();
    MPI_Query_thread(&level);
    CHECK_EQ(level, MPI_THREAD_SERIALIZED);

    MPI_Send(&rank, 1, MPI_INT, (rank + 1) % size, 7, comm);
    MPI_Wait(&request, &status);
    CHECK(request == MPI_REQUEST_NULL && status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, FROM_INT(Op)(handles[OPERATOR]), comm);
    CHECK_EQ(sum, size);
    MPI_Comm_dup(MPI_COMM_WORLD, &another);
    CHECK_ERROR(MPI_Bcast(&one, 1, MPI_INT, 5, MPI_COMM_SELF), MPI_ERR_ROOT);
    MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, &flavor, &flag);
    CHECK(flag && *flavor == MPI_WIN_FLAVOR_DYNAMIC);
    MPI_Win_free(&window);
    CHECK(window == MPI_WIN_NULL);
}

void verify(int *handles) {
    MPI_Status status;
    MPI_Wait(&receive, &status);
    CHECK(received == (rank + size - 1) % size && status.MPI_SOURCE == received && status.MPI_TAG == 7);
    CHECK(copies == 1 && errors == 1);
}

void end(int *handles) { MPI_Finalize(); }
