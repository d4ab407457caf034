! What only mpi_f08 has: array sections, large counts and an optional ierror. It runs on 2 ranks. With an argument,
! the sections lie in GPU memory.

program sections
  use, intrinsic :: iso_c_binding
#include "binding.h"
  interface
    type(c_ptr) function device_memory(bytes) bind(c)
      import
      integer(c_size_t), value :: bytes
    end function
  end interface
  integer, parameter :: n = 6
  integer :: rank, other, i, mine(n, n), theirs(n, n)

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  other = 1 - rank
  mine = reshape([(100 * rank + i, i=1, n * n)], [n, n])
  theirs = mine + 100 * (other - rank)
  CHECK(MPI_SUBARRAYS_SUPPORTED)
  if (command_argument_count() > 0) then
    call on_gpu
  else
    call messages
    call datatypes
    call collectives
    call windows_and_files
    call mistakes
  end if
  call MPI_Finalize()

contains

  subroutine messages
    integer, asynchronous :: got(n, n)
    integer :: expected(n, n), flat(n)
    integer(MPI_COUNT_KIND) :: count
    type(MPI_Request) :: requests(2)
    type(MPI_Status) :: statuses(2)
    got = 0
    expected = 0
    call MPI_Irecv(got(n:1:-2, 2:3), 6, MPI_INTEGER, other, 0, MPI_COMM_WORLD, requests(1))
    call MPI_Isend(mine(2, :), 5_MPI_COUNT_KIND, MPI_INTEGER, other, 0, MPI_COMM_WORLD, requests(2))
    call MPI_Waitall(2, requests, statuses)
    call MPI_Get_count(statuses(1), MPI_INTEGER, count)
    expected(n:1:-2, 2:3) = reshape([theirs(2, :5), 0], [3, 2])
    CHECK(count == 5 .and. all(got == expected))

    ! The count ends inside the second column.
    call MPI_Sendrecv(mine(1:n:2, 1:n:2), 4, MPI_INTEGER, other, 0, flat, 4, MPI_INTEGER, other, 0, MPI_COMM_WORLD, &
                      MPI_STATUS_IGNORE)
    CHECK(all(flat(:4) == [theirs(1:n:2, 1), theirs(1, 3)]))

    call MPI_Recv_init(got(1, :), n, MPI_INTEGER, other, 0, MPI_COMM_WORLD, requests(1))
    do i = 1, 2
      call MPI_Start(requests(1))
      call MPI_Send(mine(:, i), n, MPI_INTEGER, other, 0, MPI_COMM_WORLD)
      call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
      CHECK(all(got(1, :) == theirs(:, i)))
    end do
    call MPI_Request_free(requests(1))
  end subroutine

  subroutine datatypes
    type(MPI_Datatype) :: every_other
    integer :: flat(n)
    complex(8) :: waves(n)
    real(8) :: parts(6)
    character(3) :: words(4)
    character(6) :: joined
    ! A datatype's gaps count the section's elements.
    call MPI_Type_vector(3, 1, 2, MPI_INTEGER, every_other)
    call MPI_Type_commit(every_other)
    call MPI_Sendrecv(mine(3, :), 1, every_other, other, 0, flat, 3, MPI_INTEGER, other, 0, MPI_COMM_WORLD, &
                      MPI_STATUS_IGNORE)
    CHECK(all(flat(:3) == theirs(3, 1:n:2)))
    call MPI_Sendrecv(mine(3, :), 3, MPI_2INTEGER, other, 0, flat, 3, MPI_2INTEGER, other, 0, MPI_COMM_WORLD, &
                      MPI_STATUS_IGNORE)
    CHECK(all(flat == theirs(3, :)))

    waves = [(cmplx(i, -i, 8), i=1, n)]
    call MPI_Sendrecv(waves(1:n:2), 5, MPI_REAL8, 0, 0, parts, 5, MPI_REAL8, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE)
    CHECK(all(nint(parts(:5)) == [1, -1, 3, -3, 5]))
    words = ['one', 'two', 'six', 'ten']
    call MPI_Sendrecv(words(2:4:2), 6, MPI_CHARACTER, 0, 0, joined, 6, MPI_CHARACTER, 0, 0, MPI_COMM_SELF, &
                      MPI_STATUS_IGNORE)
    CHECK(joined == 'twoten')
  end subroutine

  subroutine collectives
    integer, asynchronous :: got(n, n), given(n, n)
    integer :: both(n, n)
    type(MPI_Request) :: request
    logical :: done
    both = mine + theirs
    got = mine
    call MPI_Allreduce(MPI_IN_PLACE, got(2, :), n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
    CHECK(all(got(2, :) == both(2, :)) .and. all(got(3, :) == mine(3, :)))

    got = -1
    call MPI_Iallgather(mine(4, 1:2), 2, MPI_INTEGER, got(5, :), 2, MPI_INTEGER, MPI_COMM_WORLD, request)
    done = .false.
    do while (.not. done)
      call MPI_Request_get_status(request, done, MPI_STATUS_IGNORE)
    end do
    CHECK(all(got(5, :) == [4, 10, 104, 110, -1, -1]))
    got(5, 1) = 0
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    CHECK(got(5, 1) == 0)

    call MPI_Allreduce_init(given(1, :), got(6, :), n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, request)
    do i = 1, 2
      given = i * mine
      call MPI_Start(request)
      call MPI_Wait(request, MPI_STATUS_IGNORE)
      CHECK(all(got(6, :) == i * both(1, :)))
    end do
    call MPI_Request_free(request)
    call MPI_Iallreduce(mine(1, :), got(2, :), n, MPI_INTEGER, MPI_MAX, MPI_COMM_SELF, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    CHECK(all(got(2, :) == mine(1, :)))
  end subroutine

  subroutine windows_and_files
    integer, asynchronous :: exposed(n), got(n, n)
    type(MPI_Win) :: window
    type(MPI_File) :: file
    type(MPI_Request) :: request
    exposed = 1
    call MPI_Win_create(exposed, 4_MPI_ADDRESS_KIND * n, 4, MPI_INFO_NULL, MPI_COMM_WORLD, window)
    call MPI_Win_fence(0, window)
    call MPI_Accumulate(mine(2, :), n, MPI_INTEGER, other, 0_MPI_ADDRESS_KIND, n, MPI_INTEGER, MPI_SUM, window)
    call MPI_Win_fence(0, window)
    call MPI_Get(got(4, :), n, MPI_INTEGER, other, 0_MPI_ADDRESS_KIND, n, MPI_INTEGER, window)
    call MPI_Win_fence(0, window)
    CHECK(all(exposed == theirs(2, :) + 1) .and. all(got(4, :) == mine(2, :) + 1))
    call MPI_Win_free(window)

    call MPI_File_open(MPI_COMM_SELF, achar(iachar('a') + rank), MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file)
    call MPI_File_write(file, mine(5, :), n, MPI_INTEGER, MPI_STATUS_IGNORE)
    call MPI_File_iread_at(file, 0_MPI_OFFSET_KIND, got(1, n:1:-1), n, MPI_INTEGER, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    CHECK(all(got(1, :) == mine(5, n:1:-1)))
    call MPI_File_close(file)
  end subroutine

  subroutine mistakes
    integer :: ierror, class
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
    call MPI_Send(mine(1, :), n + 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, ierror)
    call MPI_Error_class(ierror, class)
    CHECK(class == MPI_ERR_BUFFER)
    call MPI_Buffer_attach(theirs(1, :), 4 * n, ierror)
    call MPI_Error_class(ierror, class)
    CHECK(class == MPI_ERR_BUFFER)
  end subroutine

  ! The host cannot touch this memory, so MPI also fills it and reads it.
  subroutine on_gpu
    integer, pointer, asynchronous :: device(:, :)
    integer :: got(n, n), expected(n, n)
    type(MPI_Request) :: request
    call c_f_pointer(device_memory(4_c_size_t * n * n), device, [n, n])
    call MPI_Sendrecv(mine, n * n, MPI_INTEGER, 0, 0, device, n * n, MPI_INTEGER, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE)
    call MPI_Sendrecv(device(2, :), n, MPI_INTEGER, other, 0, device(1, n:1:-1), n, MPI_INTEGER, other, 0, &
                      MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    call MPI_Iallreduce(MPI_IN_PLACE, device(4, :), n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call MPI_Sendrecv(device, n * n, MPI_INTEGER, 0, 0, got, n * n, MPI_INTEGER, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE)
    expected = mine
    expected(1, n:1:-1) = theirs(2, :)
    expected(4, :) = mine(4, :) + theirs(4, :)
    CHECK(all(got == expected))
  end subroutine
end program
