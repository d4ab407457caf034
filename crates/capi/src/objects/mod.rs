//! Handles, and what every object has whatever its kind: a name, attributes and an error handler.

mod attributes;
mod info;
mod kinds;
#[allow(unsafe_code)]
mod store;
mod table;

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub use attributes::{Keyval, Preset};
pub use info::Info;
pub use kinds::*;
pub use store::{AnyRef, Ref};
pub use table::{Handle, KIND_SHIFT, SLOT_BITS, Table, exhausted, invalid};

pub struct Object {
    pub(crate) kind: Kind,
    /// The last handle that it had, which is stale once the program has freed it.
    pub(crate) handle: Cell<Handle>,
    pub(crate) name: RefCell<String>,
    /// `None` until one is set or inherited.
    pub(crate) errhandler: RefCell<Option<ErrhandlerRef>>,
    /// The session that it derives from, if any.
    session: RefCell<Option<AnyRef>>,
    attributes: RefCell<attributes::Attributes>,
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
            attributes: RefCell::default(),
            extensions: RefCell::default(),
        }
    }

    pub fn is_predefined(&self) -> bool {
        self.handle.get().is_predefined(self.kind)
    }

    pub fn session(&self) -> Option<AnyRef> {
        self.session.borrow().clone()
    }

    /// State that a chapter keeps on another chapter's object, made on first use.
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
    pub fn set_errhandler(&self, errhandler: ErrhandlerRef) {
        self.object().errhandler.replace(Some(errhandler));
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
