//! Curves over size, on logarithmic axes.

use super::markup::{escape, range, svg, svg_text};
use crate::tools::output::units;

const WIDTH: f64 = 540.0;
const PLOT_HEIGHT: f64 = 240.0;
const LEFT: f64 = 66.0;
const RIGHT: f64 = WIDTH - 30.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = TOP + PLOT_HEIGHT;
const LEGEND_COLUMNS: usize = 3;
const COLOURS: [&str; 9] =
    ["#2f7ed8", "#e0731d", "#1f9d6b", "#cc4c8a", "#8a63d2", "#b39b00", "#25a9c4", "#d63c3c", "#7d8794"];

pub struct Chart {
    pub title: String,
    pub series: Vec<Series>,
}

pub struct Series {
    pub name: String,
    /// Bytes and a value; only positive ones have a place on the axes.
    pub points: Vec<(u64, f64)>,
}

impl Series {
    fn drawable(&self) -> impl Iterator<Item = (u64, f64)> {
        self.points.iter().copied().filter(|&(bytes, value)| bytes > 0 && value > 0.0 && value.is_finite())
    }
}

impl Chart {
    pub(super) fn to_svg(&self) -> String {
        let points = || self.series.iter().flat_map(Series::drawable);
        if points().next().is_none() {
            return String::new();
        }
        let (first, last) = whole_steps(points().map(|(bytes, _)| (bytes as f64).log2()));
        let (low, high) = whole_steps(points().map(|(_, value)| value.log10()));
        let x = |power: f64| LEFT + (power - f64::from(first)) / f64::from(last - first) * (RIGHT - LEFT);
        let y = |power: f64| BOTTOM - (power - f64::from(low)) / f64::from(high - low) * PLOT_HEIGHT;

        let mut body = String::new();
        for power in (first..=last).step_by(((last - first) as usize).div_ceil(7)) {
            let at = x(power.into());
            body += &format!("<path class=\"grid\" d=\"M{at:.1} {TOP}V{BOTTOM}\"/>");
            body += &svg_text(at, BOTTOM + 17.0, "middle", &units::bytes(1 << power));
        }
        for power in low..=high {
            let at = y(power.into());
            body += &format!("<path class=\"grid\" d=\"M{LEFT} {at:.1}H{RIGHT}\"/>");
            body +=
                &svg_text(LEFT - 7.0, at + 4.0, "end", &format!("{:.*}", (-power).max(0) as usize, 10_f64.powi(power)));
        }
        for (index, (series, colour)) in self.series.iter().zip(COLOURS.iter().cycle()).enumerate() {
            let mut line = Vec::new();
            for (bytes, value) in series.drawable() {
                let (x, y) = (x((bytes as f64).log2()), y(value.log10()));
                let hint = escape(&format!("{}, {}: {}", series.name, units::bytes(bytes), units::three_digits(value)));
                body += &format!(
                    "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"3\" fill=\"{colour}\"><title>{hint}</title></circle>"
                );
                line.push(format!("{x:.1} {y:.1}"));
            }
            let key_x = LEFT + (index % LEGEND_COLUMNS) as f64 * 160.0;
            let key_y = BOTTOM + 38.0 + (index / LEGEND_COLUMNS) as f64 * 18.0;
            body += &format!("<path stroke=\"{colour}\" d=\"M{key_x} {key_y}h16M{}\"/>", line.join("L"));
            body += &svg_text(key_x + 22.0, key_y + 4.0, "", &series.name);
        }
        svg(WIDTH, BOTTOM + 34.0 + self.series.len().div_ceil(LEGEND_COLUMNS) as f64 * 18.0, &self.title, &body)
    }
}

/// The whole numbers, at least one apart, that enclose `values`.
fn whole_steps(values: impl Iterator<Item = f64>) -> (i32, i32) {
    let (low, high) = range(values);
    (low.floor() as i32, (high.ceil() as i32).max(low.floor() as i32 + 1))
}
