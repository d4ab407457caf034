//! Objects as arguments and results, and freeing them.

use rankwire_engine::{Error, Result};

use super::info::Info;
use super::kinds::{Holds, kind};
use super::store::{AnyRef, Object, Ref, find};
use crate::args::{Arg, FromArg, IntoArg, Out};
use crate::context::Mpi;
use crate::handle::{Handle, Kind};

impl<K: Holds> FromArg for Ref<K> {
    #[inline(always)]
    unsafe fn from_arg(Arg { abi, raw, parameter, .. }: Arg) -> Result<Self> {
        let handle = abi.decode(K::KIND, raw);
        // SAFETY: the caller holds an `Mpi`.
        unsafe { Self::resolve(handle) }.ok_or_else(|| K::KIND.invalid(parameter.name, handle))
    }

    #[inline(always)]
    fn is_null(arg: Arg) -> bool {
        arg.abi.decode(K::KIND, arg.raw) == K::KIND.null()
    }
}

impl<K: Holds> IntoArg for Ref<K> {
    const IS_HANDLE: bool = true;

    fn into_raw(self, place: Arg) -> i64 {
        self.handle().into_raw(place)
    }
}

impl<K: Holds> IntoArg for Option<Ref<K>> {
    const IS_HANDLE: bool = true;

    fn into_raw(self, place: Arg) -> i64 {
        self.map_or(K::KIND.null(), |object| object.handle()).into_raw(place)
    }
}

impl FromArg for AnyRef {
    unsafe fn from_arg(Arg { abi, raw, parameter, .. }: Arg) -> Result<Self> {
        let kind = parameter.kind.expect("the parameter is a handle");
        let handle = abi.decode(kind, raw);
        // SAFETY: the caller holds an `Mpi`.
        unsafe { find(kind, handle) }.ok_or_else(|| kind.invalid(parameter.name, handle))
    }

    /// Only the null file stands for something: the error handler of files that are not open.
    fn is_null(arg: Arg) -> bool {
        arg.parameter.kind == Some(Kind::File) && arg.abi.decode(Kind::File, arg.raw) == Handle::FILE_NULL
    }
}

impl FromArg for Info {
    unsafe fn from_arg(arg: Arg) -> Result<Self> {
        // SAFETY: both types suit the same parameters.
        let info = unsafe { Option::<Ref<kind::Info>>::from_arg(arg) }?;
        Ok(info.map(|info| info.borrow().clone()).unwrap_or_default())
    }
}

impl<K: Holds> Out<Ref<K>> {
    pub fn set_null(&self) -> Result<()> {
        self.cast().set(K::KIND.null())
    }

    /// Frees the handle and stores the null one. The object lives on for as long as something uses it.
    pub fn free(&self, mpi: &mut Mpi) -> Result<Ref<K>> {
        let object = self.get(mpi)?;
        mpi.free(&object)?;
        self.set_null()?;
        Ok(object)
    }
}

impl Mpi {
    /// Undoes one `create` or `share`, deleting the attributes first if it is the last.
    pub fn free<K: Holds>(&mut self, reference: &Ref<K>) -> Result<()> {
        if !reference.object().is_predefined() {
            return self.release_object(reference.object());
        }
        // The calls that return these give a predefined handle or a new one, and the program frees both alike.
        if matches!(K::KIND, Kind::Errhandler | Kind::Group) {
            return Ok(());
        }
        let name = K::KIND.name_of(reference.handle()).unwrap_or("it");
        Err(Error::new(K::KIND.error_class(), format!("{name} is predefined, and cannot be freed")))
    }

    /// As [`free`](Self::free), for predefined objects too.
    pub fn release_object(&mut self, object: &Object) -> Result<()> {
        if !self.is_shared(object) {
            self.delete_attributes(object)?;
        }
        self.release_handle(object);
        Ok(())
    }
}
