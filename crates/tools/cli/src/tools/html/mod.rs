//! One self-contained page: no script, and nothing fetched. All text passes through `escape`.

mod bars;
mod chart;
mod drawing;
mod markup;

pub use bars::Bars;
pub use chart::{Chart, Series};
use markup::{escape, range};
use rankwire_topo::Topology;

use super::output::{Cell, Table, Tone};

pub struct Page(String);

impl Page {
    pub fn new(title: &str, subtitle: &str) -> Self {
        let (title, subtitle, style) = (escape(title), escape(subtitle), include_str!("style.css"));
        Self(format!(
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>{title}</title>\n<style>\n{style}</style>\n<h1>{title}</h1><p>{subtitle}</p>\n"
        ))
    }

    pub fn heading(&mut self, text: &str) {
        self.0 += &format!("<h2>{}</h2>\n", escape(text));
    }

    pub fn table(&mut self, table: &Table) {
        self.0 += &render(table, "", |_, _| None);
    }

    /// Tables that open on a click.
    pub fn details(&mut self, summary: &str, tables: &[Table]) {
        if !tables.is_empty() {
            self.0 += &format!("<details><summary>{}</summary>\n", escape(summary));
            tables.iter().for_each(|table| self.table(table));
            self.0 += "</details>\n";
        }
    }

    /// A `Table::matrix` with each cell shaded by its `heat`, the darkest for the highest.
    pub fn heat_map(&mut self, matrix: &Table, heat: impl Fn(usize, usize) -> Option<f64>) {
        let size = matrix.rows.len();
        // A logarithmic scale keeps links apart beside the far faster diagonal.
        let level = |from, to| heat(from, to).filter(|heat| heat.is_normal()).map(f64::ln);
        let levels = (0..size * size).filter_map(|cell| level(cell / size, cell % size));
        let (low, high) = range(levels);
        let shade = |row, column: usize| Some((level(row, column.checked_sub(1)?)? - low) / (high - low).max(1.0));
        self.0 += &render(matrix, if size > 12 { "heat dense" } else { "heat" }, shade);
    }

    pub fn bars(&mut self, bars: &Bars) {
        self.0 += &format!("<h3>{}</h3>{}", escape(bars.title), bars.to_svg());
    }

    pub fn topology(&mut self, topology: &Topology) {
        self.0 += &drawing::topology(topology);
    }

    pub fn charts(&mut self, charts: &[Chart]) {
        let figure = |chart: &Chart| format!("<div><h3>{}</h3>{}</div>\n", escape(&chart.title), chart.to_svg());
        self.0 += &format!(
            "<div class=\"figures\">{}</div>\n",
            charts.iter().filter(|chart| !chart.series.is_empty()).map(figure).collect::<String>()
        );
    }

    pub fn finish(self) -> String {
        self.0 + "</html>\n"
    }
}

/// `shade` gives a cell's darkness, from 0 to 1.
fn render(table: &Table, class: &str, shade: impl Fn(usize, usize) -> Option<f64>) -> String {
    let mut html = format!("<h3>{}</h3><div class=\"wide\"><table class=\"{class}\"><tr>", escape(&table.title));
    html.extend(table.header.iter().map(|name| format!("<th>{}</th>", escape(name))));
    for (row, cells) in table.rows.iter().enumerate() {
        html += "</tr>\n<tr>";
        html.extend(cells.iter().enumerate().map(|(column, cell)| render_cell(cell, shade(row, column))));
    }
    html += "</tr></table></div>\n";
    html.extend(table.notes.iter().map(|note| format!("<p>{}</p>\n", escape(note))));
    html
}

fn render_cell(cell: &Cell, shade: Option<f64>) -> String {
    let look = match (shade, cell.tone) {
        (Some(shade), _) => {
            let ink = if shade > 0.6 { "#fff" } else { "#10151c" };
            format!(" style=\"background:hsl(212,70%,{:.0}%);color:{ink}\"", 92.0 - 64.0 * shade)
        }
        (None, Tone::Plain) => String::new(),
        (None, Tone::Good) => " class=\"good\"".into(),
        (None, Tone::Warning) => " class=\"warning\"".into(),
        (None, Tone::Bad) => " class=\"bad\"".into(),
        (None, Tone::Faint) => " class=\"faint\"".into(),
    };
    format!("<td{look}>{}</td>", escape(&cell.text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_in_a_name_stays_text() {
        let name = "<script>\"&";
        let mut page = Page::new(name, name);
        page.details(name, &[Table::new(name, &[name], [vec![Cell::new(name)]]).note(name)]);
        page.charts(&[Chart {
            title: name.into(),
            series: vec![Series { name: name.into(), points: vec![(8, 1.0)] }],
        }]);
        let html = page.finish();
        assert!(!html.contains("<script") && !html.contains("NaN"));
        assert!(html.contains("<td>&lt;script&gt;&quot;&amp;</td>"));
    }
}
