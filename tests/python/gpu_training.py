"""Data-parallel training as tutorials write it, with no synchronising: every step's summed gradient must be right."""

import torch
from mpi4py import MPI

comm = MPI.COMM_WORLD
torch.cuda.set_device(comm.rank % torch.cuda.device_count())


def batch(rank, step):
    generator = torch.Generator("cuda").manual_seed(1000 * step + rank)
    return torch.randn(8192, 2048, device="cuda", generator=generator)


def gradients(model, data):
    model.zero_grad()
    model(data).square().mean().backward()
    return [parameter.grad for parameter in model.parameters()]


torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(4))).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(8):
    each = [[gradient.clone() for gradient in gradients(model, batch(rank, step))] for rank in range(comm.size)]
    expected = [sum(parts) for parts in zip(*each)]
    summed = gradients(model, batch(comm.rank, step))
    if step % 2:
        MPI.Request.Waitall([comm.Iallreduce(MPI.IN_PLACE, gradient) for gradient in summed])
    else:
        for gradient in summed:
            comm.Allreduce(MPI.IN_PLACE, gradient)
    for got, wanted in zip(summed, expected):
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-9, msg=f"a wrong sum in step {step}")
    optimizer.step()
