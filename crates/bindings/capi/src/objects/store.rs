//! The objects behind handles, and counted references to them. Requests have a table of their own.
//!
//! An object outlives its handle while a call or another object refers to it, so a thread may free a communicator
//! that another is waiting on. The tables are touched only by a thread that holds an [`Mpi`], and no borrow of one
//! leaves this file.

use std::any::Any;
use std::cell::{Cell, RefCell, UnsafeCell};
use std::ops::Deref;
use std::rc::Rc;

use super::kinds::{Holds, kind};
use super::table::Table;
use crate::context::Mpi;
use crate::handle::{Handle, Kind};

pub struct Object {
    pub(crate) kind: Kind,
    /// The last handle that it had, which is stale once the program has freed it.
    pub(crate) handle: Cell<Handle>,
    pub(crate) name: RefCell<String>,
    /// `None` until one is set or inherited.
    pub(crate) errhandler: RefCell<Option<Pinned<kind::Errhandler>>>,
    /// The session that it derives from, if any.
    session: RefCell<Option<AnyRef>>,
    extensions: RefCell<Vec<Rc<dyn Any>>>,
}

impl Object {
    fn new(kind: Kind, handle: Handle) -> Self {
        Self {
            kind,
            handle: Cell::new(handle),
            name: RefCell::default(),
            errhandler: RefCell::default(),
            session: RefCell::default(),
            extensions: RefCell::default(),
        }
    }

    pub fn is_predefined(&self) -> bool {
        !self.handle.get().is_made(self.kind)
    }

    pub fn session(&self) -> Option<AnyRef> {
        self.session.borrow().clone()
    }

    /// State that one module keeps on another module's object, made on first use.
    pub fn extension<T: Default + 'static>(&self) -> Rc<T> {
        self.existing_extension().unwrap_or_else(|| {
            let made = Rc::<T>::default();
            self.extensions.borrow_mut().push(made.clone());
            made
        })
    }

    pub fn existing_extension<T: 'static>(&self) -> Option<Rc<T>> {
        self.extensions.borrow().iter().find_map(|each| each.clone().downcast().ok())
    }
}

impl<K: Holds> Ref<K> {
    pub fn set_errhandler(&self, errhandler: Ref<kind::Errhandler>) {
        self.object().errhandler.replace(Some(errhandler.pinned()));
    }

    pub fn inherit_errhandler<Parent: Holds>(&self, parent: &Ref<Parent>) {
        self.object().errhandler.replace(parent.object().errhandler.borrow().clone());
        self.inherit_session(parent);
    }

    /// For a group or communicator made from a session, or from something that was.
    pub fn inherit_session<Parent: Holds>(&self, parent: &Ref<Parent>) {
        let is_session = Parent::KIND == Kind::Session;
        self.object().session.replace(if is_session { Some(parent.erased()) } else { parent.object().session() });
    }
}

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
    // SAFETY: the global lock excludes other threads, and this thread's last borrow has ended.
    unsafe { &mut *TABLES.0[kind as usize].get() }
}

