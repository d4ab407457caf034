! Objects pass between Fortran and C, whose side is in mixed.c. It runs on 1 rank.

module representation
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
contains
  subroutine negate(memory, datatype, count, file, position, state, ierror)
    type(c_ptr), value :: memory, file
    type(MPI_Datatype) :: datatype
    integer :: count, ierror
    integer(MPI_OFFSET_KIND) :: position
    integer(MPI_ADDRESS_KIND) :: state
    integer, pointer :: from(:), to(:)
    call c_f_pointer(memory, from, [count])
    call c_f_pointer(file, to, [count])
    to = int(state) * from
    ierror = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER .and. position == 0)
  end subroutine

  subroutine four_bytes(datatype, extent, state, ierror)
    type(MPI_Datatype) :: datatype
    integer(MPI_ADDRESS_KIND) :: extent, state
    integer :: ierror
    extent = 4
    ierror = MPI_SUCCESS
  end subroutine
end module

program mixed
  use representation, only: negate, four_bytes
#include "binding.h"
  type(MPI_Comm) :: comm, copy
  type(MPI_Request) :: request
  type(MPI_Status) :: status
  type(MPI_File) :: file
  integer(MPI_ADDRESS_KIND) :: value, address
  integer, asynchronous :: received
  integer :: key, words(MPI_STATUS_SIZE), read(2), length
  character(4) :: text
  class(*), allocatable :: anything
  logical :: found

  call MPI_Init()
  call c_makes(comm%MPI_VAL, key, address)
  call MPI_Comm_get_attr(comm, key, value, found)
  CHECK(found .and. value == address)
  call MPI_Comm_set_attr(comm, key, -77_MPI_ADDRESS_KIND)
  call MPI_Comm_dup(comm, copy)
  call MPI_Comm_free(comm)
  call MPI_Comm_get_attr(copy, key, value, found)
  CHECK(found .and. value == -77)

  call MPI_Irecv(received, 1, MPI_INTEGER, 0, 3, copy, request)
  call c_uses(copy%MPI_VAL, key, request%MPI_VAL, words, MPI_STATUS_IGNORE)
  call MPI_Status_f2f08(words, status)
  CHECK(received == 12 .and. status%MPI_TAG == 3 .and. request == MPI_REQUEST_NULL)
  call older_binding(copy%MPI_VAL)
  anything = copy
  CHECK(storage_size(anything) == 32)

  call MPI_Register_datarep('negated', MPI_CONVERSION_FN_NULL, negate, four_bytes, -1_MPI_ADDRESS_KIND)
  call MPI_File_open(MPI_COMM_SELF, 'data', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file)
  call MPI_File_set_view(file, 0_MPI_OFFSET_KIND, MPI_INTEGER, MPI_INTEGER, 'negated', MPI_INFO_NULL)
  call MPI_File_write(file, [1, 2], 2, MPI_INTEGER, MPI_STATUS_IGNORE)
  call MPI_File_read_at(fh=file, offset=0_MPI_OFFSET_KIND, buf=read, count=2, datatype=MPI_INTEGER, status=status)
  CHECK(all(read == [-1, -2]))
  call MPI_File_close(file)

  length = len(text)
  call MPI_Info_get_string(MPI_INFO_ENV, 'maxprocs', length, text, found)
  CHECK(found .and. length == 1 .and. text == '1')
  call MPI_Finalize()
end program

subroutine older_binding(comm)
  use mpi
  implicit none
  integer :: comm, copy, key, value, ierror, extent, spaced
  integer(MPI_ADDRESS_KIND) :: wide
  logical :: found
  external :: negate_attribute
  call MPI_Keyval_create(negate_attribute, MPI_NULL_DELETE_FN, key, 0, ierror)
  call MPI_Attr_put(comm, key, 5, ierror)
  call MPI_Comm_dup(comm, copy, ierror)
  call MPI_Attr_get(copy, key, value, found, ierror)
  call MPI_Comm_get_attr(copy, key, wide, found, ierror)
  CHECK(value == -5 .and. wide == -5)
  call MPI_Type_hindexed(2, [1, 1], [-4, 8], MPI_INTEGER, spaced, ierror)
  call MPI_Type_extent(spaced, extent, ierror)
  CHECK(extent == 16)
  call c_knows_ignored(MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE)
end subroutine

subroutine negate_attribute(comm, key, state, old, new, keep, ierror)
  integer :: comm, key, state, old, new, ierror
  logical :: keep
  new = -old
  keep = .true.
  ierror = 0
end subroutine
