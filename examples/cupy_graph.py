"""Records a kernel and an allreduce in one CUDA graph, and replays it with no MPI call on the host.

mpirun --mps -np 2 python cupy_graph.py
"""

import ctypes

import cupy
from mpi4py import MPI

world = MPI.COMM_WORLD
cupy.cuda.Device(world.rank % cupy.cuda.runtime.getDeviceCount()).use()
stream = cupy.cuda.Stream(non_blocking=True)

# mpi4py has no calls in a stream, so these go to the library that it has loaded.
mpi, pointer = ctypes.CDLL(MPI.__file__), ctypes.c_void_p
info = MPI.Info.Create({"type": "cudaStream_t", "value": bytes(pointer(stream.ptr)).hex()})
mpi_stream, comm = pointer(), pointer()
mpi.MPIX_Stream_create(pointer(info.handle), ctypes.byref(mpi_stream))
mpi.MPIX_Stream_comm_create(pointer(world.handle), mpi_stream, ctypes.byref(comm))


def step(mine: cupy.ndarray, total: cupy.ndarray) -> None:
    mine += 1
    arguments = pointer(mine.data.ptr), pointer(total.data.ptr), mine.size
    mpi.MPIX_Allreduce_enqueue(*arguments, pointer(MPI.FLOAT.handle), pointer(MPI.SUM.handle), comm)


with stream:
    mine, total = cupy.zeros((2, 4096), dtype=cupy.float32)
    step(mine, total)  # CuPy compiles its kernel now.
    stream.begin_capture()
    step(mine, total)
    graph = stream.end_capture()
    for _ in range(99):
        graph.launch(stream)
    assert (total == 100 * world.size).all()

mpi.MPI_Comm_free(ctypes.byref(comm))
mpi.MPIX_Stream_free(ctypes.byref(mpi_stream))
if world.rank == 0:
    print(f"after 100 steps the sum over {world.size} ranks is {100 * world.size}")
