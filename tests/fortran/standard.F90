! What each binding converts, in standard Fortran, so that another MPI's compiler wrapper can build it too. It runs on
! 2 ranks, and prints the library's name.

module callbacks
  use, intrinsic :: iso_c_binding
#include "binding.h"
  integer :: calls = 0
contains

#ifdef F08
  subroutine subtract(first, second, length, datatype)
    type(c_ptr), value :: first, second
    integer :: length
    type(MPI_Datatype) :: datatype
    integer, pointer :: left(:), right(:)
    call c_f_pointer(first, left, [length])
    call c_f_pointer(second, right, [length])
#else
  subroutine subtract(left, right, length, datatype)
    integer :: length, datatype, left(length), right(length)
#endif
    CHECK(datatype == MPI_INTEGER)
    right = left - right
  end subroutine

  subroutine count_error(comm, code)
    HANDLE(MPI_Comm) :: comm
    integer :: code, class, ierror
    call MPI_Error_class(code, class, ierror)
    if (comm == MPI_COMM_WORLD .and. class == MPI_ERR_RANK) calls = calls + 1
  end subroutine

  subroutine add_state(comm, key, state, old, new, keep, ierror)
    HANDLE(MPI_Comm) :: comm
    integer :: key, ierror
    integer(MPI_ADDRESS_KIND) :: state, old, new
    logical :: keep
    new = old + state
    keep = comm == MPI_COMM_WORLD
    ierror = MPI_SUCCESS
  end subroutine

  subroutine count_deletion(comm, key, value, state, ierror)
    HANDLE(MPI_Comm) :: comm
    integer :: key, ierror
    integer(MPI_ADDRESS_KIND) :: value, state
    if (value > huge(0) .and. state == 3) calls = calls + 1
    ierror = MPI_SUCCESS
  end subroutine

  subroutine query(state, status, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    STATUS(status)
    integer :: ierror
    call MPI_Status_set_elements(status, MPI_INTEGER, int(state), ierror)
  end subroutine

  subroutine release(state, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: ierror
    calls = calls + int(state)
    ierror = MPI_SUCCESS
  end subroutine

  subroutine cancel(state, complete, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    logical :: complete
    integer :: ierror
    if (.not. complete) calls = calls + 1
    ierror = MPI_SUCCESS
  end subroutine
end module

program standard
  use, intrinsic :: iso_c_binding
  use callbacks, only: calls, subtract, count_error, add_state, count_deletion, query, release, cancel
#include "binding.h"
  HANDLE(MPI_Comm) :: parent
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  integer :: rank, other, length, ierror

  call MPI_Init(ierror)
  call MPI_Comm_get_parent(parent, ierror)
  if (parent /= MPI_COMM_NULL) then
    call report_arguments
  else
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
    other = 1 - rank
    call special_buffers
    call requests
    call strings
    call topologies
    call attributes
    call other_callbacks
    call files_and_windows
    call spawn
    call MPI_Get_library_version(version, length, ierror)
    if (rank == 0) print '(a)', version(:8)
  end if
  call MPI_Finalize(ierror)

contains

  subroutine special_buffers
    integer :: values(2)
    integer :: received(2), bytes
    integer(MPI_ADDRESS_KIND) :: address(1)
    HANDLE(MPI_Datatype) :: absolute, types(2)
    double precision :: start
    start = MPI_Wtime()
    values = [rank + 1, 10]
    call MPI_Allreduce(MPI_IN_PLACE, values, 2, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierror)
    CHECK(all(values == [3, 20]))

    call MPI_Get_address(values(2), address(1), ierror)
    call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute, ierror)
    call MPI_Type_commit(absolute, ierror)
    values(2) = 70 + rank
    call MPI_Bcast(MPI_BOTTOM, 1, absolute, 1, MPI_COMM_WORLD, ierror)
    CHECK(values(2) == 71)
    call MPI_Type_free(absolute, ierror)
    CHECK(absolute == MPI_DATATYPE_NULL)

    types = MPI_INTEGER
    values = [rank, rank + 2]
    call MPI_Alltoallw(values, [1, 1], [0, 4], types, received, [1, 1], [0, 4], types, MPI_COMM_WORLD, ierror)
    CHECK(all(received == [0, 1] + 2 * rank))
    CHECK(MPI_Wtime() >= start .and. MPI_Wtick() < 1)
#ifndef F77
    call MPI_Sizeof(start, bytes, ierror)
    CHECK(bytes == 8)
    call MPI_Sizeof(received, bytes, ierror)
    CHECK(bytes == 4)
#endif
  end subroutine

  subroutine requests
    HANDLE(MPI_Request) :: list(3)
    STATUS(status)
    STATUSES(statuses, 3)
    integer :: value
    integer :: index, count, indices(3)
    logical :: done
    list = MPI_REQUEST_NULL
    call MPI_Irecv(value, 1, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, list(2), ierror)
    call MPI_Send(rank, 1, MPI_INTEGER, other, 5, MPI_COMM_WORLD, ierror)
    call MPI_Waitany(3, list, index, status, ierror)
    call MPI_Get_count(status, MPI_INTEGER, count, ierror)
    CHECK(index == 2 .and. TAG_OF(status) == 5 .and. count == 1 .and. value == other)
    call MPI_Testany(3, list, index, done, MPI_STATUS_IGNORE, ierror)
    CHECK(done .and. index == MPI_UNDEFINED)

    call MPI_Irecv(value, 1, MPI_INTEGER, other, 6, MPI_COMM_WORLD, list(3), ierror)
    call MPI_Send(rank, 1, MPI_INTEGER, other, 6, MPI_COMM_WORLD, ierror)
    call MPI_Waitsome(3, list, count, indices, statuses, ierror)
    CHECK(count == 1 .and. indices(1) == 3 .and. TAG_AT(statuses, 1) == 6)

    call MPI_Irecv(value, 1, MPI_INTEGER, other, 7, MPI_COMM_WORLD, list(1), ierror)
    call MPI_Isend(rank, 1, MPI_INTEGER, other, 7, MPI_COMM_WORLD, list(3), ierror)
    call MPI_Waitall(3, list, MPI_STATUSES_IGNORE, ierror)
    CHECK(list(1) == MPI_REQUEST_NULL .and. list(3) == MPI_REQUEST_NULL)
    CHECK(TAG_OF(MPI_STATUS_IGNORE) == 0 .and. TAG_AT(MPI_STATUSES_IGNORE, 1) == 0)
  end subroutine

  subroutine strings
    HANDLE(MPI_Info) :: info
    character(MPI_MAX_OBJECT_NAME) :: name
    character(8) :: text(2)
    logical :: found
    call MPI_Comm_set_name(MPI_COMM_SELF, ' a name  ', ierror)
    call MPI_Comm_get_name(MPI_COMM_SELF, name, length, ierror)
    CHECK(name == ' a name' .and. length == 7)

    call MPI_Info_create(info, ierror)
    call MPI_Info_set(info, '  key ', ' a b  ', ierror)
    text = 'original'
    call MPI_Info_get(info, 'other', 8, text(1), found, ierror)
    CHECK(.not. found .and. text(1) == 'original')
    call MPI_Info_get(info, 'key', 8, text(1), found, ierror)
    CHECK(found .and. text(1) == 'a b' .and. text(2) == 'original')
    call MPI_Info_free(info, ierror)
  end subroutine

  subroutine topologies
    HANDLE(MPI_Comm) :: grid, graph
    integer :: sizes(2), coordinates(2), in, out
    logical :: periods(2), weighted
    call MPI_Cart_create(MPI_COMM_WORLD, 2, [2, 1], [.false., .true.], .false., grid, ierror)
    call MPI_Cart_get(grid, 2, sizes, periods, coordinates, ierror)
    CHECK(all(periods .eqv. [.false., .true.]) .and. coordinates(1) == rank)
    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [other], MPI_UNWEIGHTED, 1, [other], MPI_UNWEIGHTED, &
                                        MPI_INFO_NULL, .false., graph, ierror)
    call MPI_Dist_graph_neighbors_count(graph, in, out, weighted, ierror)
    CHECK(in == 1 .and. .not. weighted)
  end subroutine

  subroutine attributes
    integer(MPI_ADDRESS_KIND), parameter :: large = 2_8**40, state = 3
    integer(MPI_ADDRESS_KIND) :: value
    HANDLE(MPI_Comm) :: copy
    integer :: own, same, dropped
    logical :: found
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, found, ierror)
    CHECK(found .and. value >= 32767 .and. value <= huge(0))
    call MPI_Comm_create_keyval(add_state, count_deletion, own, state, ierror)
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, same, state, ierror)
    call MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, dropped, state, ierror)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, own, large, ierror)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, same, -large, ierror)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, dropped, large, ierror)
    call MPI_Comm_dup(MPI_COMM_WORLD, copy, ierror)
    call MPI_Comm_get_attr(copy, own, value, found, ierror)
    CHECK(found .and. value == large + state)
    call MPI_Comm_get_attr(copy, same, value, found, ierror)
    CHECK(found .and. value == -large)
    call MPI_Comm_get_attr(copy, dropped, value, found, ierror)
    CHECK(.not. found)
    calls = 0
    call MPI_Comm_free(copy, ierror)
    CHECK(calls == 1)
  end subroutine

  subroutine other_callbacks
    HANDLE(MPI_Op) :: op
    HANDLE(MPI_Errhandler) :: handler
    HANDLE(MPI_Request) :: request
    STATUS(status)
    integer :: difference, count
    call MPI_Op_create(subtract, .false., op, ierror)
    call MPI_Allreduce(10 - 7 * rank, difference, 1, MPI_INTEGER, op, MPI_COMM_WORLD, ierror)
    CHECK(difference == 7)

    calls = 0
    call MPI_Comm_create_errhandler(count_error, handler, ierror)
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler, ierror)
    call MPI_Send(rank, 1, MPI_INTEGER, 99, 0, MPI_COMM_WORLD, ierror)
    CHECK(calls == 1 .and. ierror /= MPI_SUCCESS)
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL, ierror)

    calls = 0
    call MPI_Grequest_start(query, release, cancel, 40_MPI_ADDRESS_KIND, request, ierror)
    call MPI_Cancel(request, ierror)
    call MPI_Grequest_complete(request, ierror)
    call MPI_Wait(request, status, ierror)
    call MPI_Get_count(status, MPI_INTEGER, count, ierror)
    CHECK(calls == 41 .and. count == 40)
  end subroutine

  subroutine files_and_windows
    HANDLE(MPI_File) :: file
    HANDLE(MPI_Win) :: window
    type(c_ptr) :: base
    integer, pointer :: cell
    integer(MPI_ADDRESS_KIND) :: value
    integer :: read(2)
    logical :: found
    call MPI_File_open(MPI_COMM_WORLD, ' a file  ', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file, ierror)
    call MPI_File_write_at_all(file, 4_MPI_OFFSET_KIND * rank, rank + 8, 1, MPI_INTEGER, MPI_STATUS_IGNORE, ierror)
    call MPI_File_sync(file, ierror)
    call MPI_Barrier(MPI_COMM_WORLD, ierror)
    call MPI_File_read_at(file, 0_MPI_OFFSET_KIND, read, 2, MPI_INTEGER, MPI_STATUS_IGNORE, ierror)
    call MPI_File_close(file, ierror)
    inquire (file='a file', exist=found)
    CHECK(found .and. all(read == [8, 9]) .and. file == MPI_FILE_NULL)

