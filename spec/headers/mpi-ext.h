/* For programs that look here for Open MPI's GPU queries. Rankwire's <mpi.h> has them. */
#include <mpi.h>
