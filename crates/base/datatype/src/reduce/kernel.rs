//! The one reduction loop, compiled for each instruction set, and [`Reducer`], which calls it.

use super::operators::Operator;
use super::{environment, table};
use crate::{Basic, Op};

/// Folds `count` elements of the inputs, of which there are at least two, into every output.
pub type Kernel = unsafe fn(inputs: &[*const u8], outputs: &[*mut u8], count: usize);

/// An operator bound to an element kind and to this CPU's widest instructions. It works on the **packed** form, where
/// a `MPI_DOUBLE_INT` is 12 bytes; pointers need no alignment.
///
/// Results are defined to the bit, so that every CPU and GPU agrees, whatever floating-point mode the program has set.
/// For `left op right`:
/// - Integers wrap.
/// - Logical operators take any value but zero as true, NaN included, and give 0 or 1.
/// - `MAX` is `right > left ? right : left`, and `MIN` the same with `<`. So the left one is kept when either is NaN,
///   and of two zeros.
/// - Floats round to nearest-even at each step and keep subnormals; nothing is fused. 16-bit floats are computed in
///   `f32` and rounded back at each step.
/// - A complex product is `(ac - bd, ad + bc)`, with no rescue of infinities.
/// - A float or complex part that comes out of `MAX`, `MIN`, `SUM` or `PROD` as NaN is the positive quiet NaN with no
///   payload: `0x7e00`, `0x7fc0` (bfloat16), `0x7fc00000`, `0x7ff8000000000000`.
/// - `MAXLOC` gives the right pair, unchanged, if its value is greater, or equal with a smaller index; otherwise the
///   left. `MINLOC` likewise.
/// - `REPLACE` gives the right, and `NO_OP` the left.
#[derive(Clone, Copy, Debug)]
pub struct Reducer {
    kernel: Kernel,
    /// Kernel elements in one of `basic`.
    scale: u8,
    op: Op,
    basic: Basic,
}

impl Reducer {
    /// `None` if the operator means nothing for this kind.
    #[inline]
    pub fn new(op: Op, basic: Basic) -> Option<Reducer> {
        Reducer::with(op, basic, Instructions::best())
    }

    pub(super) fn with(op: Op, basic: Basic, instructions: Instructions) -> Option<Reducer> {
        table::choose(op, basic, instructions).map(|(kernel, scale)| Reducer { kernel, scale: scale as u8, op, basic })
    }

    #[inline]
    pub fn op(&self) -> Op {
        self.op
    }

    #[inline]
    pub fn basic(&self) -> Basic {
        self.basic
    }

    /// A number below 16. Two reducers of one operator have the same one exactly if they give the same bytes, as a sum
    /// does for signed and unsigned integers.
    #[inline]
    pub fn arithmetic(&self) -> u8 {
        table::arithmetic(self.op, self.basic)
    }

    /// `out[i] = left[i] op right[i]` for `count` elements.
    ///
    /// # Safety
    /// As for [`fold`](Self::fold).
    #[inline]
    pub unsafe fn apply(&self, left: *const u8, right: *const u8, out: *mut u8, count: usize) {
        // SAFETY: each of the three arrays holds `count` elements.
        unsafe { self.fold(&[left, right], &[out], count) }
    }

    /// `((inputs[0] op inputs[1]) op inputs[2])...` for `count` elements, written to every output in one pass over
    /// memory. A single input is copied.
    ///
    /// # Safety
    /// Each pointer is valid for `count * basic.size()` bytes. An output is either exactly an input, or overlaps none.
    ///
    /// # Panics
    /// If there is no input.
    #[inline]
    pub unsafe fn fold(&self, inputs: &[*const u8], outputs: &[*mut u8], count: usize) {
        if let [only] = *inputs {
            for &out in outputs.iter().filter(|&&out| count > 0 && out.cast_const() != only) {
                // SAFETY: both arrays hold that many bytes, and `out` is not the input.
                unsafe { out.copy_from_nonoverlapping(only, count * self.basic.size() as usize) }
            }
        } else {
            // SAFETY: each array holds `count` elements, and the kernel was chosen for this CPU.
            let mut run = || unsafe { (self.kernel)(inputs, outputs, count * self.scale as usize) };
            if environment::is_default_for(self.basic) { run() } else { environment::with_default(&mut run) }
        }
    }
}

