//! The record of a choice that was made at run time, for `--explain` and `rankwire doctor`.

/// Whether a capability works, and why. `S` names what it was tried on: a peer, or a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding<S> {
    pub capability: &'static str,
    /// `None` if the finding is about the whole process.
    pub subject: Option<S>,
    pub works: bool,
    pub reason: String,
    /// What is used instead.
    pub fallback: Option<&'static str>,
    /// What would make it work.
    pub remedy: Option<&'static str>,
}

impl<S> Finding<S> {
    pub fn works(capability: &'static str, subject: Option<S>, reason: impl Into<String>) -> Self {
        Self { capability, subject, works: true, reason: reason.into(), fallback: None, remedy: None }
    }

    pub fn fails(
        capability: &'static str,
        subject: Option<S>,
        reason: impl Into<String>,
        fallback: &'static str,
    ) -> Self {
        Self { works: false, fallback: Some(fallback), ..Self::works(capability, subject, reason) }
    }
}
