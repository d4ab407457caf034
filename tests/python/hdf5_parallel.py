"""Writes an HDF5 file from every rank, with independent and collective transfers."""

import h5py
import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
grid = np.arange(240 * 240, dtype="f8").reshape(240, 240)
storage = {"columns": {}, "chunked": {"chunks": (50, 70)}, "compressed": {"compression": "gzip"}}

with h5py.File("parallel.h5", "w", driver="mpio", comm=world) as file:
    file.attrs["library"] = np.bytes_(MPI.Get_library_version().split()[0])
    rows = file.create_dataset("rows", grid.shape, "f8")
    rows[rank::size] = grid[rank::size]
    for name, options in storage.items():
        dataset = file.create_dataset(name, grid.shape, "f8", **options)
        with dataset.collective:
            dataset[:, rank::size] = grid[:, rank::size]

with h5py.File("parallel.h5", "r", driver="mpio", comm=world) as file:
    columns, first = file["columns"], size - 1 - rank
    with columns.collective:
        assert (columns[:, first::size] == grid[:, first::size]).all()
