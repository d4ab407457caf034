! The start of a program unit in the binding that -DF77, -DF90 or -DF08 chooses.
#if defined(F08)
#define HANDLE(name) type(name)
#define STATUS(name) type(MPI_Status) :: name
#define STATUSES(name, count) type(MPI_Status) :: name(count)
#define TAG_OF(status) status%MPI_TAG
#define TAG_AT(statuses, i) statuses(i)%MPI_TAG
  use mpi_f08
  implicit none
#else
#define HANDLE(name) integer
#define STATUS(name) integer :: name(MPI_STATUS_SIZE)
#define STATUSES(name, count) integer :: name(MPI_STATUS_SIZE, count)
#define TAG_OF(status) status(MPI_TAG)
#define TAG_AT(statuses, i) statuses(MPI_TAG, i)
#if defined(F90)
  use mpi
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
#endif
#define CHECK(condition) call check(condition, __LINE__)
