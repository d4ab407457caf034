"""One rank raises an exception, and so finalizes, while the other waits for it."""

from mpi4py import MPI

if MPI.COMM_WORLD.rank == 1:
    raise ValueError("the input is bad")
MPI.COMM_WORLD.recv(source=1, tag=3)
