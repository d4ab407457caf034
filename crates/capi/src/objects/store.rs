//! The objects behind handles, and counted references to them. Requests have a table of their own.
//!
//! An object outlives its handle while a call or another object refers to it, so a thread may free a communicator
//! that another is waiting on. The tables are touched only by a thread that holds an [`Mpi`], and no borrow of one
//! leaves this file.

use std::any::Any;
use std::cell::UnsafeCell;
use std::ops::Deref;
use std::rc::Rc;

use rankwire_engine::{Error, Result};

use super::table::{Table, invalid};
use super::{Handle, Holds, Kind, Object};
use crate::abi::Abi;
use crate::args::{Arg, FromArg, IntoArg};
use crate::context::Mpi;

struct WithPayload<P: ?Sized> {
    object: Object,
    payload: P,
}

struct Entry {
    shared: Rc<WithPayload<dyn Any>>,
    /// Where `shared` points. Asking it would cost a look at its vtable.
    address: *const (),
    /// How many times the handle must be freed.
    uses: usize,
    /// How many [`Pin`]s keep it working after that.
    pins: usize,
}

impl Entry {
    fn new(shared: Rc<WithPayload<dyn Any>>) -> Self {
        Self { address: Rc::as_ptr(&shared).cast(), shared, uses: 1, pins: 0 }
    }
}

struct Tables([UnsafeCell<Table<Entry>>; Kind::COUNT]);

// SAFETY: only the one thread that holds an `Mpi` touches the tables or the objects.
unsafe impl Sync for Tables {}

static TABLES: Tables = Tables([const { UnsafeCell::new(Table::new()) }; Kind::COUNT]);

/// # Safety
/// The thread holds an [`Mpi`], and the borrow ends before any other code of this crate runs.
#[inline(always)]
unsafe fn table(kind: Kind) -> &'static mut Table<Entry> {
    // SAFETY: the caller's promise makes this the only borrow.
    unsafe { &mut *TABLES.0[kind as usize].get() }
}

/// # Safety
/// The thread holds an [`Mpi`].
#[inline(always)]
unsafe fn find(kind: Kind, handle: Handle) -> Option<AnyRef> {
    // SAFETY: the caller's promise, and the borrow ends here.
    unsafe { table(kind) }.get(kind, handle).map(|entry| AnyRef(entry.shared.clone()))
}

/// An object of any kind.
#[derive(Clone)]
pub struct AnyRef(Rc<WithPayload<dyn Any>>);

/// An object of kind `K`. It dereferences to its payload.
pub struct Ref<K: Holds>(Rc<WithPayload<K::Payload>>);

impl<K: Holds> Ref<K> {
    fn new(handle: Handle, payload: K::Payload) -> Self {
        Self(Rc::new(WithPayload { object: Object::new(K::KIND, handle), payload }))
    }

    /// Makes an object, with a handle that the program must free.
    pub fn create(mpi: &Mpi, payload: K::Payload) -> Self {
        let made = Self::new(mpi.abi.null(K::KIND), payload);
        if K::KIND == Kind::File {
            made.object().errhandler.replace(mpi.default_file_errhandler());
        }
        made.share(mpi)
    }

    pub(crate) fn predefine(_: &Mpi, name: &str, handle: Handle, payload: K::Payload) -> Self {
        let made = Self::new(handle, payload);
        made.object().name.replace(name.into());
        // SAFETY: the thread holds an `Mpi`, and the borrow ends here.
        unsafe { table(K::KIND) }.insert_predefined(K::KIND, handle, Entry::new(made.0.clone()));
        made
    }

    #[inline(always)]
    pub fn find(_: &Mpi, handle: Handle) -> Option<Self> {
        // SAFETY: the thread holds an `Mpi`.
        unsafe { Self::resolve(handle) }
    }

    /// # Safety
    /// The thread holds an [`Mpi`].
    #[inline(always)]
    unsafe fn resolve(handle: Handle) -> Option<Self> {
        // SAFETY: only a `Ref<K>` fills the table of `K::KIND`, so the payload has this type.
        unsafe { find(K::KIND, handle).map(|any| Self(Rc::from_raw(Rc::into_raw(any.0).cast()))) }
    }

    /// The payload, without counting a reference.
    ///
    /// # Safety
    /// The thread holds an [`Mpi`], and the borrow ends before it leaves the gate or frees an object.
    #[inline(always)]
    pub(crate) unsafe fn peek<'a>(handle: Handle) -> Option<&'a K::Payload> {
        // SAFETY: the caller's promise keeps the object alive, and its type is as in `resolve`.
        unsafe { Some(&(*table(K::KIND).get(K::KIND, handle)?.address.cast::<WithPayload<K::Payload>>()).payload) }
    }

    /// Gives the program one more handle to free: the same one if it is still alive.
    pub fn share(&self, _: &Mpi) -> Self {
        // SAFETY: the thread holds an `Mpi`, and the borrow ends here.
        let table = unsafe { table(K::KIND) };
        let same = |entry: &&mut Entry| std::ptr::addr_eq(Rc::as_ptr(&entry.shared), Rc::as_ptr(&self.0));
        match table.get(K::KIND, self.handle()).filter(same) {
            Some(entry) => entry.uses += 1,
            None => self.object().handle.set(table.insert(K::KIND, Entry::new(self.0.clone()))),
        }
        self.clone()
    }

    #[inline(always)]
    pub fn object(&self) -> &Object {
        &self.0.object
    }

    #[inline(always)]
    pub fn handle(&self) -> Handle {
        self.0.object.handle.get()
    }