#ifdef F08
    call MPI_Win_allocate(4_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, window, ierror)
#else
    call MPI_Win_allocate(4_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, value, window, ierror)
    base = transfer(value, base)
#endif
    call c_f_pointer(base, cell)
    call MPI_Win_get_attr(window, MPI_WIN_DISP_UNIT, value, found, ierror)
    CHECK(found .and. value == 4)
    call MPI_Win_fence(0, window, ierror)
    call MPI_Put(rank, 1, MPI_INTEGER, other, 0_MPI_ADDRESS_KIND, 1, MPI_INTEGER, window, ierror)
    call MPI_Win_fence(0, window, ierror)
    CHECK(cell == other)
    call MPI_Win_free(window, ierror)
  end subroutine

  subroutine spawn
    HANDLE(MPI_Comm) :: children
    character(4096) :: commands(2)
    character(8) :: lists(2, 3)
    character(16) :: seen(2)
    call get_command_argument(0, commands(1))
    commands(2) = commands(1)
    lists(1, :) = [character(8) :: ' a b', 'c', ' ']
    lists(2, :) = [character(8) :: 'd', ' ', 'unseen']
    call MPI_Comm_spawn_multiple(2, commands, lists, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], 0, MPI_COMM_WORLD, &
                                 children, MPI_ERRCODES_IGNORE, ierror)
    call MPI_Allgather(rank, 0, MPI_CHARACTER, seen, 16, MPI_CHARACTER, children, ierror)
    CHECK(seen(1) == '|a b|c' .and. seen(2) == '|d')
    call MPI_Comm_disconnect(children, ierror)
    call MPI_Comm_spawn(commands(1), MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, children, &
                        MPI_ERRCODES_IGNORE, ierror)
    call MPI_Allgather(rank, 0, MPI_CHARACTER, seen, 16, MPI_CHARACTER, children, ierror)
    CHECK(seen(1) == '')
    call MPI_Comm_disconnect(children, ierror)
  end subroutine

  subroutine report_arguments
    character(16) :: seen, word
    integer :: i
    seen = ''
    do i = 1, command_argument_count()
      call get_command_argument(i, word)
      seen = trim(seen)//'|'//word
    end do
    call MPI_Allgather(seen, 16, MPI_CHARACTER, word, 0, MPI_CHARACTER, parent, ierror)
    call MPI_Comm_disconnect(parent, ierror)
  end subroutine
end program
