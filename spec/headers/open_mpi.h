/* No header with this is installed. It serves the C++ library's source. */
typedef long MPI_Aint;
typedef long long MPI_Count;
typedef long long MPI_Offset;
typedef int MPI_Fint;

typedef struct {
    int MPI_SOURCE;
    int MPI_TAG;
    int MPI_ERROR;
    int MPI_internal;
    long MPI_internal_length;
} MPI_Status, MPI_F08_status;
