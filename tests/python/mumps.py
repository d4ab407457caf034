"""Solves a Poisson problem in one dimension with MUMPS, which calls MPI from Fortran while PETSc calls it from C."""
from petsc4py import PETSc

SIZE = 3000
matrix = PETSc.Mat().createAIJ([SIZE, SIZE], nnz=(3, 2))
for row in range(*matrix.getOwnershipRange()):
    for column in range(max(row - 1, 0), min(row + 2, SIZE)):
        matrix[row, column] = 2 if row == column else -1
matrix.assemble()

expected, known = matrix.createVecs()
expected.set(1)
matrix.mult(expected, known)
solver, found = PETSc.KSP().create(), expected.duplicate()
solver.setOperators(matrix)
solver.setType("preonly")
solver.pc.setType("lu")
solver.pc.setFactorSolverType("mumps")
solver.solve(known, found)
assert (found - expected).norm() < 1e-6
PETSc.Sys.Print(f"solved by {solver.pc.getFactorSolverType()} on {PETSc.COMM_WORLD.size} ranks")
