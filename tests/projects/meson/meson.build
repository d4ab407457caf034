project('sum', 'c', 'cpp')

executable('sum_c', '../sum.c', dependencies: dependency('mpi', language: 'c'))
executable('sum_cpp', '../sum.cpp', dependencies: dependency('mpi', language: 'cpp'))