/// An instruction set that this CPU has. The baseline is SSE2 or NEON.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Instructions {
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Instructions {
    #[inline]
    pub fn best() -> Instructions {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            let wide = is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512vl");
            return if wide { Instructions::Avx512 } else { Instructions::Avx2 };
        }
        Instructions::Baseline
    }

    #[inline(always)]
    pub fn kernel<T: Copy, O: Operator<T>, const LANES: usize>(self) -> Kernel {
        match self {
            Instructions::Baseline => vectorised::<T, O, LANES>,
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => avx2::<T, O, LANES>,
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => avx512::<T, O, LANES>,
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn avx2<T: Copy, O: Operator<T>, const LANES: usize>(inputs: &[*const u8], outputs: &[*mut u8], count: usize) {
    // SAFETY: the arrays are passed on unchanged; only the instruction set differs.
    unsafe { vectorised::<T, O, LANES>(inputs, outputs, count) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512bw,avx512dq,avx512vl")]
unsafe fn avx512<T: Copy, O: Operator<T>, const LANES: usize>(inputs: &[*const u8], outputs: &[*mut u8], count: usize) {
    // SAFETY: the arrays are passed on unchanged; only the instruction set differs.
    unsafe { vectorised::<T, O, LANES>(inputs, outputs, count) }
}

#[inline(always)]
unsafe fn vectorised<T: Copy, O: Operator<T>, const LANES: usize>(
    inputs: &[*const u8],
    outputs: &[*mut u8],
    count: usize,
) {
    let whole = count - count % LANES;
    // SAFETY: the two ranges make up the caller's elements.
    unsafe {
        match (inputs, outputs) {
            _ if whole == 0 => {}
            // The usual form gets a loop of its own, with its pointers in registers.
            (&[left, right], &[out]) => steps::<T, O, LANES>(&[left, right], &[out], 0, whole),
            _ => steps::<T, O, LANES>(inputs, outputs, 0, whole),
        }
        steps::<T, O, 1>(inputs, outputs, whole, count);
    }
}

/// For elements that vector instructions do not help.
pub unsafe fn scalar<T: Copy, O: Operator<T>>(inputs: &[*const u8], outputs: &[*mut u8], count: usize) {
    // SAFETY: every offset stays below `count` elements, which each array holds.
    unsafe { steps::<T, O, 1>(inputs, outputs, 0, count) }
}

/// Folds elements `at..end`, `LANES` at a time. Each step reads all its inputs before it writes, which is what lets an
/// output be an input.
#[inline(always)]
unsafe fn steps<T: Copy, O: Operator<T>, const LANES: usize>(
    inputs: &[*const u8],
    outputs: &[*mut u8],
    mut at: usize,
    end: usize,
) {
    let [first, rest @ ..] = inputs else { panic!("a fold needs an input") };
    while at < end {
        // SAFETY: `at + LANES <= end`, within every buffer, and any bits are a `T`.
        unsafe {
            let mut lanes = first.cast::<T>().add(at).cast::<[T; LANES]>().read_unaligned();
            for input in rest {
                let right = input.cast::<T>().add(at).cast::<[T; LANES]>().read_unaligned();
                for lane in 0..LANES {
                    lanes[lane] = O::combine(lanes[lane], right[lane]);
                }
                keep_rounds_apart();
            }
            for lane in &mut lanes {
                *lane = O::finish(*lane);
            }
            for output in outputs {
                output.cast::<T>().add(at).cast::<[T; LANES]>().write_unaligned(lanes);
                keep_rounds_apart();
            }
        }
        at += LANES;
    }
}

/// Stops the compiler from vectorising the loops around it. Their rounds are whole vectors already, and it would work
/// across them with AVX-512's gathers, thirty times slower.
#[inline(always)]
fn keep_rounds_apart() {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("", options(nomem, nostack, preserves_flags)) }
}
