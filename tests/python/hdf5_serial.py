"""Checks the file from hdf5_parallel.py with an h5py that has no MPI, and prints the library that wrote it."""

import h5py
import numpy as np

assert not h5py.get_config().mpi
with h5py.File("parallel.h5", "r") as file:
    for name in ["rows", "columns", "chunked", "compressed"]:
        assert (file[name][:] == np.arange(240 * 240).reshape(240, 240)).all(), name
    print(file.attrs["library"].decode())
