//! Attributes, alike on communicators, datatypes and windows. Callbacks may change the very attributes that are being
//! copied or deleted, so no borrow lasts across one. Each attribute holds a use of its key's handle, which therefore
//! works until the last attribute with that key is gone.

use rankwire_engine::Result;

use super::{Holds, KeyvalRef, Kind, Object, Ref, kind};
use crate::args::Callback;
use crate::context::Mpi;

/// `MPI_COMM_DUP_FN` and its relatives in the standard ABI.
const DUP_SENTINEL: i64 = 1;

pub struct Keyval {
    pub kind: Kind,
    pub copy: Option<Callback>,
    pub delete: Option<Callback>,
    pub extra_state: i64,
}

impl Holds for kind::Keyval {
    type Payload = Keyval;
}

/// The value of a predefined attribute.
pub enum Preset {
    /// The program gets this as the pointer.
    Value(i64),
    /// The program gets a pointer to this, which it reads as an `int` or an `MPI_Aint`.
    Stored(i64),
}

#[derive(Default)]
pub(super) struct Attributes {
    /// In the order of their setting.
    set: Vec<(KeyvalRef, i64)>,
    /// Boxed, since the program keeps pointers to them.
    presets: Vec<(i32, Box<Preset>)>,
}

impl<K: Holds> Ref<K> {
    pub fn preset(&self, key: i32, value: Preset) {
        let presets = &mut self.object().attributes.borrow_mut().presets;
        match presets.iter_mut().find(|(own, _)| *own == key) {
            Some((_, place)) => **place = value,
            None => presets.push((key, Box::new(value))),
        }
    }
}

impl Object {
    pub(crate) fn preset_value(&self, key: i32) -> Option<i64> {
        let presets = &mut self.attributes.borrow_mut().presets;
        Some(match &mut *presets.iter_mut().find(|(own, _)| *own == key)?.1 {
            Preset::Value(value) => *value,
            Preset::Stored(value) => Callback::pointer_to(value),
        })
    }

    pub(crate) fn attribute(&self, key: &KeyvalRef) -> Option<i64> {
        self.attributes.borrow().set.iter().find(|(own, _)| own.is_same(key)).map(|(_, value)| *value)
    }

    fn callback_subject(&self, key: &KeyvalRef) -> (i64, i64) {
        (self.handle.get().0.into(), (key.handle().0 as i32).into())
    }
}

impl Mpi {
    pub(crate) fn set_attribute(&mut self, object: &Object, key: &KeyvalRef, value: i64) -> Result<()> {
        let key = key.share(self);
        if let Err(error) = self.delete_attribute(object, &key) {
            return self.free(&key).and(Err(error));
        }
        object.attributes.borrow_mut().set.push((key, value));
        Ok(())
    }

    /// The attribute stays if its callback fails.
    pub(crate) fn delete_attribute(&mut self, object: &Object, key: &KeyvalRef) -> Result<()> {
        let Some(value) = object.attribute(key) else { return Ok(()) };
        if let Some(delete) = key.delete {
            let (handle, number) = object.callback_subject(key);
            let code = delete.call(self, &[handle, number, value, key.extra_state]);
            self.check_callback(code, "an attribute's delete callback")?;
        }
        let removed = object.attributes.borrow_mut().set.extract_if(.., |(own, _)| own.is_same(key)).next();
        removed.map_or(Ok(()), |(key, _)| self.free(&key))
    }

    /// Deletes the newest first, as the standard asks of `MPI_COMM_SELF`.
    pub(crate) fn delete_attributes(&mut self, object: &Object) -> Result<()> {
        let newest = || object.attributes.borrow().set.last().map(|(key, _)| key.clone());
        while let Some(key) = newest() {
            self.delete_attribute(object, &key)?;
        }
        Ok(())
    }

    /// Runs the copy callbacks for a duplicate. If one fails, the caller frees `new`.
    pub fn copy_attributes<K: Holds>(&mut self, old: &Ref<K>, new: &Ref<K>) -> Result<()> {
        let attributes = old.object().attributes.borrow().set.clone();
        for (key, value) in attributes {
            let Some(copy) = key.copy else { continue };
            let (mut copied, mut keep) = (value, i32::from(copy.address() == DUP_SENTINEL));
            if keep == 0 {
                let (handle, number) = old.object().callback_subject(&key);
                let (copied, keep) = (Callback::pointer_to(&mut copied), Callback::pointer_to(&mut keep));
                let code = copy.call(self, &[handle, number, key.extra_state, value, copied, keep]);
                self.check_callback(code, "an attribute's copy callback")?;
            }
            if keep != 0 {
                self.set_attribute(new.object(), &key, copied)?;
            }
        }
        Ok(())
    }
}
