//! Errors, as text for the user.

/// Why a process could not join its job, or lost touch with its launcher.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PmiError(pub(crate) String);

pub type Result<T, E = PmiError> = std::result::Result<T, E>;

/// Says what was being done when a system call failed.
pub trait Context<T> {
    fn context(self, doing: &str) -> Result<T>;
}

impl<T, E: std::fmt::Display + 'static> Context<T> for Result<T, E> {
    fn context(self, doing: &str) -> Result<T> {
        self.map_err(|error| {
            let code = (&error as &dyn std::any::Any).downcast_ref().and_then(std::io::Error::raw_os_error);
            let named =
                code.map(|code| rankwire_os::limits::named(std::io::Error::from_raw_os_error(code)).to_string());
            PmiError(format!("{doing}: {}", named.unwrap_or_else(|| error.to_string())))
        })
    }
}
