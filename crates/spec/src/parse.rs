//! From the table's lines to the model.

use crate::{Constant, Direction, Function, Meaning, Parameter, Spec, Value, unprefixed};

const FLAGS: [&str; 13] = [
    "large",
    "nonblocking",
    "persistent",
    "anytime",
    "lockless",
    "tool",
    "refuses",
    "hot",
    "returns",
    "errors",
    "by",
    "only",
    "variadic",
];

impl Spec {
    pub(crate) fn add_lines(&mut self, text: &str) -> Result<(), String> {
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
                let [name, c_type, other, class] = row.split('|').map(str::trim).collect::<Vec<_>>().try_into().ok()?;
                let other = (!other.is_empty()).then(|| other.to_owned());
                let (mpich_handle, large_c_type) = if keyword == "handle" { (other, None) } else { (None, other) };
                let error_class = if class.is_empty() { "ARG" } else { class }.into();
                let meaning = Meaning { c_type: c_type.into(), large_c_type, mpich_handle, error_class };
                self.meanings.insert(name.into(), meaning);
            }
            ("callback", row) => {
                let callback = function(row)?;
                let meaning = Meaning {
                    c_type: format!("{} *", callback.name),
                    large_c_type: callback.has("large").then(|| format!("{}_c *", callback.name)),
                    mpich_handle: None,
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
    let [name, mpich, standard] = row.split_whitespace().collect::<Vec<_>>().try_into().ok()?;
    Some(Constant { name: name.into(), c_type: c_type.into(), values: [value(mpich)?, value(standard)?] })
}

fn value(text: &str) -> Option<Value> {
    Some(match text {
        "-" => Value::Absent,
        _ if text.starts_with("MPI") => Value::Function(text.into()),
        _ if text.starts_with("0x") => Value::Number(i64::from_str_radix(&text[2..], 16).ok()?),
        _ => match text.strip_prefix("extern:") {
            Some(number) => Value::Variable(number.parse().ok()?),
            None => Value::Number(text.parse().ok()?),
        },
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

pub(crate) fn parameter(text: &str) -> Option<Parameter> {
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
    use crate::Spec;

    #[test]
    fn a_bad_line_is_quoted_with_its_number() {
        for bad in ["MPI_X(a: sideways int)", "MPI_X(int) lagre", "  MPI_Y 1 2", "meaning x | int", "MPI_X(int"] {
            let fault = Spec::default().add_lines(&format!("# fine\n{bad}\n")).unwrap_err();
            assert!(fault.starts_with("line 2 ") && fault.ends_with(bad), "{fault}");
        }
    }
}
