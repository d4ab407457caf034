"""Rank 1 comes late to a barrier, for the profile to find."""
import time

from mpi4py import MPI

world = MPI.COMM_WORLD
world.Barrier()
MPI.Pcontrol(1)
time.sleep(1 if world.rank == 1 else 0)
world.Barrier()
MPI.Pcontrol(0)
