"""Solves Poisson's equation with MUMPS and with hypre, and writes the solutions to one file from all ranks."""

import sys

if "--petsc-first" in sys.argv:
    from petsc4py import PETSc
import netCDF4
from mpi4py import MPI
from petsc4py import PETSc

N = 40
world = MPI.COMM_WORLD
matrix = PETSc.Mat().createAIJ([N * N, N * N], nnz=5)
first, last = matrix.getOwnershipRange()
for row in range(first, last):
    matrix[row, row] = 4.0
    for column in (row - N, row + N, row - 1 if row % N else -1, row + 1 if (row + 1) % N else -1):
        if 0 <= column < N * N:
            matrix[row, column] = -1.0
matrix.assemble()
solution, heat = matrix.createVecs()
heat.set(1.0)

report = [MPI.Get_library_version().split()[0]]
with netCDF4.Dataset("solutions.nc", "w", parallel=True, comm=world) as file:
    file.createDimension("cell", N * N)
    for name, method, preconditioner in [("mumps", "preonly", "lu"), ("hypre", "cg", "hypre")]:
        solver = PETSc.KSP().create()
        solver.setOperators(matrix)
        solver.setType(method)
        solver.getPC().setType(preconditioner)
        if name == "mumps":
            solver.getPC().setFactorSolverType("mumps")
        solver.solve(heat, solution)
        report.append(f"{name}: {solver.getIterationNumber()} iterations, norm {solution.norm()!r}")
        variable = file.createVariable(name, "f8", ("cell",))
        variable.set_collective(True)
        variable[first:last] = solution.getArray()

if world.rank == 0:
    with netCDF4.Dataset("solutions.nc") as file:
        report += [f"{name}: sum {float(variable[:].sum())!r}" for name, variable in file.variables.items()]
    print("\n".join(report))
