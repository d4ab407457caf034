//! Horizontal bars, each in parts.

use super::markup::{svg, svg_text};

const COLOURS: [&str; 3] = ["#3b7dd8", "#3aa675", "#e0731d"];
const ROW: f64 = 20.0;
/// Where the bars start, the longest's length, and the room for the text after it.
const LEFT: f64 = 150.0;
const LENGTH: f64 = 600.0;
const RIGHT: f64 = 110.0;

pub struct Bars<'a> {
    pub title: &'a str,
    /// The names of the parts, unless there is only one.
    pub legend: &'a [&'a str],
    /// The text before each bar, its parts, and the text after it.
    pub rows: Vec<(String, Vec<f64>, String)>,
}

fn block(x: f64, y: f64, width: f64, colour: &str) -> String {
    format!("<rect x=\"{x:.1}\" y=\"{y}\" width=\"{width:.1}\" height=\"14\" style=\"fill:{colour};stroke:none\"/>\n")
}

impl Bars<'_> {
    pub(super) fn to_svg(&self) -> String {
        let longest = self.rows.iter().map(|(_, parts, _)| parts.iter().sum()).fold(f64::MIN_POSITIVE, f64::max);
        let (mut body, mut y) = (String::new(), if self.legend.is_empty() { 0.0 } else { 1.5 * ROW });
        for (index, (name, colour)) in self.legend.iter().zip(COLOURS).enumerate() {
            let x = LEFT + 150.0 * index as f64;
            body += &(block(x, 2.0, 14.0, colour) + &svg_text(x + 20.0, 13.0, "", name));
        }
        for (before, parts, after) in &self.rows {
            let mut x = LEFT;
            for (part, colour) in parts.iter().zip(COLOURS) {
                body += &block(x, y, part / longest * LENGTH, colour);
                x += part / longest * LENGTH;
            }
            body += &(svg_text(LEFT - 8.0, y + 11.0, "end", before) + &svg_text(x + 8.0, y + 11.0, "", after));
            y += ROW;
        }
        svg(LEFT + LENGTH + RIGHT, y, self.title, &body)
    }
}
