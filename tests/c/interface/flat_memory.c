/* Making and freeing info objects, operators, keys, handlers and persistent requests leaves memory flat.
 * ranks: 1
 * scope: mpich-abi
 * tags: heavy
 */
#include "check.h"

static void combine(void *in, void *inout, int *count, MPI_Datatype *type) {}
static void listen(MPI_Comm *comm, int *code, ...) {}

static void churn(int rounds) {
    for (int i = 0; i < rounds; i++) {
        MPI_Info info;
        MPI_Op op;
        MPI_Request request;
        MPI_Errhandler handler;
        int key;
        MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL), MPI_Comm_delete_attr(MPI_COMM_SELF, key);
        MPI_Comm_free_keyval(&key);
        MPI_Comm_create_errhandler(listen, &handler), MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
        MPI_Errhandler_free(&handler);
        MPI_Info_create(&info), MPI_Info_free(&info);
        MPI_Op_create(combine, 1, &op), MPI_Op_free(&op);
        MPI_Send_init(&i, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request), MPI_Request_free(&request);
        CHECK_ERROR(MPI_Send(&i, 1, MPI_INT, 9, 0, MPI_COMM_WORLD), MPI_ERR_RANK);
    }
}

int main(void) {
    check_init();
    churn(1000);
    long before = check_resident_kib();
    churn(100000);
    long grown = check_resident_kib() - before;
    if (grown > 1024) FAIL("memory grew by %ld KiB", grown);
    return MPI_Finalize();
}
