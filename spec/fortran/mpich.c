/* MPICH's special constants. Each has one address for mpif.h and the mpi module, and another for mpi_f08. */

#define VARIABLES MPICH_VARIABLES
VARIABLES(DEFINE)

#define EITHER(address, common, f08) ((address) == (common) || (address) == (f08))
#define IS_BOTTOM(it) EITHER(it, mpipriv1_, MPIR_F08_MPI_BOTTOM)
#define IS_IN_PLACE(it) EITHER(it, mpipriv1_ + 4, MPIR_F08_MPI_IN_PLACE)
#define IS_BUFFER_AUTOMATIC(it) EITHER(it, mpifcmba_, F08(buffer_automatic))
#define IS_STATUS_IGNORE(it) EITHER(it, mpipriv1_ + 8, MPIR_F08_MPI_STATUS_IGNORE_OBJ)
#define IS_STATUSES_IGNORE(it) EITHER(it, mpipriv2_, MPIR_F08_MPI_STATUSES_IGNORE_OBJ)
#define IS_ERRCODES_IGNORE(it) EITHER(it, mpipriv2_ + 4 * STATUS_SIZE, F08(errcodes_ignore))
#define IS_UNWEIGHTED(it) EITHER(it, mpifcmb5_, F08(unweighted))
#define IS_WEIGHTS_EMPTY(it) EITHER(it, mpifcmb9_, F08(weights_empty))
#define IS_ARGVS_NULL(it) EITHER(it, mpiprivc_, F08(argvs_null))
#define IS_ARGV_NULL(it) EITHER(it, mpiprivc_ + 1, F08(argv_null))
#define F08_BUFFER_AUTOMATIC F08(buffer_automatic)

/* C code that is called from Fortran recognises the constants by these. */
extern void *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE, *MPI_F08_STATUS_IGNORE, *MPI_F08_STATUSES_IGNORE;
void *MPIR_F_MPI_BOTTOM = mpipriv1_, *MPIR_F_MPI_IN_PLACE = mpipriv1_ + 4;

/* With MPICH, such code calls this first. */
__attribute__((constructor)) void mpirinitf_(void) {
    MPI_F_STATUS_IGNORE = mpipriv1_ + 8;
    MPI_F_STATUSES_IGNORE = mpipriv2_;
    MPI_F08_STATUS_IGNORE = MPIR_F08_MPI_STATUS_IGNORE_OBJ;
    MPI_F08_STATUSES_IGNORE = MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
}

