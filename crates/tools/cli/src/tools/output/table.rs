//! A titled table, which the terminal and the HTML report both show.

use std::fmt::Display;

pub struct Table {
    pub title: String,
    pub header: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
    /// Sentences that follow the rows.
    pub notes: Vec<String>,
}

pub struct Cell {
    pub text: String,
    pub tone: Tone,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Good,
    Warning,
    Bad,
    Faint,
}

impl Cell {
    pub fn toned(text: impl Display, tone: Tone) -> Self {
        Self { text: text.to_string(), tone }
    }

    pub fn new(text: impl Display) -> Self {
        Self::toned(text, Tone::Plain)
    }

    /// A dash stands for what is unknown or does not apply.
    pub fn maybe(text: Option<impl Display>) -> Self {
        text.map_or_else(|| Self::toned("-", Tone::Faint), Self::new)
    }

    pub fn yes_or_no(answer: Option<bool>) -> Self {
        match answer {
            Some(true) => Self::toned("yes", Tone::Good),
            Some(false) => Self::toned("no", Tone::Warning),
            None => Self::maybe(None::<bool>),
        }
    }
}

impl Table {
    pub fn new(title: impl Display, header: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        let header = header.iter().map(|&name| name.into()).collect();
        Self { title: title.to_string(), header, rows: rows.into_iter().collect(), notes: Vec::new() }
    }

    /// A title with a sentence in place of rows.
    pub fn empty(title: impl Display, why: impl Display) -> Self {
        Self::new(title, &[], []).note(why)
    }

    /// A row and a column for each of `gpus`.
    pub fn matrix(title: impl Display, gpus: usize, cell: impl Fn(usize, usize) -> Cell) -> Self {
        let row =
            |from| [Cell::new(format!("GPU{from}"))].into_iter().chain((0..gpus).map(|to| cell(from, to))).collect();
        let header = [String::new()].into_iter().chain((0..gpus).map(|to| format!("GPU{to}"))).collect();
        Self { header, ..Self::new(title, &[], (0..gpus).map(row)) }
    }

    pub fn note(mut self, sentence: impl Display) -> Self {
        self.notes.push(sentence.to_string());
        self
    }

    pub fn to_text(&self, colour: bool) -> String {
        let paint = |text: &str, code: &str| match printable(text) {
            text if colour && !code.is_empty() => format!("\x1b[{code}m{text}\x1b[0m"),
            text => text,
        };
        let header = self.header.iter().map(|name| (name.as_str(), "4")).collect();
        let rows = self.rows.iter().map(|row| row.iter().map(|cell| (cell.text.as_str(), cell.tone.code())).collect());
        let lines: Vec<Vec<_>> = [header].into_iter().chain(rows).filter(|line: &Vec<_>| !line.is_empty()).collect();
        let width = |column: usize| lines.iter().map(|line| line[column].0.chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.header.len()).map(width).collect();

        let mut text = paint(&self.title, "1") + "\n";
        for line in &lines {
            let pad = |((cell, code), width): (&(&str, &str), &usize)| {
                paint(cell, code) + &" ".repeat(width - cell.chars().count())
            };
            text += &format!("  {}\n", line.iter().zip(&widths).map(pad).collect::<Vec<_>>().join("  ").trim_end());
        }
        self.notes.iter().fold(text, |text, note| format!("{text}  {}\n", printable(note)))
    }
}

impl Tone {
    fn code(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Good => "32",
            Self::Warning => "33",
            Self::Bad => "1;31",
            Self::Faint => "2",
        }
    }
}

/// Names come from files and drivers, and must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_control_characters_are_dropped() {
        let table =
            Table::new("T", &["a", "b"], [vec![Cell::new("x\x1b[2J"), Cell::yes_or_no(Some(true))]]).note("End.");
        assert_eq!(table.to_text(false), "T\n  a      b\n  x [2J  yes\n  End.\n");
        assert!(table.to_text(true).contains("x [2J  \x1b[32myes\x1b[0m\n"));
    }
}
