! For MPICH's own Fortran library. With an argument, it makes a call that needs MPICH's internals. It runs on 2 ranks.

program on_top
#include "binding.h"
  integer(MPI_ADDRESS_KIND) :: value
  integer :: ranks, ierror
  logical :: found
  call MPI_Init(ierror)
  ranks = 1
  call MPI_Allreduce(MPI_IN_PLACE, ranks, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierror)
  CHECK(ranks == 2)
  if (command_argument_count() > 0) call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, found, ierror)
  call MPI_Finalize(ierror)
end program
