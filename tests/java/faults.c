/* The native methods of Faults.java. They use none of their arguments. */
#include <mpi.h>
#include <stddef.h>

void Java_Faults_start(void) { MPI_Init(NULL, NULL); }

void Java_Faults_end(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
