"""mpi4py.futures spawns its workers, twice over."""

import os

from mpi4py.futures import MPIPoolExecutor


def square(number):
    return os.getpid(), number * number


if __name__ == "__main__":
    for workers in (2, 1):
        with MPIPoolExecutor(max_workers=workers) as pool:
            processes, squares = zip(*pool.map(square, range(20)), strict=True)
        assert os.getpid() not in processes
        print(sum(squares))
