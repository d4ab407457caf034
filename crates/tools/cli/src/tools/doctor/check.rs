//! One line of the doctor's report, and the library's findings in that form.

use rankwire_settings::Finding;
use serde::{Deserialize, Serialize};

use crate::tools::output::{Cell, Table, Tone};

#[derive(Clone, Deserialize, Serialize)]
pub struct Check {
    pub capability: String,
    /// The GPU or the pair that this is about, if it is not the whole machine.
    pub subject: Option<String>,
    pub works: bool,
    pub reason: String,
    /// What is used instead.
    pub fallback: Option<String>,
    /// What would make it work.
    pub remedy: Option<String>,
}

impl Check {
    pub fn new(capability: &str, outcome: Result<String, String>) -> Self {
        let (works, Ok(reason) | Err(reason)) = (outcome.is_ok(), outcome);
        Self { capability: capability.into(), subject: None, works, reason, fallback: None, remedy: None }
    }

    pub fn about(self, subject: impl Into<String>) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }

    /// Kept only if the check failed.
    pub fn otherwise(self, fallback: Option<&str>, remedy: Option<&str>) -> Self {
        let kept = |text: Option<&str>| text.filter(|_| !self.works).map(String::from);
        // A setting that the user has switched off is its own remedy.
        let remedy = if self.reason.ends_with(" is off") { Some("unset that variable") } else { remedy };
        Self { fallback: kept(fallback), remedy: kept(remedy), ..self }
    }

    pub fn of<S>(finding: &Finding<S>, name: impl Fn(&S) -> String) -> Self {
        let Finding { capability, subject, works, reason, fallback, remedy } = finding;
        let check = Self::new(capability, if *works { Ok(reason.clone()) } else { Err(reason.clone()) });
        Self { subject: subject.as_ref().map(name), ..check.otherwise(*fallback, *remedy) }
    }
}

/// A fallback and a remedy each get a line of their own, under the reason.
pub fn table(checks: &[Check]) -> Table {
    let rows = |check: &Check| {
        let name = check
            .subject
            .as_ref()
            .map_or(check.capability.clone(), |subject| format!("{}, {subject}", check.capability));
        let below = |label: &str, text: &Option<String>| {
            Some(vec![Cell::new(""), Cell::new(""), Cell::toned(format!("{label}: {}", text.as_ref()?), Tone::Faint)])
        };
        let first = vec![Cell::new(name), Cell::yes_or_no(Some(check.works)), Cell::new(&check.reason)];
        [Some(first), below("instead", &check.fallback), below("remedy", &check.remedy)].into_iter().flatten()
    };
    Table::new("Capabilities", &["Capability", "Works", "Reason"], checks.iter().flat_map(rows))
}
