
/* The predefined attribute callbacks, which are functions in this interface. */
static int copy_nothing(long object, int key, void *state, void *value, void **copy, int *keep) { return *keep = 0; }
static int delete_nothing(void) { return 0; }

static int copy_value(long object, int key, void *state, void *value, void **copy, int *keep) {
    *copy = value;
    *keep = 1;
    return 0;
}

#define CALLBACKS(kind) \
    ALIAS(OMPI_C_MPI_##kind##DUP_FN, copy_value); \
    ALIAS(OMPI_C_MPI_##kind##NULL_COPY_FN, copy_nothing); \
    ALIAS(OMPI_C_MPI_##kind##NULL_DELETE_FN, delete_nothing)

CALLBACKS();
CALLBACKS(COMM_);
CALLBACKS(TYPE_);
CALLBACKS(WIN_);

/* Fortran's special constants, which are COMMON blocks that are known by their addresses. */
int mpi_fortran_bottom_, mpi_fortran_in_place_, mpi_fortran_errcodes_ignore_;
int mpi_fortran_unweighted_, mpi_fortran_weights_empty_;
int mpi_fortran_status_ignore_[6], mpi_fortran_statuses_ignore_[6];
char mpi_fortran_argv_null_, mpi_fortran_argvs_null_;

int *MPI_F_STATUS_IGNORE = mpi_fortran_status_ignore_, *MPI_F_STATUSES_IGNORE = mpi_fortran_statuses_ignore_;
int *MPI_F08_STATUS_IGNORE = mpi_fortran_status_ignore_, *MPI_F08_STATUSES_IGNORE = mpi_fortran_statuses_ignore_;

/* The loader may have moved any predefined object into the program, so only now are their addresses known. */
void rankwire_open_mpi_objects(void *const *);
__attribute__((constructor)) static void register_objects(void) { rankwire_open_mpi_objects(objects); }
