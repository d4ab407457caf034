! What a call costs from Fortran beyond its cost from C, in ns: a 16-byte send to this rank and its receive, halved.
!   mpifort -O2 fortran-calls.f90 && ./a.out

program fortran_calls
  implicit none
  integer, parameter :: rounds = 20000
  real(8) :: best(3) = huge(0d0)
  integer :: trial, ierror
  external :: from_c, from_mpi, from_f08

  call MPI_Init(ierror)
  do trial = 1, 200
    call measure(from_c, best(1))
    call measure(from_mpi, best(2))
    call measure(from_f08, best(3))
  end do
  print '(a, f5.1, 2(a, sp, f5.1))', 'C', best(1), ', mpi ', best(2) - best(1), ', mpi_f08 ', best(3) - best(1)
  call MPI_Finalize(ierror)

contains

  subroutine measure(calls, best)
    use mpi, only: MPI_Wtime
    external :: calls
    real(8) :: best, start
    start = MPI_Wtime()
    call calls(rounds)
    best = min(best, (MPI_Wtime() - start) * 1d9 / (2 * rounds))
  end subroutine
end program

subroutine from_c(rounds)
  use, intrinsic :: iso_c_binding
  use mpi, only: MPI_COMM_WORLD, MPI_INTEGER
  interface
    subroutine send(buffer, count, datatype, peer, tag, comm) bind(c, name='MPI_Send')
      import
      integer(c_int) :: buffer(*)
      integer(c_int), value :: count, datatype, peer, tag, comm
    end subroutine
    subroutine receive(buffer, count, datatype, peer, tag, comm, status) bind(c, name='MPI_Recv')
      import
      integer(c_int) :: buffer(*), status(*)
      integer(c_int), value :: count, datatype, peer, tag, comm
    end subroutine
  end interface
  integer :: rounds, values(4) = 0, status(5), i
  do i = 1, rounds
    call send(values, 4, MPI_INTEGER, 0, 0, MPI_COMM_WORLD)
    call receive(values, 4, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, status)
  end do
end subroutine

subroutine from_mpi(rounds)
  use mpi
  integer :: rounds, values(4) = 0, status(MPI_STATUS_SIZE), i, ierror
  do i = 1, rounds
    call MPI_Send(values, 4, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, ierror)
    call MPI_Recv(values, 4, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, status, ierror)
  end do
end subroutine

subroutine from_f08(rounds)
  use mpi_f08
  integer :: rounds, values(4) = 0, i
  type(MPI_Status) :: status
  do i = 1, rounds
    call MPI_Send(values, 4, MPI_INTEGER, 0, 0, MPI_COMM_WORLD)
    call MPI_Recv(values, 4, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, status)
  end do
end subroutine
