//! The small pieces that flags' values are made of.

use rankwire_pmi::MAX_RANKS;

pub fn count(text: &str) -> Result<u32, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_RANKS).contains(count));
    count.ok_or_else(|| format!("{text:?} is not a whole number from 1 to {MAX_RANKS}"))
}

pub fn switch(text: &str) -> Result<bool, String> {
    match &*text.to_lowercase() {
        "" | "t" | "true" | "yes" | "on" | "enabled" => Ok(true),
        "f" | "false" | "no" | "off" | "disabled" => Ok(false),
        other => other.parse::<i64>().map(|number| number != 0).map_err(|_| format!("{text:?} is not true or false")),
    }
}

/// The one of `known`, which spaces part, that `word` is or alone begins, in any case.
pub fn keyword(word: &str, known: &'static str) -> Result<&'static str, String> {
    let word = word.to_lowercase();
    let begun: Vec<_> = known.split(' ').filter(|name| word.len() > 1 && name.starts_with(&word)).collect();
    match begun[..] {
        [only] => Ok(only),
        _ => begun
            .into_iter()
            .find(|name| *name == word)
            .ok_or_else(|| format!("{word:?} is not supported; use one of {}", known.replace(' ', ", "))),
    }
}

/// `key=value`, or a key alone with an empty value.
pub fn setting<'a>(word: &'a str, known: &'static str) -> Result<(&'static str, &'a str), String> {
    let (key, value) = word.split_once('=').unwrap_or((word, ""));
    Ok((keyword(key, known)?, value))
}
