! Rank 1 comes late to a barrier, for the profile to find.
program late
    use mpi_f08
    implicit none
    integer :: rank

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    if (rank == 1) call sleep(1)
    call MPI_Barrier(MPI_COMM_WORLD)
    call MPI_Finalize()
end program
