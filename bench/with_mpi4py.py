#!/usr/bin/env python3
"""Times mpi4py's Send/Recv and Allreduce on an installed MPI and on each peer of `compare host`.

    with_mpi4py.py PREFIX

Every library runs the same stock mpi4py wheel. A figure is the best of several interleaved rounds, in microseconds.
"""

import os
import runpy
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

ROUNDS, BATCHES, STEPS = 5, 5, 5000
SIZES = (16, 16 << 10)


def median_time(step: Callable[[], object]) -> float:
    def batch() -> float:
        start = time.perf_counter()
        for _ in range(STEPS):
            step()
        return (time.perf_counter() - start) / STEPS * 1e6

    return sorted(batch() for _ in range(BATCHES))[BATCHES // 2]


def times_for(size: int) -> tuple[float, float]:
    import numpy
    from mpi4py import MPI

    world, other = MPI.COMM_WORLD, 1 - MPI.COMM_WORLD.rank
    mine, total = numpy.ones(size // 8), numpy.zeros(size // 8)
    first, second = (world.Send, world.Recv) if other else (world.Recv, world.Send)
    trip = median_time(lambda: (first(mine, other), second(mine, other)))
    allreduce = median_time(lambda: world.Allreduce(mine, total))
    if not (total == 2).all():
        world.Abort(3)
    return trip / 2, allreduce


def compare(prefix: Path) -> None:
    yardstick = runpy.run_path(str(Path(__file__).with_name("compare")))
    python = yardstick["PEERS"] / "mpich/bin/python"
    best: dict[str, list[float]] = {}
    for mpi in [*yardstick["HOST"], yardstick["Mpi"]("ours", prefix)] * ROUNDS:
        library = min((mpi.prefix / "lib").glob("libmpi.so.*"))
        env = {**os.environ, **mpi.env, "MPI4PY_LIBMPI": str(library), "LD_LIBRARY_PATH": str(library.parent),
               "PATH": f"{mpi.prefix}/bin:{os.environ['PATH']}"}
        command = [mpi.prefix / "bin/mpiexec", *mpi.flags.split(), "-n", "2", python, __file__, "--rank"]
        output = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout
        times = [float(word) for word in output.splitlines()[0].split()]
        best[mpi.name] = [min(pair) for pair in zip(times, best.get(mpi.name, times))]
    print(" " * 10, *(f"{f'{test} {size}':>16}" for size in SIZES for test in ("pingpong", "allreduce")))
    for name, times in best.items():
        print(f"{name:<10}", *(f"{micros:16.3f}" for micros in times))


if __name__ == "__main__":
    if sys.argv[1:] == ["--rank"]:
        print(" ".join(str(micros) for size in SIZES for micros in times_for(size)) + "\n", end="")
    elif len(sys.argv) == 2 and Path(sys.argv[1]).is_dir():
        compare(Path(sys.argv[1]).resolve())
    else:
        sys.exit(__doc__)
