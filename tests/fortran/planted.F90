! Jobs of four ranks with something planted for the launcher to find. The argument names the scene.
module scenes
    use iso_c_binding
    use mpi_f08
    implicit none
    interface
        integer(c_int) function usleep(microseconds) bind(c)
            import
            integer(c_int), value :: microseconds
        end function
        integer(c_int) function cuInit(flags) bind(c, name="cuInit")
            import
            integer(c_int), value :: flags
        end function
        integer(c_int) function retain(context, device) bind(c, name="cuDevicePrimaryCtxRetain")
            import
            type(c_ptr) :: context
            integer(c_int), value :: device
        end function
        integer(c_int) function make_current(context) bind(c, name="cuCtxSetCurrent")
            import
            type(c_ptr), value :: context
        end function
        integer(c_int) function device_malloc(address, bytes) bind(c, name="cuMemAlloc_v2")
            import
            type(c_ptr) :: address
            integer(c_size_t), value :: bytes
        end function
    end interface
contains
    subroutine work(is_slow)
        logical :: is_slow
        if (usleep(merge(1000000, 200000, is_slow)) /= 0) error stop
    end subroutine

    subroutine exchange(data, peer, times)
        integer :: data(:, :), peer, times, i
        do i = 1, times
            call MPI_Sendrecv(data(:, 1), size(data, 1), MPI_INTEGER, peer, 0, data(:, 2), size(data, 1), MPI_INTEGER, &
                              peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
        end do
    end subroutine

    subroutine exchange_on_gpu(peer)
        integer :: peer
        integer, pointer :: data(:, :)
        type(c_ptr) :: context, address
        if (cuInit(0) /= 0) error stop
        if (retain(context, 0) /= 0) error stop
        if (make_current(context) /= 0) error stop
        if (device_malloc(address, 8000000_c_size_t) /= 0) error stop
        call c_f_pointer(address, data, [1000000, 2])
        call exchange(data, peer, 4)
    end subroutine

    subroutine crash()
        integer, pointer, volatile :: nowhere => null()
        nowhere = 1 ! crash
    end subroutine

    subroutine hang()
        logical, volatile :: busy = .true.
        do while (busy); end do ! hang
    end subroutine
end module

program planted
    use scenes
    implicit none
    integer :: rank, small(2, 2) = 0
    character(20) :: scene

    call get_command_argument(1, scene)
    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Barrier(MPI_COMM_WORLD)
    if (scene == "late") call work(rank == 2)
    if (scene == "uneven") call work(rank >= 2)
    if (scene == "healthy") call work(.false.)
    if (scene == "chatty" .and. mod(rank, 2) == 1) call exchange(small, 4 - rank, 1000)
    if (scene == "staged") call exchange_on_gpu(ieor(rank, 1))
    if (scene == "crash" .and. rank == 2) call crash()
    if (scene == "hang" .and. rank == 2) call hang()
    call MPI_Barrier(MPI_COMM_WORLD)
    call MPI_Finalize()
end program