    pub fn pin(&self, _: &Mpi) -> Option<Pin> {
        // SAFETY: the thread holds an `Mpi`, and the borrow ends here.
        unsafe { table(K::KIND) }.get(K::KIND, self.handle())?.pins += 1;
        Some(Pin(self.erased()))
    }

    pub fn erased(&self) -> AnyRef {
        AnyRef(self.0.clone())
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Mpi {
    pub(crate) fn find(&self, kind: Kind, handle: Handle) -> Option<AnyRef> {
        // SAFETY: the thread holds an `Mpi`.
        unsafe { find(kind, handle) }
    }

    /// Undoes one `create` or `share`, deleting the attributes first if it is the last.
    pub fn free<K: Holds>(&mut self, reference: &Ref<K>) -> Result<()> {
        let object = reference.object();
        if !object.is_predefined() {
            return self.release_object(object);
        }
        // The calls that return these give a predefined handle or a new one, and the program frees both alike.
        if matches!(K::KIND, Kind::Errhandler | Kind::Group) {
            return Ok(());
        }
        let name = self.abi.predefined(K::KIND).find(|row| row.1 == reference.handle()).map_or("it", |row| row.0);
        Err(Error::new(K::KIND.error_class(), format!("{name} is predefined, and cannot be freed")))
    }

    /// As [`free`](Self::free), for predefined objects too.
    pub(crate) fn release_object(&mut self, object: &Object) -> Result<()> {
        let (kind, handle) = (object.kind, object.handle.get());
        // SAFETY: the thread holds an `Mpi`, and the borrow ends here.
        if let Some(entry) = unsafe { table(kind) }.get(kind, handle).filter(|entry| entry.uses > 1) {
            entry.uses -= 1;
            return Ok(());
        }
        self.delete_attributes(object)?;
        // SAFETY: the thread holds an `Mpi`.
        unsafe { let_go(kind, handle, |entry| entry.uses = 0) };
        Ok(())
    }
}

/// Removes the entry if `change` leaves nothing to keep it.
///
/// # Safety
/// The thread holds an [`Mpi`].
unsafe fn let_go(kind: Kind, handle: Handle, change: fn(&mut Entry)) {
    // SAFETY: the caller's promise. The entry, whose payload may hold pins, is dropped after the borrow has ended.
    let table = unsafe { table(kind) };
    let Some(entry) = table.get(kind, handle) else { return };
    change(entry);
    if entry.uses + entry.pins == 0 {
        drop(table.remove(kind, handle));
    }
}

/// Keeps a handle working, for the sake of a callback that will be passed it.
pub struct Pin(AnyRef);

impl Drop for Pin {
    fn drop(&mut self) {
        // SAFETY: like every reference to an object, this is dropped only inside the gate.
        unsafe { let_go(self.0.kind, self.0.handle.get(), |entry| entry.pins -= 1) }
    }
}

impl<K: Holds> Clone for Ref<K> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Holds> Deref for Ref<K> {
    type Target = K::Payload;

    #[inline(always)]
    fn deref(&self) -> &K::Payload {
        &self.0.payload
    }
}

impl Deref for AnyRef {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.0.object
    }
}

impl FromArg for Handle {
    #[inline(always)]
    unsafe fn from_arg(arg: Arg) -> Result<Self> {
        Ok(Self(arg.raw as u32))
    }
}

impl IntoArg for Handle {
    const IS_HANDLE: bool = true;

    #[inline(always)]
    fn into_raw(self, _: &Abi) -> i64 {
        self.0.into()
    }
}

impl<K: Holds> FromArg for Ref<K> {
    #[inline(always)]
    unsafe fn from_arg(Arg { abi, raw, parameter, .. }: Arg) -> Result<Self> {
        let handle = Handle(raw as u32);
        // SAFETY: the caller holds an `Mpi`.
        unsafe { Self::resolve(handle) }.ok_or_else(|| invalid(abi, K::KIND, parameter.name, handle))
    }

    #[inline(always)]
    fn is_null(arg: Arg) -> bool {
        Handle(arg.raw as u32) == arg.abi.null(K::KIND)
    }
}

impl<K: Holds> IntoArg for Ref<K> {
    const IS_HANDLE: bool = true;

    fn into_raw(self, abi: &Abi) -> i64 {
        self.handle().into_raw(abi)
    }
}

impl<K: Holds> IntoArg for Option<Ref<K>> {
    const IS_HANDLE: bool = true;

    fn into_raw(self, abi: &Abi) -> i64 {
        self.map_or(abi.null(K::KIND), |object| object.handle()).into_raw(abi)
    }
}

impl FromArg for AnyRef {
    unsafe fn from_arg(Arg { abi, raw, parameter, .. }: Arg) -> Result<Self> {
        let (kind, handle) = (parameter.kind.expect("the parameter is a handle"), Handle(raw as u32));
        // SAFETY: the caller holds an `Mpi`.
        unsafe { find(kind, handle) }.ok_or_else(|| invalid(abi, kind, parameter.name, handle))
    }

    /// Only the null file stands for something: the error handler of files that are not open.
    fn is_null(arg: Arg) -> bool {
        arg.parameter.kind == Some(Kind::File) && Handle(arg.raw as u32) == arg.abi.FILE_NULL
    }
}

impl FromArg for super::Info {
    unsafe fn from_arg(arg: Arg) -> Result<Self> {
        // SAFETY: the caller's promise is passed on.
        Ok(unsafe { Option::<super::InfoRef>::from_arg(arg) }?.map(|info| info.borrow().clone()).unwrap_or_default())
    }
}
