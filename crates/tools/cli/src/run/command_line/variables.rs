//! The flags that decide the ranks' variables.

use super::flags::Variable;
use crate::control::Inherit;
use crate::run::options::{Options, Part};
use rankwire_settings::{INTERNAL_PREFIX, Settings, TABLE};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

pub fn split_assignment(word: &OsStr) -> (&OsStr, Option<&OsStr>) {
    let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    (halves.next().unwrap_or_default(), halves.next())
}

pub fn apply(flag: Variable, values: &[OsString], options: &mut Options, part: &mut Part) -> Result<(), String> {
    let for_all = match flag {
        // As in Open MPI, one before the first program is for all of them.
        Variable::Export | Variable::Extend { .. } => options.parts.is_empty(),
        Variable::Set { for_all }
        | Variable::Only { for_all }
        | Variable::Nothing { for_all }
        | Variable::Everything { for_all }
        | Variable::Unset { for_all } => for_all,
    };
    let (variables, inherit) = match for_all {
        true => (&mut options.variables, &mut options.inherit),
        false => (&mut part.program.variables, &mut part.program.inherit),
    };
    let text = values.first().map(|value| value.to_string_lossy()).unwrap_or_default();
    match flag {
        Variable::Export | Variable::Set { .. } => {
            variables.extend(exported(&values.join(OsStr::new("=")), &mut options.warnings)?);
        }
        Variable::Only { .. } => {
            variables.extend(text.split(',').flat_map(|name| matching(name.as_ref())));
            inherit.get_or_insert(Inherit::OnThisHost);
        }
        Variable::Nothing { .. } => *inherit = Some(Inherit::Nothing),
        Variable::Everything { .. } => *inherit = Some(Inherit::All),
        Variable::Unset { .. } => {
            let names = text.split(',').flat_map(|name| matching(name.as_ref()).map(|it| it.0).chain([name.into()]));
            variables.extend(names.map(|name| (name, None)));
        }
        Variable::Extend { at_front } => {
            let (name, separator) =
                text.strip_suffix(']').and_then(|text| text.split_once('[')).unwrap_or((&text, ":"));
            let set = variables.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.clone());
            let mut parts = Vec::from_iter(set.unwrap_or_else(|| std::env::var_os(name)).filter(|old| !old.is_empty()));
            parts.insert(if at_front { 0 } else { parts.len() }, values[1].clone());
            variables.push((name.into(), Some(parts.join(OsStr::new(separator)))));
        }
    }
    Ok(())
}

/// The launcher's own variables that `NAME` or `NAME*` stands for.
fn matching(name: &OsStr) -> impl Iterator<Item = (OsString, Option<OsString>)> {
    let start = name.as_bytes().strip_suffix(b"*");
    let chosen = move |known: &OsStr| start.map_or(known == name, |start| known.as_bytes().starts_with(start));
    std::env::vars_os().filter(move |(known, _)| chosen(known)).map(|(name, value)| (name, Some(value)))
}

/// The variables that `NAME`, `NAME*` or `NAME=VALUE` stands for.
pub fn exported(word: &OsStr, warnings: &mut Vec<String>) -> Result<Vec<(OsString, Option<OsString>)>, String> {
    let (name, Some(value)) = split_assignment(word) else { return Ok(matching(word).collect()) };
    let text = name.to_string_lossy();
    if text.is_empty() {
        return Err(format!("{word:?} names no variable"));
    }
    if text.starts_with("RANKWIRE_") && !text.starts_with(INTERNAL_PREFIX) && !value.is_empty() {
        match Settings::default().set(&text, &value.to_string_lossy()) {
            Err(error) if TABLE.iter().any(|row| row.name == text) => return Err(error.to_string()),
            misspelt => warnings.extend(misspelt.err().map(|warning| warning.to_string())),
        }
    }
    Ok(vec![(name.into(), Some(value.into()))])
}
