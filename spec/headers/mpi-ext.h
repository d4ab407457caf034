/* Rankwire's answers to the questions that programs put to Open MPI's <mpi-ext.h>. */
#ifndef RANKWIRE_MPI_EXT_H
#define RANKWIRE_MPI_EXT_H

#include <mpi.h>

/* Every build takes CUDA and ROCm buffers. MPIX_Query_cuda_support() and MPIX_Query_rocm_support() say whether this
 * machine has the driver for them. */
#define MPIX_CUDA_AWARE_SUPPORT 1
#define MPIX_ROCM_AWARE_SUPPORT 1
#define OMPI_HAVE_MPI_EXT_CUDA 1
#define OMPI_HAVE_MPI_EXT_ROCM 1

#endif
