//! Reductions on the GPU.

use bytemuck::Zeroable;
use rankwire_datatype::{Basic, Op, Reducer};

use crate::context::gpu::Gpu;
use crate::context::streams::{Direction, WorkToken};
use crate::copy::launch::{alignment, carry};
use crate::copy::resident::{Job, Jobs, MOST_ADDRESSES};
use crate::error::Result;
use crate::gpus::state::Gpus;
use crate::kernels::{Kernel, Reduce};
use crate::span::Device;

/// The kernel for a valid operator and kind, and the alignment that it needs. `low_bits` has the low bits of every
/// address and of the length.
fn choose(op: Op, basic: Basic, low_bits: u64) -> Option<(Kernel, u64)> {
    use Basic::*;
    if matches!(op, Op::Band | Op::Bor | Op::Bxor) {
        return Some(if low_bits.is_multiple_of(4) { (Kernel::ReduceInt32, 4) } else { (Kernel::ReduceInt8, 1) });
    }
    Some(match if op == Op::Sum { basic.component() } else { basic } {
        I8 | U8 | Bool => (Kernel::ReduceInt8, 1),
        I16 | U16 => (Kernel::ReduceInt16, 2),
        I32 | U32 => (Kernel::ReduceInt32, 4),
        I64 | U64 => (Kernel::ReduceInt64, 8),
        // Logical operators on floats are beyond the standard and rare, so the host does them.
        _ if matches!(op, Op::Land | Op::Lor | Op::Lxor) => return None,
        F16 => (Kernel::ReduceF16, 2),
        Bf16 => (Kernel::ReduceBf16, 2),
        F32 => (Kernel::ReduceF32, 4),
        F64 => (Kernel::ReduceF64, 8),
        ComplexF16 => (Kernel::MultiplyComplexF16, 2),
        ComplexF32 => (Kernel::MultiplyComplexF32, 4),
        ComplexF64 => (Kernel::MultiplyComplexF64, 8),
        I16I32 => (Kernel::LocateI16I32, 2),
        I32I32 => (Kernel::LocateI32I32, 4),
        I64I32 => (Kernel::LocateI64I32, 4),
        F32I32 => (Kernel::LocateF32I32, 4),
        F64I32 => (Kernel::LocateF64I32, 4),
        F32F32 => (Kernel::LocateF32F32, 4),
        F64F64 => (Kernel::LocateF64F64, 8),
        Byte | I128 | LongDouble | F128 | ComplexLongDouble | ComplexF128 | LongDoubleI32 => return None,
    })
}

/// What `combine` in team.cu takes for an operator and kind, if it can do them.
pub fn stream_operator(op: Op, basic: Basic) -> Option<u32> {
    use Kernel::*;
    const KINDS: [Kernel; 15] = [
        ReduceInt8,
        ReduceInt16,
        ReduceInt32,
        ReduceInt64,
        ReduceF16,
        ReduceBf16,
        ReduceF32,
        ReduceF64,
        MultiplyComplexF16,
        MultiplyComplexF32,
        MultiplyComplexF64,
        LocateI32I32,
        LocateF32I32,
        LocateF32F32,
        LocateF64F64,
    ];
    let (kernel, _) = choose(op, basic, 0)?;
    Some(KINDS.iter().position(|&kind| kind == kernel)? as u32 | (op as u32) << 8 | is_signed(basic) << 16)
}

fn is_signed(basic: Basic) -> u32 {
    matches!(basic, Basic::I8 | Basic::I16 | Basic::I32 | Basic::I64).into()
}

impl Gpus {
    /// Whether [`reduce`](Self::reduce) will take this operator and kind at addresses aligned for it.
    pub fn can_reduce(&mut self, device: Device, op: Op, basic: Basic) -> bool {
        let kernel = Reducer::new(op, basic).and_then(|_| choose(op, basic, 0));
        kernel.is_some_and(|(kernel, _)| self.gpu(device).is_ok_and(|gpu| gpu.function(kernel).is_some()))
    }

    /// The same for `ranks` inputs and outputs of `len` bytes, where that needs no kernel to be loaded.
    pub fn can_reduce_at_once(&mut self, device: Device, reducer: &Reducer, ranks: usize, len: usize) -> bool {
        let has_resident = |gpu: &mut Gpu| gpu.resident_for((ranks * len) as u64).is_some();
        2 * ranks <= MOST_ADDRESSES
            && stream_operator(reducer.op(), reducer.basic()).is_some()
            && self.gpu(device).is_ok_and(has_resident)
    }

    /// Starts what [`Reducer::fold`] does, to the bit, on `count` packed elements that the device can reach.
    /// `None` if no kernel can: GPUs have no `long double`, say, and cannot read an element that is not aligned.
    ///
    /// # Safety
    /// As for [`Reducer::fold`], until the token is done.
    pub unsafe fn reduce(
        &mut self,
        device: Device,
        op: Op,
        basic: Basic,
        count: usize,
        inputs: &[usize],
        outputs: &[usize],
    ) -> Result<Option<WorkToken>> {
        let (gpu, len) = (self.gpu(device)?, count as u64 * basic.size());
        let (Some(_), &[first, ..], &[.., last]) = (Reducer::new(op, basic), inputs, inputs) else { return Ok(None) };
        if inputs.len() == 1 || len == 0 || matches!(op, Op::Replace | Op::NoOp) {
            let from = if op == Op::Replace { last } else { first };
            let copies: Vec<_> =
                outputs.iter().filter(|&&to| to != from && len > 0).map(|&to| (to, from, len)).collect();
            // SAFETY: the copies read one input and write the outputs, which the caller keeps.
            return unsafe { gpu.copy_together(&copies) }.map(Some);
        }
        let aligned = alignment(inputs.iter().chain(outputs).fold(0, |bits, &address| bits | address as u64));
        let Some((kernel, unit)) = choose(op, basic, aligned | len).filter(|&(_, unit)| unit <= aligned) else {
            return Ok(None);
        };
        // Loading waits for the device, which a short fold is not worth.
        let must = gpu.loaded(kernel).is_none();
        let job = |_: &Gpu| Some(Jobs::from_iter([Job::new(len, stream_operator(op, basic)?, inputs, outputs)?]));
        // SAFETY: the caller keeps the inputs and outputs.
        if let Some(token) = unsafe { gpu.by_resident(len * inputs.len() as u64, must, job) }? {
            return Ok(Some(token));
        }
        let Some(function) = gpu.function(kernel) else { return Ok(None) };
        let mut arguments = Reduce {
            signal: Zeroable::zeroed(),
            len,
            wide: if aligned == 16 && basic.size().is_power_of_two() { len / 16 } else { 0 },
            op: op as u32,
            signed: is_signed(basic),
            inputs: inputs.len() as u32,
            outputs: outputs.len() as u32,
            addresses: Zeroable::zeroed(),
        };
        let (addresses, mut table) = ([inputs, outputs].concat(), None);
        if !carry(&mut arguments.addresses, bytemuck::cast_slice(&addresses)) {
            let Some(sent) = gpu.send_ahead(Direction::Within, bytemuck::cast_slice(&addresses))? else {
                return Ok(None);
            };
            arguments.addresses[0] = table.insert(sent).address() as u64;
        }
        let items = if arguments.wide > 0 { arguments.wide } else { len / unit };
        // SAFETY: the caller keeps the inputs and outputs, and the stream keeps the table.
        let token = unsafe { gpu.launch(Direction::Within, function, [items, 1], &mut arguments) }?;
        if table.is_some() {
            gpu.streams.afterwards(Direction::Within, move || drop(table));
        }
        Ok(Some(token))
    }
}
