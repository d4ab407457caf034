//! The table itself. A row is public surface: once released, its name and values keep working.

use crate::{Bytes, Choice, GpuOrder, Setting, Value};

macro_rules! settings {
    ($($field:ident: $kind:ty = $default:literal, $name:literal, $help:literal;)*) => {
        /// The values in force.
        #[derive(Clone, Debug)]
        pub struct Settings {
            $(#[doc = $help] pub $field: $kind,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: <$kind as Value>::parse($default).expect("the table's defaults are tested"),)* }
            }
        }

        pub static TABLE: &[Setting] = &[$(Setting {
            name: $name,
            default: $default,
            accepts: <$kind as Value>::ACCEPTS,
            help: $help,
            show: |settings| settings.$field.show(),
            assign: |settings, text| <$kind as Value>::parse(text).map(|value| settings.$field = value),
        },)*];
    };
}

settings! {
    explain: bool = "off", "RANKWIRE_EXPLAIN",
        "At the end, print the path that each pair took, why faster ones were ruled out, and the bytes sent.";
    profile: bool = "off", "RANKWIRE_PROFILE",
        "At the end, print where the time in MPI went, and which rank the others waited for.";
    profile_json: String = "", "RANKWIRE_PROFILE_JSON",
        "Write the profile to this file as JSON.";
    profile_html: String = "", "RANKWIRE_PROFILE_HTML",
        "Write the profile to this file as a web page.";
    trace: String = "", "RANKWIRE_TRACE",
        "Write every call and message to this file, in the Chrome trace format.";
    trace_limit: Bytes = "64M", "RANKWIRE_TRACE_LIMIT",
        "The memory for a trace, which the job's ranks share equally. A call or a message's end takes 32 bytes.";
    ranges: bool = "on", "RANKWIRE_RANGES",
        "Under Nsight Systems or rocprof, show each call as an NVTX or ROCTX range.";
    stacks: bool = "on", "RANKWIRE_STACKS",
        "Show where a rank crashed or met a fatal error. Off installs no signal handler.";
    stall_check: bool = "on", "RANKWIRE_STALL_CHECK",
        "Report ranks that wait for long, and end a job that can never finish.";
    unmatched_limit: Bytes = "128M", "RANKWIRE_UNMATCHED_LIMIT",
        "How much unmatched message data a rank holds before senders must wait.";
    single_copy: Choice = "auto", "RANKWIRE_SINGLE_COPY",
        "Copy large messages straight between processes; auto does so where it measures faster.";
    rdma_windows: Choice = "auto", "RANKWIRE_RDMA_WINDOWS",
        "Windows use UCX's put, get and atomics between nodes; auto does so where an adapter performs them.";
    gpu: bool = "on", "RANKWIRE_GPU",
        "Look for GPU buffers. Off treats every pointer as host memory.";
    gpu_order: GpuOrder = "default-stream", "RANKWIRE_GPU_ORDER",
        "A call on a GPU buffer comes after the work in the default stream. With none, it overlaps that work.";
    gpu_ipc: bool = "on", "RANKWIRE_GPU_IPC",
        "Map other ranks' GPU memory.";
    gpu_peer: bool = "on", "RANKWIRE_GPU_PEER",
        "Copy and read directly between different GPUs.";
    gpu_register: bool = "on", "RANKWIRE_GPU_REGISTER",
        "Pin shared host memory, so that the GPU copies to and from it directly.";
    gpu_kernels: bool = "on", "RANKWIRE_GPU_KERNELS",
        "Reduce and pack on the GPU.";
    gpu_idle_mappings: Bytes = "4096G", "RANKWIRE_GPU_IDLE_MAPPINGS",
        "The most of other ranks' GPU memory that stays mapped while no message uses it. Freed memory is unmapped whatever this is.";
    replace_mpi: bool = "on", "RANKWIRE_REPLACE_MPI",
        "The launcher makes programs that were built with MPICH or Open MPI load Rankwire instead.";
    ssh: String = "ssh", "RANKWIRE_SSH",
        "The command, with its options, that starts ranks on other hosts.";
    host_timeout: u32 = "20", "RANKWIRE_HOST_TIMEOUT",
        "Seconds of silence after which another host counts as lost.";
    connect_timeout: u32 = "3600", "RANKWIRE_CONNECT_TIMEOUT",
        "Seconds that MPI_Comm_connect waits to be accepted, unless its timeout hint says otherwise.";
    name_folder: String = "auto", "RANKWIRE_NAME_FOLDER",
        "A folder that all hosts share, through which they find published names. With auto, ~/.cache/rankwire/names.";
    pmix_library: String = "auto", "RANKWIRE_PMIX_LIBRARY",
        "The libpmix to load under a PMIx launcher. With auto, the launcher's own or else libpmix.so.2.";
}
