! Rankwire's MPI modules. Generated from spec/. mpifort compiles this file on its first use with each compiler.

module mpi_f08_types
implicit none

type, bind(c) :: MPI_Status
  integer(4), private :: MPI_internal(2)
  integer(4) :: MPI_SOURCE, MPI_TAG, MPI_ERROR
end type

@HANDLE_TYPES@

interface MPI_Sizeof
@SIZEOF@
end interface

contains

@COMPARISONS@

end module


module mpi
use mpi_f08_types
implicit none

@F77_CONSTANTS@

interface
subroutine MPI_F_sync_reg(buf)
@F77_BUFFER@
end subroutine
end interface

@F77_INTERFACES@

end module


module mpi_f08_compile_constants
use mpi_f08_types
implicit none

logical(4), parameter :: MPI_SUBARRAYS_SUPPORTED = @HAS_SECTIONS@
logical(4), parameter :: MPI_ASYNC_PROTECTS_NONBLOCKING = @HAS_SECTIONS@
@F08_CONSTANTS@

end module


module mpi_f08
use mpi_f08_compile_constants
implicit none

! The library knows these by their addresses, under the names that they have in MPICH's.
integer(4), target, bind(c, name="MPIR_F08_MPI_BOTTOM") :: MPI_BOTTOM
integer(4), target, bind(c, name="MPIR_F08_MPI_IN_PLACE") :: MPI_IN_PLACE
type(MPI_Status), target, bind(c, name="MPIR_F08_MPI_STATUS_IGNORE_OBJ") :: MPI_STATUS_IGNORE
type(MPI_Status), target, bind(c, name="MPIR_F08_MPI_STATUSES_IGNORE_OBJ") :: MPI_STATUSES_IGNORE(1)
integer(4), target, bind(c, name="__mpi_f08_link_constants_MOD_mpi_buffer_automatic") :: MPI_BUFFER_AUTOMATIC
integer(4), target, bind(c, name="__mpi_f08_link_constants_MOD_mpi_errcodes_ignore") :: MPI_ERRCODES_IGNORE(1)
integer(4), target, bind(c, name="__mpi_f08_link_constants_MOD_mpi_unweighted") :: MPI_UNWEIGHTED(1)
integer(4), target, bind(c, name="__mpi_f08_link_constants_MOD_mpi_weights_empty") :: MPI_WEIGHTS_EMPTY(1)
character(len=1), target, bind(c, name="__mpi_f08_link_constants_MOD_mpi_argv_null") :: MPI_ARGV_NULL(1)
character(len=1), target, bind(c, name="__mpi_f08_link_constants_MOD_mpi_argvs_null") :: MPI_ARGVS_NULL(1, 1)

interface MPI_F_sync_reg
subroutine @F08_SYNC@(buf)
@F08_BUFFER@
end subroutine
end interface

@F08_CALLBACKS@

@F08_INTERFACES@

end module
