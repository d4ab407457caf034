cmake_minimum_required(VERSION 3.10)
project(sum C CXX)

find_package(MPI 3.1 REQUIRED COMPONENTS C CXX)

add_executable(sum_c ../sum.c)
target_link_libraries(sum_c MPI::MPI_C)
add_executable(sum_cpp ../sum.cpp)
target_link_libraries(sum_cpp MPI::MPI_CXX)

enable_testing()
add_test(NAME sum COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 3 $<TARGET_FILE:sum_c>)
set_tests_properties(sum PROPERTIES PASS_REGULAR_EXPRESSION "Rankwire: 3")
