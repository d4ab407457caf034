typedef struct MPI_T_enum_t *MPI_T_enum;
typedef struct MPI_T_cvar_handle_t *MPI_T_cvar_handle;
typedef struct MPI_T_pvar_handle_t *MPI_T_pvar_handle;
typedef struct MPI_T_pvar_session_t *MPI_T_pvar_session;
typedef struct MPI_T_event_instance_t *MPI_T_event_instance;
typedef struct MPI_T_event_registration_t *MPI_T_event_registration;
typedef struct MPIX_Shared_array_s *MPIX_Shared_array;
typedef int MPI_T_cb_safety;
typedef int MPI_T_source_order;

/* Every build takes CUDA and ROCm buffers. MPIX_Query_cuda_support() and MPIX_Query_rocm_support() say whether this
 * machine has the driver for them. Open MPI has these in <mpi-ext.h>, which most programs include only for Open MPI. */
#define MPIX_CUDA_AWARE_SUPPORT 1
#define MPIX_ROCM_AWARE_SUPPORT 1
#define OMPI_HAVE_MPI_EXT_CUDA 1
#define OMPI_HAVE_MPI_EXT_ROCM 1

/* The names that MPI 2.2 replaced. */
#define MPI_Comm_errhandler_fn MPI_Comm_errhandler_function
#define MPI_File_errhandler_fn MPI_File_errhandler_function
#define MPI_Session_errhandler_fn MPI_Session_errhandler_function
#define MPI_Win_errhandler_fn MPI_Win_errhandler_function
