"""Averages PyTorch tensors over all ranks where they are, on the GPU, as data-parallel training does with gradients.

mpirun -np 2 python torch_tensors.py
"""

import torch
from mpi4py import MPI

comm = MPI.COMM_WORLD
torch.cuda.set_device(comm.rank % torch.cuda.device_count())

weights = torch.full((6000, 4000), float(comm.rank + 1), device="cuda")
comm.Bcast(weights, root=0)
gradient = weights * (2 * comm.rank)
comm.Allreduce(MPI.IN_PLACE, gradient)
gradient /= comm.size

assert (gradient == comm.size - 1).all()
if comm.rank == 0:
    print(f"the mean gradient over {comm.size} ranks is {gradient[-1, -1]:.0f}")
