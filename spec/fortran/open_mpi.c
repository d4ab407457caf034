/* Open MPI's special constants, whose variables are in libmpi.so.40. */

#define VARIABLES OPEN_MPI_VARIABLES
VARIABLES(DECLARE)

#define IS_BOTTOM(it) ((it) == mpi_fortran_bottom_)
#define IS_IN_PLACE(it) ((it) == mpi_fortran_in_place_)
#define IS_STATUS_IGNORE(it) ((it) == mpi_fortran_status_ignore_)
#define IS_STATUSES_IGNORE(it) ((it) == mpi_fortran_statuses_ignore_)
#define IS_ERRCODES_IGNORE(it) ((it) == mpi_fortran_errcodes_ignore_)
#define IS_UNWEIGHTED(it) ((it) == mpi_fortran_unweighted_)
#define IS_WEIGHTS_EMPTY(it) ((it) == mpi_fortran_weights_empty_)
#define IS_ARGVS_NULL(it) ((it) == mpi_fortran_argvs_null_)
#define IS_ARGV_NULL(it) ((it) == mpi_fortran_argv_null_)

