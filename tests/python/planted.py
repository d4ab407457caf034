"""Jobs of four ranks with something planted for the launcher to find. The argument names the scene."""
import ctypes
import sys
import time

from mpi4py import MPI

world, scene = MPI.COMM_WORLD, sys.argv[1]


def exchange(outgoing: object, incoming: object, peer: int, times: int) -> None:
    for _ in range(times):
        world.Sendrecv([outgoing, MPI.BYTE], peer, recvbuf=[incoming, MPI.BYTE], source=peer)


def gpu_buffer(size: int) -> MPI.buffer:
    cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)) == 0
    return MPI.buffer.fromaddress(address.value, size)


world.Barrier()
MPI.Pcontrol(1)
if scene in ("late", "uneven", "healthy"):
    is_slow = scene == "late" and world.rank == 2 or scene == "uneven" and world.rank >= 2
    time.sleep(1 if is_slow else 0.2)
if scene == "chatty" and world.rank % 2:
    exchange(bytes(8), bytearray(8), 4 - world.rank, 1000)
if scene == "staged":
    exchange(gpu_buffer(4_000_000), gpu_buffer(4_000_000), world.rank ^ 1, 4)
if scene == "crash" and world.rank == 2:
    ctypes.CDLL(None).atoi(16)
if scene == "hang" and world.rank == 2:
    ctypes.CDLL(None).pause()
world.Barrier()
MPI.Pcontrol(0)
