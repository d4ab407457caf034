/* The variables that hold the special constants, such as MPI_IN_PLACE, with their sizes. Only their addresses matter.
 * Most are COMMON blocks, so each program or library that uses one defines it too. */

#define F08(name) __mpi_f08_link_constants_MOD_mpi_##name
#define MPICH_VARIABLES(X) \
    X(mpipriv1_, 28) X(mpipriv2_, 24) X(mpiprivc_, 2) X(mpifcmb5_, 4) X(mpifcmb9_, 4) X(mpifcmba_, 4) \
    X(MPIR_F08_MPI_BOTTOM, 4) X(MPIR_F08_MPI_IN_PLACE, 4) \
    X(MPIR_F08_MPI_STATUS_IGNORE_OBJ, 20) X(MPIR_F08_MPI_STATUSES_IGNORE_OBJ, 20) \
    X(F08(buffer_automatic), 4) X(F08(errcodes_ignore), 4) X(F08(unweighted), 4) X(F08(weights_empty), 4) \
    X(F08(argv_null), 1) X(F08(argvs_null), 1)

#define OPEN_MPI_VARIABLES(X) \
    X(mpi_fortran_bottom_, 4) X(mpi_fortran_in_place_, 4) X(mpi_fortran_errcodes_ignore_, 4) \
    X(mpi_fortran_status_ignore_, 24) X(mpi_fortran_statuses_ignore_, 24) \
    X(mpi_fortran_unweighted_, 4) X(mpi_fortran_weights_empty_, 4) \
    X(mpi_fortran_argv_null_, 1) X(mpi_fortran_argvs_null_, 1)

/* The linker warns if a program's COMMON block is aligned more strictly than the library's. */
#define DEFINE(name, size) __attribute__((aligned(64))) char name[size];
#define DECLARE(name, size) extern char name[size];

