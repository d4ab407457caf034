typedef struct MPI_T_enum_t *MPI_T_enum;
typedef struct MPI_T_cvar_handle_t *MPI_T_cvar_handle;
typedef struct MPI_T_pvar_handle_t *MPI_T_pvar_handle;
typedef struct MPI_T_pvar_session_t *MPI_T_pvar_session;
typedef struct MPI_T_event_instance_t *MPI_T_event_instance;
typedef struct MPI_T_event_registration_t *MPI_T_event_registration;
typedef struct MPIX_Shared_array_s *MPIX_Shared_array;
typedef int MPI_T_cb_safety;
typedef int MPI_T_source_order;

/* The names that MPI 2.2 replaced. */
#define MPI_Comm_errhandler_fn MPI_Comm_errhandler_function
#define MPI_File_errhandler_fn MPI_File_errhandler_function
#define MPI_Session_errhandler_fn MPI_Session_errhandler_function
#define MPI_Win_errhandler_fn MPI_Win_errhandler_function
