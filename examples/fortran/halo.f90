! Heat spreads over a square plate whose top edge is hot. Each rank has a band of rows, and at each step it trades its
! first and last row with its neighbours. A row is not contiguous in Fortran; mpi_f08 takes it as it is.
program halo
  use mpi_f08
  implicit none
  integer, parameter :: n = 240, steps = 500
  real(8), allocatable, asynchronous :: plate(:, :)
  real(8) :: heat
  type(MPI_Comm) :: line
  type(MPI_Request) :: requests(4)
  integer :: rank, ranks, above, below, rows, step

  call MPI_Init()
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call MPI_Cart_create(MPI_COMM_WORLD, 1, [ranks], [.false.], .false., line)
  call MPI_Comm_rank(line, rank)
  call MPI_Cart_shift(line, 0, 1, above, below)
  rows = (rank + 1) * n / ranks - rank * n / ranks
  allocate (plate(0:rows + 1, 0:n + 1), source=0d0)
  if (above == MPI_PROC_NULL) plate(0, :) = 100

  do step = 1, steps
    call MPI_Irecv(plate(0, 1:n), n, MPI_REAL8, above, 0, line, requests(1))
    call MPI_Irecv(plate(rows + 1, 1:n), n, MPI_REAL8, below, 0, line, requests(2))
    call MPI_Isend(plate(1, 1:n), n, MPI_REAL8, above, 0, line, requests(3))
    call MPI_Isend(plate(rows, 1:n), n, MPI_REAL8, below, 0, line, requests(4))
    call MPI_Waitall(4, requests, MPI_STATUSES_IGNORE)
    plate(1:rows, 1:n) = (plate(0:rows - 1, 1:n) + plate(2:rows + 1, 1:n) + plate(1:rows, 0:n - 1) + plate(1:rows, 2:n + 1)) / 4
  end do

  heat = sum(plate(1:rows, 1:n))
  call MPI_Allreduce(MPI_IN_PLACE, heat, 1, MPI_REAL8, MPI_SUM, line)
  if (rank == 0) print '(a, i0, a, f0.6)', 'After ', steps, ' steps the mean temperature is ', heat / n**2
  call MPI_Finalize()
end program
