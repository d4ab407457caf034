//! Reading `spec/fortran/facts.txt`.

use std::sync::LazyLock;

struct Fact {
    name: String,
    subject: String,
    parameter: Option<String>,
}

static FACTS: LazyLock<Vec<Fact>> = LazyLock::new(|| {
    let mut facts = Vec::new();
    for line in rankwire_codegen::read("fortran/facts.txt").lines().filter(|line| !line.starts_with('#')) {
        let Some((name, subjects)) = line.split_once(' ') else { continue };
        for subject in subjects.split_whitespace() {
            let split = subject.strip_suffix(')').and_then(|subject| subject.split_once('('));
            let (subject, parameter) = split.map_or((subject, None), |(function, name)| (function, Some(name.into())));
            facts.push(Fact { name: name.into(), subject: subject.into(), parameter });
        }
    }
    facts
});

fn matches(pattern: &str, name: &str) -> bool {
    match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(end), _) => name.ends_with(end),
        (_, Some(start)) => name.starts_with(start),
        _ => name == pattern,
    }
}

/// Whether `fact` holds for a function or a constant.
pub fn holds(fact: &str, subject: &str) -> bool {
    FACTS.iter().any(|it| it.name == fact && it.parameter.is_none() && matches(&it.subject, subject))
}

pub fn of_parameter(function: &str, parameter: &str) -> Vec<&'static str> {
    let applies = |it: &&Fact| {
        matches(&it.subject, function) && it.parameter.as_ref().is_some_and(|pattern| matches(pattern, parameter))
    };
    FACTS.iter().filter(applies).map(|it| it.name.as_str()).collect()
}
