//! Every `RANKWIRE_` environment variable, in one table. None is needed for a right or a fast run.

mod finding;

pub use finding::Finding;

mod table;
mod value;

pub use table::{Settings, TABLE};
pub use value::{Bytes, Choice, GpuOrder, Value};

const PREFIX: &str = "RANKWIRE_";
/// Variables with this prefix pass between Rankwire's own processes and are not settings.
pub const INTERNAL_PREFIX: &str = "RANKWIRE_INTERNAL_";

/// One row of the table.
pub struct Setting {
    pub name: &'static str,
    pub default: &'static str,
    pub accepts: &'static str,
    pub help: &'static str,
    show: fn(&Settings) -> String,
    assign: fn(&mut Settings, &str) -> Option<()>,
}

impl Setting {
    /// The value in force, spelt as the variable would take it.
    pub fn current(&self, settings: &Settings) -> String {
        (self.show)(settings)
    }
}

/// A variable holds a value that its setting does not take.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadSetting(String);

impl Settings {
    /// Reads the process's environment. An empty variable counts as unset.
    pub fn from_env() -> Result<Self, BadSetting> {
        let mut settings = Self::default();
        for (name, value) in variables().filter(|(_, value)| !value.trim().is_empty()) {
            if TABLE.iter().any(|row| row.name == name) {
                settings.set(&name, &value)?;
            }
        }
        Ok(settings)
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), BadSetting> {
        let row = TABLE.iter().find(|row| row.name == name).ok_or_else(|| BadSetting(not_a_setting(name)))?;
        (row.assign)(self, value.trim())
            .ok_or_else(|| BadSetting(format!("{name}={value:?} is not valid: use {}, or unset it", row.accepts)))
    }
}

/// A warning for each `RANKWIRE_` variable in the environment that names no setting.
pub fn misspelt_variables() -> Vec<String> {
    variables()
        .filter(|(name, _)| !name.starts_with(INTERNAL_PREFIX) && TABLE.iter().all(|row| row.name != name))
        .map(|(name, _)| not_a_setting(&name))
        .collect()
}

fn variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .filter(|(name, _)| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
        .map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned()))
}

fn not_a_setting(name: &str) -> String {
    let nearest = TABLE.iter().map(|row| row.name).min_by_key(|known| strsim::damerau_levenshtein(name, known));
    format!("{name} is not a setting; the nearest is {}", nearest.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_is_shown_as_the_table_spells_it() {
        let settings = Settings::default();
        for row in TABLE {
            assert_eq!(row.current(&settings), row.default, "{}", row.name);
        }
    }

    #[test]
    fn a_bad_value_is_quoted_with_the_remedy() {
        let error = Settings::default().set("RANKWIRE_GPU_ORDER", "fast").unwrap_err();
        assert_eq!(error.0, "RANKWIRE_GPU_ORDER=\"fast\" is not valid: use none or default-stream, or unset it");
    }

    #[test]
    fn a_misspelt_name_gets_the_nearest() {
        assert!(not_a_setting("RANKWIRE_EXPLIAN").ends_with("the nearest is RANKWIRE_EXPLAIN"));
    }

    #[test]
    fn sizes_take_units_and_refuse_overflow() {
        assert_eq!(Bytes::parse("64 MiB"), Some(Bytes(64 << 20)));
        assert_eq!(Bytes::parse("3k"), Some(Bytes(3072)));
        assert_eq!(Bytes::parse("99999999999999G"), None);
        assert_eq!(Bytes::parse("-1"), None);
        assert_eq!([0, 1536, 2 << 30].map(|size| Bytes(size).show()), ["0", "1536", "2G"]);
    }
}
