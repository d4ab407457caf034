/* What only Open MPI's C++ library has. It leaves every error to the error handler. */

static void check(int code) {}

/* A data representation's functions in C++ return nothing. */
#define REPRESENTATION_RESULT(call) (call, MPI_SUCCESS)

/* Open MPI throws only if it was built to, and an error must not pass unseen. */
#define MPI_ERRORS_THROW_EXCEPTIONS MPI_ERRORS_ARE_FATAL
#define NULL_COMM_CLASS Comm_Null

static void refuse_hidden_class(void) {
    fputs("rankwire: this program hides the vtables of Open MPI's C++ bindings, and makes a virtual call on one of the "
          "library's objects: build it without -fvisibility=hidden\n", stderr);
    exit(1);
}

/* The vtables are the program's. This stands for one that it does not export. */
static void *const hidden_class[80] = {[0 ... 79] = refuse_hidden_class};
#define METHODS(class) (vtable_##class ? vtable_##class + 2 : hidden_class)

/* CALLBACKS */

REPRESENTATIONS(register_datarep_c_read, true, false)
REPRESENTATIONS(register_datarep_c_write, false, true)
REPRESENTATIONS(register_datarep_c_both, true, true)

KEPT void construct_null(object *self) { *self = (object){METHODS(Comm), .comm = MPI_COMM_NULL}; }
KEPT void construct_copy(object *self, object *other) { *self = (object){METHODS(Comm), .comm = other->comm}; }
KEPT void free_Datatype(object *self) { MPI_Type_free(&self->datatype); }
KEPT void free_Win(object *self) { MPI_Win_free(&self->win); }
KEPT void close_File(object *self) { MPI_File_close(&self->file); }

/* MPI::Init calls this, and the objects here are ready from when the library is loaded. */
KEPT void initialise(void) {}

int mpi_errno __asm__("_ZN3MPI9mpi_errnoE");
const char version[6] __asm__("_ZN3MPI26ompi_libcxx_version_stringE") = "4.1";
