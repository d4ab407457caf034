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
    stall_check: bool = "on", "RANKWIRE_STALL_CHECK",
        "Report ranks that wait for long, and end a job that can never finish.";
    unmatched_limit: Bytes = "128M", "RANKWIRE_UNMATCHED_LIMIT",
        "How much unmatched message data a rank holds before senders must wait.";
    single_copy: Choice = "auto", "RANKWIRE_SINGLE_COPY",
        "Copy large messages straight between processes; auto does so where it measures faster.";
    gpu: bool = "on", "RANKWIRE_GPU",
        "Look for GPU buffers. Off treats every pointer as host memory.";
    gpu_order: GpuOrder = "none", "RANKWIRE_GPU_ORDER",
        "With default-stream, every call on a GPU buffer waits for the default stream first.";
    gpu_ipc: bool = "on", "RANKWIRE_GPU_IPC",
        "Map other ranks' GPU memory.";
    gpu_peer: bool = "on", "RANKWIRE_GPU_PEER",
        "Copy and read directly between different GPUs.";
    gpu_register: bool = "on", "RANKWIRE_GPU_REGISTER",
        "Pin shared host memory, so that the GPU copies to and from it directly.";
    gpu_kernels: bool = "on", "RANKWIRE_GPU_KERNELS",
        "Reduce and pack on the GPU.";
    gpu_idle_mappings: Bytes = "4G", "RANKWIRE_GPU_IDLE_MAPPINGS",
        "How much of other ranks' GPU memory stays mapped while no message uses it.";
    ssh: String = "ssh", "RANKWIRE_SSH",
        "The command, with its options, that starts ranks on other hosts.";
    host_timeout: u32 = "20", "RANKWIRE_HOST_TIMEOUT",
        "Seconds of silence after which another host counts as lost.";
}
