"""Rank 0 loads a NumPy table once, and every rank reads it as a CuPy array. Ranks on one GPU share one copy.

Run it with: mpirun -np 4 python shared_array.py
"""

import ctypes
from ctypes import byref, c_int, c_int64, c_void_p

import cupy
import numpy
from mpi4py import MPI

MPIX_SHARED_AUTO = 0
LENGTH = 1 << 24

# mpi4py has loaded the library already, so this finds the same copy. Its handles are C ints.
library = ctypes.CDLL("libmpi.so.12")


def check(code: int) -> None:
    if code != MPI.SUCCESS:
        raise MPI.Exception(code)


world = MPI.COMM_WORLD
gpu = world.Split_type(MPI.COMM_TYPE_SHARED).Get_rank() % cupy.cuda.runtime.getDeviceCount()
cupy.cuda.Device(gpu).use()

source = numpy.arange(LENGTH if world.rank == 0 else 0, dtype=numpy.int64)
data = c_void_p(source.ctypes.data), c_int64(source.size), c_int64(source.itemsize)
array = c_void_p()
check(library.MPIX_Shared_array_create_all(*data, MPIX_SHARED_AUTO, gpu, 0, c_int(world.py2f()), byref(array)))

pointer, first, count = c_void_p(), c_int64(), c_int64()
check(library.MPIX_Shared_array_get(array, gpu, byref(pointer), byref(first), byref(count)))
memory = cupy.cuda.UnownedMemory(pointer.value, count.value * source.itemsize, owner=None, device_id=gpu)
table = cupy.ndarray(count.value, source.dtype, cupy.cuda.MemoryPointer(memory, 0))

total = int(table.sum())
print(f"rank {world.rank} on GPU {gpu}: the sum is {total}")

# Every kernel that reads the table must have finished by now; int() above waited for ours.
del table
check(library.MPIX_Shared_array_free(byref(array)))
if total != LENGTH * (LENGTH - 1) // 2:
    raise SystemExit("The sum is wrong.")
