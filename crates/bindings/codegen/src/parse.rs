//! From the table's lines to the model.

use std::path::{Path, PathBuf};

use crate::model::{Constant, Direction, Function, Meaning, Parameter, Spec, Value, unprefixed};

const FLAGS: [&str; 18] = [
    "private",
    "any_type_if_empty",
    "large",
    "nonblocking",
    "persistent",
    "enqueue",
    "anytime",
    "lockless",
    "tool",
    "refuses",
    "hot",
    "returns",
    "errors",
    "by",
    "with",
    "fast",
    "only",
    "variadic",
];

/// The folder that holds the table.
pub(crate) fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(3).expect("this crate is three folders deep").join("spec")
}

/// A file, by its path from that folder.
pub fn read(path: impl AsRef<Path>) -> String {
    let path = folder().join(path);
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

impl Spec {
    pub fn load() -> Self {
        let list = |name| folder().join(name).read_dir().expect("spec/ has its folders").flatten();
        let mut paths: Vec<_> = ["", "constants", "functions"].into_iter().flat_map(list).map(|it| it.path()).collect();
        paths.sort();
        let mut spec = Self::default();
        for path in paths.iter().filter(|path| path.extension().is_some_and(|ending| ending == "txt")) {
            spec.add_lines(&read(path)).unwrap_or_else(|fault| panic!("{}: {fault}", path.display()));
        }
        spec
    }

    fn add_lines(&mut self, text: &str) -> Result<(), String> {
        let mut constants_type = None;
        for (index, line) in text.lines().enumerate() {
            let content = line.split('#').next().unwrap_or_default().trim_end();
            if !content.is_empty() && self.add_line(content, &mut constants_type).is_none() {
                return Err(format!("line {} does not follow spec/README.md: {line}", index + 1));
            }
        }
        Ok(())
    }

    fn add_line<'a>(&mut self, line: &'a str, constants_type: &mut Option<&'a str>) -> Option<()> {
        match line.split_once(' ').unwrap_or((line, "")) {
            ("constants", c_type) => *constants_type = Some(c_type),
            ("", row) => self.constants.push(constant(row, (*constants_type)?)?),
            (keyword @ ("meaning" | "handle"), row) => {
                let [name, c_type, other, last] = row.split('|').map(str::trim).collect::<Vec<_>>().try_into().ok()?;
                let other = (!other.is_empty()).then(|| other.to_owned());
                let (mpich_handle, large_c_type) = if keyword == "handle" { (other, None) } else { (None, other) };
                let object_size = last.parse().ok();
                let error_class = if last.is_empty() || keyword == "handle" { "ARG" } else { last }.into();
                let meaning = Meaning { c_type: c_type.into(), large_c_type, mpich_handle, object_size, error_class };
                self.meanings.insert(name.into(), meaning);
            }
            ("group", row) => self.groups.push(function(row)?),
            ("callback", row) => {
                let callback = function(row)?;
                let meaning = Meaning {
                    c_type: format!("{} *", callback.name),
                    large_c_type: callback.has("large").then(|| format!("{}_c *", callback.name)),
                    mpich_handle: None,
                    object_size: None,
                    error_class: "ARG".into(),
                };
                self.meanings.insert(unprefixed(&callback.name).to_lowercase(), meaning);
                self.callbacks.push(callback);
            }
            _ => self.functions.extend(function(line)?.forms()),
        }
        Some(())
    }
}

fn constant(row: &str, c_type: &str) -> Option<Constant> {
    let mut words = row.split_whitespace();
    let (name, values) = (words.next()?.into(), words.map(value).collect::<Option<Vec<_>>>()?);
    Some(Constant { name, c_type: c_type.into(), values: values.try_into().ok()? })
}

fn value(text: &str) -> Option<Value> {
    let number = |text: &str| text.strip_prefix("0x").map_or(text.parse(), |hex| i64::from_str_radix(hex, 16)).ok();
    Some(match text.split_once(':') {
        Some(("extern", held)) => Value::Variable(number(held)?),
        Some((object, integer)) => Value::Object(object.into(), number(integer)?),
        None if text == "-" => Value::Absent,
        None if text.starts_with(char::is_alphabetic) => Value::Function(text.into()),
        None if text.starts_with('(') => Value::Unlisted(number(text[1..].strip_suffix(')')?)?),
        None => Value::Number(number(text)?),
    })
}

fn function(line: &str) -> Option<Function> {
    let (name, rest) = line.split_once('(')?;
    let (parameters, flags) = rest.split_once(')')?;
    let parameters = parameters.split(',').filter(|text| !text.is_empty()).map(parameter).collect::<Option<_>>()?;
    let flags = flags.split_whitespace().map(|flag| {
        let (flag, value) = flag.split_once('=').unwrap_or((flag, ""));
        FLAGS.contains(&flag).then(|| (flag.into(), value.into()))
    });
    Some(Function { name: name.into(), parameters, flags: flags.collect::<Option<_>>()?, form: None })
}

fn parameter(text: &str) -> Option<Parameter> {
    let (name, rest) = text.split_once(':').map_or((None, text), |(name, rest)| (Some(name.trim()), rest));
    let (direction, meaning) = match rest.split_whitespace().collect::<Vec<_>>()[..] {
        [meaning] => (None, meaning),
        ["in", meaning] => (Some(Direction::In), meaning),
        ["out", meaning] => (Some(Direction::Out), meaning),
        ["inout", meaning] => (Some(Direction::InOut), meaning),
        _ => return None,
    };
    let (meaning, array) = meaning.strip_suffix("[]").map_or((meaning, false), |element| (element, true));
    Some(Parameter { name: name.unwrap_or(meaning).into(), meaning: meaning.into(), direction, array })
}

#[cfg(test)]
mod tests {
    use super::Spec;

    #[test]
    fn a_bad_line_is_quoted_with_its_number() {
        for bad in ["MPI_X(a: sideways int)", "MPI_X(int) lagre", "  MPI_Y 1 2 3", "meaning x | int", "MPI_X(int"] {
            let fault = Spec::default().add_lines(&format!("# fine\n{bad}\n")).unwrap_err();
            assert!(fault.starts_with("line 2 ") && fault.ends_with(bad), "{fault}");
        }
    }
}
