//! A profile for people: one screen, and a page.

use super::summary::{Call, Profile, Rank};
use crate::tools::html::{Bars, Page};
use crate::tools::output::{Cell, Table, units};

const CALLS_ON_SCREEN: usize = 10;
/// In a larger job, each bar and each row of the heat map stands for several ranks in a row.
const MOST_ROWS: usize = 32;

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share + 0.0)
}

impl Profile {
    fn headline(&self) -> String {
        let (inside, waiting) = (self.share(|rank| rank.mpi_seconds), self.share(|rank| rank.waiting_seconds));
        let (ranks, time) = (self.ranks.len(), units::seconds(self.seconds));
        let [inside, waiting, working] = [inside, waiting, (inside - waiting).max(0.0)].map(percent);
        let plural = if ranks == 1 { "" } else { "s" };
        format!("{ranks} rank{plural} for {time}: {inside} in MPI ({waiting} waiting, {working} moving data)")
    }

    fn calls_table(&self, title: &str, most: usize) -> Table {
        let row = |call: &Call| {
            let of_rank =
                |rank: &Rank| rank.calls.iter().find(|own| own.name == call.name).map_or(0.0, |own| own.seconds);
            let times = || self.ranks.iter().map(of_rank);
            let [mean, least, most] =
                [call.seconds / self.ranks.len() as f64, times().fold(f64::MAX, f64::min), times().fold(0.0, f64::max)];
            let bytes = Cell::maybe((call.bytes > 0).then(|| units::bytes(call.bytes)));
            let waiting = percent(call.waiting_seconds / call.seconds.max(f64::MIN_POSITIVE));
            let figures = [
                percent(self.share(of_rank)),
                units::seconds(mean),
                units::seconds(least),
                units::seconds(most),
                waiting,
            ];
            [Cell::new(&call.name), Cell::new(call.count), bytes].into_iter().chain(figures.map(Cell::new)).collect()
        };
        let header = ["call", "count", "bytes", "of run", "a rank", "least", "most", "waiting"];
        Table::new(title, &header, self.calls.iter().take(most).map(row))
    }

    pub fn to_text(&self, is_spawned: bool) -> String {
        let job = if is_spawned { "a spawned job of " } else { "" };
        let table = self.calls_table(&format!("Profile of {job}{}", self.headline()), CALLS_ON_SCREEN);
        self.advice.iter().fold(table, Table::note).to_text(false)
    }

    pub fn to_html(&self) -> String {
        let mut page = Page::new("MPI profile", &self.headline());
        if !self.advice.is_empty() {
            page.table(&self.advice.iter().fold(Table::new("Findings", &[], []), Table::note));
        }
        page.heading("Time");
        let group = self.ranks.len().div_ceil(MOST_ROWS);
        let groups: Vec<_> = self.ranks.chunks(group).collect();
        let title = if group == 1 {
            "Each rank's time"
        } else {
            "The time of the rank that was longest outside MPI, in each group"
        };
        let rows = groups.iter().map(|ranks| time_bar(ranks)).collect();
        page.bars(&Bars { title, legend: &["outside MPI", "moving data", "waiting"], rows });
        page.table(&self.calls_table("Calls", usize::MAX));
        if !self.pairs.is_empty() {
            page.heading("Point-to-point messages");
            self.add_heat_map(&mut page, &groups);
            let rows = self.sizes.iter().map(|class| {
                (
                    format!("from {}", units::bytes(class.least_bytes)),
                    vec![class.messages as f64],
                    class.messages.to_string(),
                )
            });
            page.bars(&Bars { title: "Messages by size", legend: &[], rows: rows.collect() });
        }
        page.finish()
    }

    fn add_heat_map(&self, page: &mut Page, groups: &[&[Rank]]) {
        let size = groups.len();
        let place = |rank| groups.partition_point(|group| group[0].rank <= rank).saturating_sub(1);
        let mut bytes = vec![vec![0; size]; size];
        self.pairs.iter().for_each(|pair| bytes[place(pair.from)][place(pair.to)] += pair.bytes);
        // The cells of a large map have room only for their shade.
        let cell = |&bytes: &u64| Cell::new(if bytes > 0 && size <= 12 { units::bytes(bytes) } else { String::new() });
        let row = |(group, row): (&&[Rank], &Vec<u64>)| {
            [Cell::new(label(group))].into_iter().chain(row.iter().map(cell)).collect()
        };
        let header = [String::new()].into_iter().chain(groups.iter().map(|group| group[0].rank.to_string())).collect();
        let table = Table {
            header,
            ..Table::new("Bytes from each row to each column", &[], groups.iter().zip(&bytes).map(row))
        };
        let most = units::bytes(bytes.iter().flatten().copied().max().unwrap_or(0));
        page.heat_map(&table.note(format!("The most is {most}.")), |from, to| Some(bytes[from][to] as f64));
    }
}

fn label(group: &[Rank]) -> String {
    match group {
        [first, .., last] => format!("{}-{}", first.rank, last.rank),
        _ => group[0].rank.to_string(),
    }
}

/// A mean would hide the one late rank of a group.
fn time_bar(group: &[Rank]) -> (String, Vec<f64>, String) {
    let rank = group.iter().max_by(|a, b| a.outside_seconds().total_cmp(&b.outside_seconds())).unwrap_or(&group[0]);
    let name =
        if group.len() == 1 { format!("rank {}", rank.rank) } else { format!("{} of {}", rank.rank, label(group)) };
    let parts = vec![rank.outside_seconds(), (rank.mpi_seconds - rank.waiting_seconds).max(0.0), rank.waiting_seconds];
    (name, parts, units::seconds(rank.seconds))
}

#[cfg(test)]
mod tests {
    use rankwire_profile::{CallFigures, PeerFigures, Record};

    use super::*;

    #[test]
    fn a_large_job_gives_a_small_page_that_shows_its_late_rank() {
        let record = |rank| {
            let time = if rank == 700 { 1_000 } else { 900_000_000 };
            Record {
                rank,
                host: "<script>".into(),
                measured: 1_000_000_000,
                calls: vec![CallFigures { name: "MPI_Recv".into(), count: 1024, time, waiting: time, bytes: 8192 }],
                peers: (0..1024).map(|rank| PeerFigures { rank, messages: 1, bytes: 8 }).collect(),
                sizes: vec![0, 0, 0, 0, 1024],
                ..Record::default()
            }
        };
        let page = Profile::new(&Vec::from_iter((0..1024).map(record))).to_html();
        assert!(page.len() < 200_000 && !page.contains("<script") && !page.contains("NaN"));
        assert!(page.contains("waited for rank 700 on &lt;script&gt;") && page.contains(">700 of 672-703<"));
    }
}