/// # Safety
/// The thread holds an [`Mpi`].
#[inline(always)]
pub(super) unsafe fn find(kind: Kind, handle: Handle) -> Option<AnyRef> {
    // SAFETY: the thread holds an `Mpi`, and the borrow ends here.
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
        Self::new(K::KIND.null(), payload).share(mpi)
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
    pub(super) unsafe fn resolve(handle: Handle) -> Option<Self> {
        // SAFETY: only a `Ref<K>` fills the table of `K::KIND`, so the payload has this type.
        unsafe { find(K::KIND, handle).map(|any| Self(Rc::from_raw(Rc::into_raw(any.0).cast()))) }
    }

    /// The payload, without counting a reference.
    ///
    /// # Safety
    /// The thread holds an [`Mpi`], and the borrow ends before it releases the global lock or frees an object.
    #[inline(always)]
    pub(crate) unsafe fn peek<'a>(handle: Handle) -> Option<&'a K::Payload> {
        // SAFETY: the table keeps the object alive until one is freed, and its type is as in `resolve`.
        unsafe { Some(&(*table(K::KIND).get(K::KIND, handle)?.address.cast::<WithPayload<K::Payload>>()).payload) }
    }

    /// False if the object's handle is stale, and has come round to another.
    fn is_in(&self, entry: &Entry) -> bool {
        std::ptr::addr_eq(Rc::as_ptr(&entry.shared), Rc::as_ptr(&self.0))
    }

    /// Gives the program one more handle to free: the same one if it is still alive.
    pub fn share(&self, _: &Mpi) -> Self {
        // SAFETY: the thread holds an `Mpi`, and the borrow ends here.
        let table = unsafe { table(K::KIND) };
        match table.get(K::KIND, self.handle()).filter(|entry| self.is_in(entry)) {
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
        self.add_pin()
    }

    fn add_pin(&self) -> Option<Pin> {
        // SAFETY: a reference to an object is used only under the global lock, and the borrow ends here.
        unsafe { table(K::KIND) }.get(K::KIND, self.handle()).filter(|entry| self.is_in(entry))?.pins += 1;
        Some(Pin(self.erased()))
    }

    pub fn pinned(&self) -> Pinned<K> {
        Pinned { object: self.clone(), _pin: self.add_pin().map(Rc::new) }
    }

    pub fn erased(&self) -> AnyRef {
        AnyRef(self.0.clone())
    }
}

impl Mpi {
    pub(crate) fn find(&self, kind: Kind, handle: Handle) -> Option<AnyRef> {
        // SAFETY: the thread holds an `Mpi`.
        unsafe { find(kind, handle) }
    }

    /// Whether the program must free the object's handle more than once yet.
    pub(super) fn is_shared(&self, object: &Object) -> bool {
        // SAFETY: the thread holds an `Mpi`, and the borrow ends here.
        unsafe { table(object.kind) }.get(object.kind, object.handle.get()).is_some_and(|entry| entry.uses > 1)
    }

    /// Undoes one `create` or `share`.
    pub(super) fn release_handle(&self, object: &Object) {
        // SAFETY: the thread holds an `Mpi`.
        unsafe { update_entry(object.kind, object.handle.get(), |entry| entry.uses = entry.uses.saturating_sub(1)) }
    }
}

/// Removes the entry if `change` leaves nothing to keep it.
///
/// # Safety
/// The thread holds an [`Mpi`].
unsafe fn update_entry(kind: Kind, handle: Handle, change: fn(&mut Entry)) {
    // SAFETY: the thread holds an `Mpi`. The entry, whose payload may hold pins, is dropped after the last use of this.
    let table = unsafe { table(kind) };
    let Some(entry) = table.get(kind, handle) else { return };
    change(entry);
    if entry.uses + entry.pins == 0 {
        drop(table.remove(kind, handle));
    }
}

/// Keeps a handle working after the program has freed it: a callback may be passed it, and in MPICH a copy of it works
/// for as long as anything uses the object.
pub struct Pin(AnyRef);

impl Drop for Pin {
    fn drop(&mut self) {
        // SAFETY: like every reference to an object, this is dropped only under the global lock.
        unsafe { update_entry(self.0.kind, self.0.handle.get(), |entry| entry.pins -= 1) }
    }
}

/// A reference that holds a [`Pin`].
pub struct Pinned<K: Holds> {
    object: Ref<K>,
    _pin: Option<Rc<Pin>>,
}

impl<K: Holds> Clone for Pinned<K> {
    fn clone(&self) -> Self {
        Self { object: self.object.clone(), _pin: self._pin.clone() }
    }
}

impl<K: Holds> Deref for Pinned<K> {
    type Target = Ref<K>;

    fn deref(&self) -> &Ref<K> {
        &self.object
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
