//! Each kind of object as a type.

use crate::handle::Kind;

/// Says what the objects of one kind hold. The module that makes them implements it, so there is one payload a kind.
pub trait Holds: IsKind {
    type Payload: 'static;
}

pub trait IsKind: 'static {
    const KIND: Kind;
}

pub mod kind {
    macro_rules! kinds {
        ($($kind:ident)*) => {$(
            pub enum $kind {}
            impl super::IsKind for $kind {
                const KIND: super::Kind = super::Kind::$kind;
            }
        )*};
    }

    kinds!(Comm Datatype Errhandler File Group Info Keyval Message Op Session Stream Win);
}
