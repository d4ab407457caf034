//! The objects that handles stand for, and what every one has whatever its kind: a name, attributes and an error
//! handler.

#[allow(unsafe_code)]
mod arguments;
mod attributes;
mod info;
mod kinds;
#[allow(unsafe_code)]
mod store;
mod table;

pub use attributes::{Attribute, Keyval};
pub use info::Info;
pub use kinds::{Holds, kind};
pub use store::{AnyRef, Object, Pinned, Ref};
pub use table::Table;

pub type CommRef = Ref<kind::Comm>;
pub type ErrhandlerRef = Ref<kind::Errhandler>;
pub type FileRef = Ref<kind::File>;
pub type GroupRef = Ref<kind::Group>;
pub type InfoRef = Ref<kind::Info>;
pub type KeyvalRef = Ref<kind::Keyval>;
pub type MessageRef = Ref<kind::Message>;
pub type OpRef = Ref<kind::Op>;
pub type SessionRef = Ref<kind::Session>;
pub type StreamRef = Ref<kind::Stream>;
pub type TypeRef = Ref<kind::Datatype>;
pub type WinRef = Ref<kind::Win>;
