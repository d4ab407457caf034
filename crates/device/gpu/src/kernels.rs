//! The kernels in `kernels/`: their names, their code, and their arguments as the source lays them out.

use std::ffi::CString;

use bytemuck::{Pod, Zeroable};

use crate::driver::{Context, Driver, Function, Module, Program};
use crate::error::Result;

/// What `kernels/all.cu` includes.
static SOURCE: &str = concat!(
    include_str!("../kernels/platform.cu"),
    include_str!("../kernels/copy.cu"),
    include_str!("../kernels/reduce.cu"),
    include_str!("../kernels/measure.cu"),
    include_str!("../kernels/team.cu"),
    include_str!("../kernels/resident.cu"),
    include_str!("../kernels/stream.cu"),
    include_str!("../kernels/stream_transfer.cu"),
    include_str!("../kernels/stream_lane.cu"),
    include_str!("../kernels/stream_channel.cu"),
    include_str!("../kernels/stream_proxy.cu"),
    include_str!("../kernels/stream_supervisor.cu"),
    include_str!("../kernels/stream_messages.cu"),
    include_str!("../kernels/stream_collective.cu"),
    include_str!("../kernels/entry.cu"),
);

macro_rules! kernels {
    ($($(#[$doc:meta])* $kernel:ident = $part:literal,)*) => {
        /// One kernel, in a module of its own. The arguments shown are each 64 bits wide.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Kernel {
            $($(#[$doc])* $kernel,)*
        }

        impl Kernel {
            pub const ALL: &[Kernel] = &[$(Self::$kernel),*];

            pub fn program(self) -> Program {
                let (part, ptx) = match self {
                    $(Self::$kernel => ($part, include_str!(concat!("../kernels/ptx/", $part, ".ptx"))),)*
                };
                Program { ptx, source: SOURCE, part }
            }
        }
    };
}

kernels! {
    /// `(to, from, count)`: copies 64-bit words.
    CopyWords = "copy_words",
    /// `(from, count, total)`: adds 64-bit words to the one at `total`, wrapping.
    SumWords = "sum_words",
    /// `(table, mask, lookups, read_only, total)`: for each `i` below `lookups`, adds the 32-bit entry
    /// `(i * 2654435761 >> 7) & mask` to the 64-bit word at `total`, through the read-only cache if asked.
    TableLookup = "table_lookup",
    Repack = "repack",
    CopyMany = "copy_many",
    Resident = "resident",
    /// rankwire-stream has the arguments of these two.
    StreamMessages = "stream_messages",
    StreamCollective = "stream_collective",
    ReduceInt8 = "reduce_int8",
    ReduceInt16 = "reduce_int16",
    ReduceInt32 = "reduce_int32",
    ReduceInt64 = "reduce_int64",
    ReduceF16 = "reduce_f16",
    ReduceBf16 = "reduce_bf16",
    ReduceF32 = "reduce_f32",
    ReduceF64 = "reduce_f64",
    MultiplyComplexF16 = "multiply_complex_f16",
    MultiplyComplexF32 = "multiply_complex_f32",
    MultiplyComplexF64 = "multiply_complex_f64",
    LocateI16I32 = "locate_i16_i32",
    LocateI32I32 = "locate_i32_i32",
    LocateI64I32 = "locate_i64_i32",
    LocateF32I32 = "locate_f32_i32",
    LocateF64I32 = "locate_f64_i32",
    LocateF32F32 = "locate_f32_f32",
    LocateF64F64 = "locate_f64_f64",
}

impl Kernel {
    /// In a block of a kernel whose threads wait: its `THREADS`.
    pub(crate) fn threads(self) -> u32 {
        if self == Self::StreamMessages { 256 } else { 512 }
    }

    /// Compiles the kernel for a device. Any grid covers all of its work.
    pub fn load(self, driver: &dyn Driver, context: Context) -> Result<(Module, Function)> {
        let program = self.program();
        let name = CString::new(format!("rankwire_{}", program.part)).unwrap_or_default();
        let module = driver.load(context, &program)?;
        Ok((module, driver.function(module, &name)?))
    }
}

/// First in the arguments of the kernels that copy and reduce.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Signal {
    pub word: u64,
    pub value: u64,
    pub counter: u64,
    pub blocks: u64,
}

/// The first word is the address of the words if they do not fit in the rest.
pub(crate) type Words<const N: usize> = [u64; N];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct End {
    pub base: u64,
    pub offset: u64,
    pub layout: Words<25>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Repack {
    pub signal: Signal,
    pub to: End,
    pub from: End,
    pub units: u64,
    pub unit: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct CopyJob {
    pub from: u64,
    pub len: u64,
    pub first: u16,
    pub end: u16,
    pub alignment: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct CopyMany {
    pub signal: Signal,
    pub jobs: [CopyJob; 32],
    pub targets: [u64; 64],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Reduce {
    pub signal: Signal,
    pub len: u64,
    pub wide: u64,
    pub op: u32,
    pub signed: u32,
    pub inputs: u32,
    pub outputs: u32,
    pub addresses: Words<33>,
}
