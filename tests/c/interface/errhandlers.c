/* The program's own error handlers, classes and codes.
 * ranks: 1
 * scope: rankwire
 */
#include "check.h"

static MPI_Comm blamed;
static int heard;

static void listen(MPI_Comm *comm, int *code, ...) {
    blamed = *comm;
    MPI_Error_class(*code, &heard);
}

int main(void) {
    check_init();
    MPI_Errhandler handler, again;
    MPI_Comm parent, child;
    MPI_Comm_create_errhandler(listen, &handler);
    MPI_Comm_dup(MPI_COMM_WORLD, &parent);
    MPI_Comm_set_errhandler(parent, handler);
    MPI_Comm_get_errhandler(parent, &again);
    CHECK(again == handler);
    MPI_Errhandler_free(&again);
    MPI_Errhandler_free(&handler);
    CHECK(handler == MPI_ERRHANDLER_NULL);

    MPI_Comm_dup(parent, &child);
    CHECK_ERROR(MPI_Send(&heard, 1, MPI_INT, 9, 0, child), MPI_ERR_RANK);
    CHECK(blamed == child && heard == MPI_ERR_RANK);
    MPI_Comm_get_errhandler(MPI_COMM_WORLD, &again);
    CHECK(again == MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&again);

    int class, code, length, *last, found;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "out of cheese");
    MPI_Error_string(code, text, &length);
    CHECK(!strcmp(text, "out of cheese") && length == 13);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_LASTUSEDCODE, &last, &found);
    CHECK(found && *last >= class && class > MPI_ERR_LASTCODE);
    CHECK_EQ(MPI_Comm_call_errhandler(parent, code), MPI_SUCCESS);
    CHECK(blamed == parent && heard == class);
    MPI_Remove_error_string(code);
    MPI_Remove_error_code(code);
    MPI_Remove_error_class(class);

    /* An error that concerns no communicator goes to MPI_COMM_SELF. */
    MPI_Comm_get_errhandler(parent, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Errhandler_free(&handler);
    MPI_Type_size(MPI_DATATYPE_NULL, &length);
    CHECK(blamed == MPI_COMM_SELF && heard == MPI_ERR_TYPE);
    MPI_Comm_free(&child);
    MPI_Comm_free(&parent);
    return MPI_Finalize();
}
