
/* What MPI_COMM_DUP_FN and its relatives stand for. */
int MPIR_Dup_fn(int object, int key, void *state, void *value, void **copy, int *keep) {
    *copy = value;
    *keep = 1;
    return 0;
}

/* MPICH's own Fortran library reaches into its C library through these. */
#include <stdio.h>
#include <stdlib.h>
#define ONLY_IN_MPICH(name) \
    void name(void) { \
        fputs("rankwire: MPICH's own Fortran or C++ library is loaded on top of Rankwire, and has called " #name \
              ", which only MPICH has. Start the program with Rankwire's mpirun, which loads Rankwire's instead.\n", stderr); \
        exit(1); \
    }
ONLY_IN_MPICH(MPII_Comm_get_attr) ONLY_IN_MPICH(MPII_Type_get_attr) ONLY_IN_MPICH(MPII_Win_get_attr)
ONLY_IN_MPICH(MPII_Comm_set_attr) ONLY_IN_MPICH(MPII_Type_set_attr) ONLY_IN_MPICH(MPII_Win_set_attr)
ONLY_IN_MPICH(MPII_Keyval_set_proxy) ONLY_IN_MPICH(MPII_Grequest_set_lang_f77)
ONLY_IN_MPICH(MPII_Errhandler_set_cxx) ONLY_IN_MPICH(MPII_Op_set_cxx)
