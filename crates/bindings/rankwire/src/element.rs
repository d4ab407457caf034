//! The types that a message can hold. Padding never travels, so the bytes are those of the matching C datatype.

use rankwire_datatype::{Datatype, Named};
use rankwire_engine::{Engine, Result};
use std::any::TypeId;
use std::cell::RefCell;
use std::collections::HashMap;

/// A type that can be sent: a number, an array of elements, or a `#[repr(C)]` struct that derives this trait.
///
/// ```
/// #[derive(Clone, Copy, rankwire::Element)]
/// #[repr(C)]
/// struct Particle {
///     position: [f64; 3],
///     kind: u8,
/// }
/// ```
///
/// A field is refused if it is an address, or if some bits are not a value of it:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, rankwire::Element)]
/// #[repr(C)]
/// struct Named(&'static str);
/// ```
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, rankwire::Element)]
/// #[repr(C)]
/// struct Flag(bool);
/// ```
///
/// So are an enum, and a struct whose layout the compiler may choose:
///
/// ```compile_fail
/// #[derive(Clone, Copy, rankwire::Element)]
/// #[repr(C)]
/// enum Side { Left, Right }
/// ```
/// ```compile_fail
/// #[derive(Clone, Copy, rankwire::Element)]
/// struct Pair(u8, u32);
/// ```
///
/// # Safety
/// Implement it only by deriving it. Any bits in the runs that it lists must make a value of the type.
pub unsafe trait Element: Copy + Send + Sync + 'static {
    /// The size without padding.
    #[doc(hidden)]
    const DATA_SIZE: usize = size_of::<Self>();

    /// Gives `visit` the offset and length of each run of bytes that are not padding, in order.
    #[doc(hidden)]
    fn data_runs(offset: usize, visit: &mut dyn FnMut(usize, usize)) {
        visit(offset, size_of::<Self>());
    }
}

// SAFETY: an array is its elements, end to end.
unsafe impl<T: Element, const N: usize> Element for [T; N] {
    const DATA_SIZE: usize = N * T::DATA_SIZE;

    fn data_runs(offset: usize, visit: &mut dyn FnMut(usize, usize)) {
        if has_padding::<T>() {
            (0..N).for_each(|index| T::data_runs(offset + index * size_of::<T>(), visit));
        } else {
            visit(offset, size_of::<Self>());
        }
    }
}

pub(crate) const fn has_padding<T: Element>() -> bool {
    T::DATA_SIZE != size_of::<T>()
}

#[derive(Default)]
struct Datatypes(RefCell<HashMap<TypeId, Datatype>>);

pub(crate) fn datatype_of<T: Element>(engine: &mut Engine) -> Result<Datatype> {
    let known = engine.extension::<Datatypes>();
    if let Some(datatype) = known.0.borrow().get(&TypeId::of::<T>()) {
        return Ok(datatype.clone());
    }
    let mut runs = (Vec::new(), Vec::new());
    T::data_runs(0, &mut |offset, len| runs.extend([(len as i64, offset as i64)]));
    let datatype = Datatype::named(Named::Byte).hindexed(&runs.0, &runs.1)?.resized(0, size_of::<T>() as i64)?;
    known.0.borrow_mut().insert(TypeId::of::<T>(), datatype.clone());
    Ok(datatype)
}
