//! Open MPI's rankfiles, whose lines read `rank 0=host slot=1:0-2`.

use super::hostfile::{checked_name, lines, read_text};
use crate::binding::Selection;
use std::collections::BTreeMap;
use std::path::Path;

#[derive(Clone, Debug)]
pub enum Location {
    Name(String),
    /// `+n2`: the third of the job's hosts.
    Index(usize),
}

/// Each rank's host, and its cores unless it is left unbound.
#[derive(Clone, Debug)]
pub struct Rankfile(pub BTreeMap<u32, (Location, Vec<Selection>)>);

impl Rankfile {
    pub fn read(file: &Path) -> Result<Self, String> {
        let (text, mut ranks) = (read_text(file)?, BTreeMap::new());
        for (number, line) in lines(&text) {
            let at_line = |problem| format!("{}, line {number}: {problem}", file.display());
            let line = line.split('#').next().unwrap_or_default();
            if !line.is_empty() {
                let (rank, place) = parse_line(line).map_err(at_line)?;
                if ranks.insert(rank, place).is_some() {
                    return Err(at_line(format!("rank {rank} is given a second time")));
                }
            }
        }
        if ranks.is_empty() {
            return Err(format!("{}, line 1: there is no rank; {FORM}", file.display()));
        }
        Ok(Self(ranks))
    }
}

const FORM: &str = "write `rank 0=host slot=0-3`, or `slot=SOCKET:CORES`";

fn parse_line(line: &str) -> Result<(u32, (Location, Vec<Selection>)), String> {
    let bad = || format!("{:?} is not understood; {FORM}", line.trim());
    let spaced = line.replace('=', " = ");
    let words: Vec<_> = spaced.split_whitespace().collect();
    let is = |word: &str, keyword: &str| word.to_lowercase().trim_end_matches('s') == keyword;
    let (rank, host, slots) = match &words[..] {
        [key, rank, "=", host] if is(key, "rank") => (rank, host, String::new()),
        [key, rank, "=", host, slot, "=", slots @ ..] if is(key, "rank") && is(slot, "slot") && !slots.is_empty() => {
            (rank, host, slots.join(" ").replace(", ", ",").replace("; ", ";"))
        }
        _ => return Err(bad()),
    };
    let location = match host.strip_prefix("+n") {
        Some(index) => Location::Index(index.parse().map_err(|_| bad())?),
        None => Location::Name(checked_name(host)?),
    };
    let selections = slots.split(';').filter(|part| !part.is_empty()).map(selections);
    Ok((rank.parse().map_err(|_| bad())?, (location, selections.collect::<Result<Vec<_>, _>>()?.concat())))
}

/// `0-3`, `1:0,2`, `0-1:*`, or `0:1,1:2`.
fn selections(text: &str) -> Result<Vec<Selection>, String> {
    let (mut found, mut packages) = (Vec::new(), vec![None]);
    for item in text.split(',') {
        let cores = match item.split_once(':') {
            Some((sockets, cores)) => {
                packages = number_list(sockets.trim_start_matches(['S', 's']), ',')?.into_iter().map(Some).collect();
                cores.trim_start_matches(['C', 'c'])
            }
            None => item,
        };
        let cores = (cores != "*").then(|| number_list(cores, ',')).transpose()?;
        found.extend(packages.iter().map(|&package| Selection::Logical { package, cores: cores.clone() }));
    }
    Ok(found)
}

/// The numbers in `0-3,8`.
pub fn number_list(text: &str, separator: char) -> Result<Vec<usize>, String> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (first.parse().ok()?, last.parse().ok()?);
        (first <= last && last < rankwire_os::cpus::MAX_CPUS).then_some(first..=last)
    };
    let ranges: Option<Vec<_>> = text.split(separator).map(range).collect();
    let ranges = ranges.ok_or_else(|| format!("{text:?} is not a list of numbers such as 0-3{separator}8"))?;
    Ok(ranges.into_iter().flatten().collect())
}
