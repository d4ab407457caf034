"""Adds two vectors of a million doubles across all ranks. It needs mpi4py and nothing else.

Run it with: mpirun -np 4 python add.py
"""

from array import array
from itertools import accumulate

from mpi4py import MPI

world = MPI.COMM_WORLD
is_root = world.rank == 0

# Only the root knows the length at first.
shape = array("q", [1_000_000 if is_root else 0])
world.Bcast(shape)
length = shape[0]

counts = [length // world.size + (rank < length % world.size) for rank in range(world.size)]
starts = [0, *accumulate(counts[:-1])]

a = array("d", range(length) if is_root else [])
b = array("d", (2 * x for x in a))
total = array("d", [0]) * len(a)

my_a = array("d", [0]) * counts[world.rank]
my_b = array("d", my_a)
world.Scatterv((a, counts, starts, MPI.DOUBLE), my_a)
world.Scatterv((b, counts, starts, MPI.DOUBLE), my_b)
my_total = array("d", (x + y for x, y in zip(my_a, my_b)))
world.Gatherv(my_total, (total, counts, starts, MPI.DOUBLE))

if is_root:
    if any(value != 3 * index for index, value in enumerate(total)):
        raise SystemExit("The sum is wrong.")
    print(f"{world.size} ranks added {length} pairs; the last sum is {total[-1]:.0f}.")
