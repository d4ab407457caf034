"""Sends and sums CuPy arrays where they are, on the GPU.

mpirun -np 2 python cupy_arrays.py
"""

import cupy
from mpi4py import MPI

comm = MPI.COMM_WORLD
cupy.cuda.Device(comm.rank % cupy.cuda.runtime.getDeviceCount()).use()

ramp = cupy.arange(1_000_000, dtype=cupy.float64)
if comm.rank == 0:
    comm.Send(ramp * 2, dest=1)
elif comm.rank == 1:
    doubled = cupy.empty_like(ramp)
    comm.Recv(doubled, source=0)
    assert (doubled == ramp * 2).all()

total = cupy.empty_like(ramp)
comm.Allreduce(ramp + comm.rank, total)
assert (total == ramp * comm.size + sum(range(comm.size))).all()
if comm.rank == 0:
    print(f"the last sum over {comm.size} ranks is {total[-1]:.0f}")
