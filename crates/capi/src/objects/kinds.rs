//! The kinds of object that have handles.

use rankwire_engine::ErrorClass;

use super::Ref;

/// Says what the objects of one kind hold. The chapter that makes them implements it, so there is one payload a kind.
pub trait Holds: IsKind {
    type Payload: 'static;
}

pub trait IsKind: 'static {
    const KIND: Kind;
}

macro_rules! kinds {
    ($($kind:ident $noun:literal $class:ident $($reference:ident)?,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind { $($kind,)* }

        /// Each kind that has a [`Ref`], as a type.
        pub mod kind {
            $($(
                #[doc = concat!("What a `", stringify!($reference), "` refers to.")]
                pub enum $kind {}
                impl super::IsKind for $kind {
                    const KIND: super::Kind = super::Kind::$kind;
                }
            )?)*
        }

        $($(pub type $reference = Ref<kind::$kind>;)?)*

        impl Kind {
            pub(super) const COUNT: usize = [$($noun),*].len();
            pub(super) const ALL: [Self; Self::COUNT] = [$(Self::$kind),*];

            pub fn noun(self) -> &'static str {
                match self { $(Self::$kind => $noun,)* }
            }

            /// The class of the error for a bad handle.
            pub fn error_class(self) -> ErrorClass {
                match self { $(Self::$kind => ErrorClass::$class,)* }
            }
        }
    };
}

kinds! {
    Comm "communicator" Comm CommRef,
    Datatype "datatype" Type TypeRef,
    Errhandler "error handler" Errhandler ErrhandlerRef,
    File "file" File FileRef,
    Group "group" Group GroupRef,
    Info "info object" Info InfoRef,
    Keyval "attribute key" Keyval KeyvalRef,
    Message "message" Request MessageRef,
    Op "operator" Op OpRef,
    Request "request" Request,
    Session "session" Session SessionRef,
    Stream "stream" Arg StreamRef,
    Win "window" Win WinRef,
}
