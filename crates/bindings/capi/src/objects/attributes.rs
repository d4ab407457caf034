//! Attributes, alike on communicators, datatypes and windows. Callbacks may change the very attributes that are being
//! copied or deleted, so no borrow lasts across one. Each attribute pins its key's handle, which therefore works until
//! the last attribute with that key is gone, however often the program frees it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use rankwire_engine::Result;

use super::kinds::{Holds, kind};
use super::store::{Object, Pinned, Ref};
use crate::abi::Abi;
use crate::args::{Callback, Passed};
use crate::context::Mpi;
use crate::handle::Kind;

type KeyvalRef = Ref<kind::Keyval>;

/// `MPI_COMM_DUP_FN` and its relatives in the standard ABI.
const DUP_SENTINEL: i64 = 1;

pub struct Keyval {
    pub kind: Kind,
    pub copy: Option<Callback>,
    pub delete: Option<Callback>,
    pub extra_state: i64,
    /// Made by `MPI_Keyval_create`, whose Fortran callbacks take default integers.
    pub is_deprecated: bool,
}

/// An attribute's value. Fortran reads either kind as an integer, and C as a pointer.
#[derive(Clone)]
pub enum Attribute {
    /// Set by C.
    Pointer(i64),
    /// Set by Fortran. C gets its address, so it does not move.
    Integer(Rc<i64>),
}

impl Attribute {
    pub fn set_by(abi: &Abi, value: i64) -> Self {
        if abi.fortran { Self::Integer(Rc::new(value)) } else { Self::Pointer(value) }
    }

    pub fn read_by(&self, abi: &Abi) -> i64 {
        match self {
            Self::Pointer(pointer) => *pointer,
            Self::Integer(integer) if abi.fortran => **integer,
            Self::Integer(integer) => Rc::as_ptr(integer).expose_provenance() as i64,
        }
    }
}

impl Holds for kind::Keyval {
    type Payload = Keyval;
}

#[derive(Default)]
struct Attributes {
    /// By serial number, which rises in the order of their setting.
    set: BTreeMap<u64, (Pinned<kind::Keyval>, Attribute)>,
    /// By the key's handle.
    serials: BTreeMap<u32, u64>,
}

impl Attributes {
    fn insert(&mut self, key: Pinned<kind::Keyval>, value: Attribute) {
        // The old value's delete callback may have set the attribute again.
        self.remove(&key);
        let serial = self.set.last_key_value().map_or(0, |(last, _)| last + 1);
        self.serials.insert(key.handle().0, serial);
        self.set.insert(serial, (key, value));
    }

    fn remove(&mut self, key: &KeyvalRef) {
        if let Some(serial) = self.serials.remove(&key.handle().0) {
            self.set.remove(&serial);
        }
    }
}

impl Object {
    fn attributes(&self) -> Rc<RefCell<Attributes>> {
        self.extension()
    }

    pub(crate) fn attribute(&self, key: &KeyvalRef) -> Option<Attribute> {
        let attributes = self.attributes();
        let attributes = attributes.borrow();
        attributes.serials.get(&key.handle().0).map(|serial| attributes.set[serial].1.clone())
    }

    fn callback_subject(&self, callback: Callback, key: &KeyvalRef) -> (i64, i64) {
        (callback.abi.encode(self.kind, self.handle.get()), (key.handle().0 as i32).into())
    }
}

impl Mpi {
    pub(crate) fn set_attribute(&mut self, object: &Object, key: &KeyvalRef, value: Attribute) -> Result<()> {
        let key = key.pinned();
        self.delete_attribute(object, &key)?;
        object.attributes().borrow_mut().insert(key, value);
        Ok(())
    }

    /// The attribute stays if its callback fails.
    pub(crate) fn delete_attribute(&mut self, object: &Object, key: &KeyvalRef) -> Result<()> {
        let Some(value) = object.attribute(key) else { return Ok(()) };
        if let Some(delete) = key.delete {
            let (handle, number) = object.callback_subject(delete, key);
            let code =
                delete.call(self, &[handle, number, value.read_by(delete.abi), key.extra_state].map(Passed::Value));
            self.check_callback(delete, code, "an attribute's delete callback")?;
        }
        object.attributes().borrow_mut().remove(key);
        Ok(())
    }

    /// Deletes the newest first, as the standard asks of `MPI_COMM_SELF`.
    pub(crate) fn delete_attributes(&mut self, object: &Object) -> Result<()> {
        let Some(attributes) = object.existing_extension::<RefCell<Attributes>>() else { return Ok(()) };
        let newest = || attributes.borrow().set.last_key_value().map(|(_, (key, _))| key.clone());
        while let Some(key) = newest() {
            self.delete_attribute(object, &key)?;
        }
        Ok(())
    }

    /// Runs the copy callbacks for a duplicate. If one fails, the caller frees `new`.
    pub fn copy_attributes<K: Holds>(&mut self, old: &Ref<K>, new: &Ref<K>) -> Result<()> {
        let attributes: Vec<_> = old.object().attributes().borrow().set.values().cloned().collect();
        for (key, value) in attributes {
            let Some(copy) = key.copy else { continue };
            if let Some(copied) = self.copy_attribute(old.object(), &key, copy, value)? {
                self.set_attribute(new.object(), &key, copied)?;
            }
        }
        Ok(())
    }

    fn copy_attribute(
        &mut self,
        old: &Object,
        key: &KeyvalRef,
        copy: Callback,
        value: Attribute,
    ) -> Result<Option<Attribute>> {
        if copy.address == DUP_SENTINEL {
            return Ok(Some(value));
        }
        let ((handle, number), given) = (old.callback_subject(copy, key), value.read_by(copy.abi));
        let (mut copied, mut keep) = (given, 0);
        let inputs = [handle, number, key.extra_state, given].map(Passed::Value);
        let code =
            copy.call(self, &[&inputs[..], &[Passed::pointer_to(&mut copied), Passed::pointer_to(&mut keep)]].concat());
        self.check_callback(copy, code, "an attribute's copy callback")?;
        let copied = if key.is_deprecated && copy.abi.fortran { (copied as i32).into() } else { copied };
        // An unchanged value keeps its language, whichever the callback's is.
        Ok((keep != 0).then(|| if copied == given { value } else { Attribute::set_by(copy.abi, copied) }))
    }
}
