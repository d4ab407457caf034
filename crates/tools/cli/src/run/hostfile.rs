//! Lists of hosts, as people write them for Open MPI, MPICH and Slurm.
//!
//! A name that passes here is safe to give to ssh: it cannot be read as an option or by a shell.
//! This file uses nothing else of the crate, so that a fuzz target can include it.

use std::io::Read;
use std::path::Path;

/// The largest file, in bytes, and the most hosts that a list may expand to.
pub const MAX_FILE: u64 = 16 << 20;
pub const MAX_HOSTS: usize = 1 << 20;
const MAX_SLOTS: u32 = 1 << 24;
const MAX_NAME: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub slots: Option<u32>,
    /// The most ranks that it may get when slots run out.
    pub most: Option<u32>,
}

impl Host {
    pub fn new(name: impl Into<String>, slots: Option<u32>) -> Self {
        Self { name: name.into(), slots, most: None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct HostList {
    pub entries: Vec<Host>,
    /// Whether a repeated name keeps its place, as in Hydra, or adds its slots to the first, as in Open MPI.
    pub keeps_order: bool,
    /// Whether a host that is named once and has no count gets a slot for each core, and not just one.
    pub counts_cores: bool,
}

impl HostList {
    pub fn by_cores(entries: Vec<Host>) -> Self {
        Self { entries, keeps_order: false, counts_cores: true }
    }

    pub fn add(&mut self, entries: Vec<Host>, keeps_order: bool) {
        self.entries.extend(entries);
        self.keeps_order |= keeps_order;
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

pub fn read(file: &Path) -> Result<Vec<Host>, String> {
    parse(&read_text(file)?).map_err(|reason| format!("{}, {reason}", file.display()))
}

/// A file of bounded size as text, in UTF-8 or whatever its byte-order mark says.
pub fn read_text(file: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(file).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot read {}: {error}", file.display()))? as u64 > MAX_FILE {
        return Err(format!("{} is larger than the limit of {} MiB", file.display(), MAX_FILE >> 20));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Numbered lines, whatever ends them, with no blanks round them and plain spaces inside.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, String)> {
    let lines = text.split('\n').flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'));
    let is_blank = |c: char| c.is_whitespace() || ['\u{feff}', '\u{1a}'].contains(&c);
    (1..).zip(lines.map(move |line| line.trim_matches(is_blank).replace('\u{a0}', " ")))
}

pub fn parse(text: &str) -> Result<Vec<Host>, String> {
    let mut hosts = Vec::new();
    for (number, line) in lines(text) {
        let line = line.split('#').next().unwrap_or_default().trim();
        if !line.is_empty() {
            hosts.push(parse_line(line).map_err(|reason| format!("line {number}: {reason}"))?);
        }
    }
    if hosts.is_empty() {
        Err("line 1: there is no host; write one a line, as in `node1 slots=4`".into())
    } else {
        Ok(hosts)
    }
}

fn parse_line(line: &str) -> Result<Host, String> {
    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut words = line.split_whitespace();
    let (name, mut stated) = name_and_slots(words.next().unwrap_or_default())?;
    let (mut most, mut name) = (None, name);
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or(("", word));
        match key.to_ascii_lowercase().as_str() {
            "slots" | "slot" | "cpu" | "count" if stated.is_none() => stated = Some(slots(value)?),
            "slots" | "slot" | "cpu" | "count" => return Err(format!("{} gives the slots a second time", quote(word))),
            "max_slots" | "max-slots" => most = Some(slots(value)?),
            "user" | "username" => name = checked_name(&format!("{value}@{name}"))?,
            "ifhn" => {}
            "binding" | "port" => {
                return Err(format!("{} is not supported; use --bind-to, or ssh's own configuration", quote(word)));
            }
            _ => return Err(format!("{} is not understood; write `host`, `host:4` or `host slots=4`", quote(word))),
        }
    }
    Ok(Host { name, slots: stated.or(most), most })
}

/// `a:2,b`, from the command line.
pub fn parse_list(text: &str) -> Result<Vec<Host>, String> {
    let host = |item: &str| name_and_slots(item.trim()).map(|(name, slots)| Host::new(name, slots));
    text.trim_end_matches(',').split(',').map(host).collect()
}

fn name_and_slots(word: &str) -> Result<(String, Option<u32>), String> {
    let (name, count) = match word.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, Some(rest.strip_prefix(':').unwrap_or(rest)).filter(|_| !rest.is_empty())),
        None if word.parse::<std::net::Ipv6Addr>().is_ok() => (word, None),
        None => word.split_once(':').map_or((word, None), |(name, count)| (name, Some(count))),
    };
    Ok((checked_name(name)?, count.map(slots).transpose()?))
}

pub fn checked_name(name: &str) -> Result<String, String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:%@".contains(&byte));
    if plain && name.len() <= MAX_NAME && name.split('@').all(|part| !part.is_empty() && !part.starts_with('-')) {
        return Ok(name.into());
    }
    Err(format!("{} is not a host name: use letters, digits, dots and dashes, with no dash first", quote(name)))
}

fn slots(text: &str) -> Result<u32, String> {
    let slots = text.parse().ok().filter(|slots| (0..=MAX_SLOTS).contains(slots));
    slots.ok_or_else(|| format!("{} is not a number of slots from 0 to {MAX_SLOTS}", quote(text)))
}

fn quote(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}

/// Slurm's `gpu[01-03,7],login`.
pub fn parse_ranges(names: &str) -> Result<Vec<Host>, String> {
    let mut in_brackets = false;
    let separator = |c| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        c == ',' && !in_brackets
    };
    let mut expanded = Vec::new();
    for pattern in names.split(separator) {
        expand(pattern, &mut expanded)
            .ok_or_else(|| format!("{} is not a list of up to {MAX_HOSTS} hosts", quote(pattern)))?;
    }
    expanded.iter().map(|name| Ok(Host::new(checked_name(name)?, None))).collect()
}

/// Such names with their slots, `4(x3),2,1`.
pub fn parse_slurm(names: &str, counts: &str) -> Result<Vec<Host>, String> {
    let (mut hosts, mut done) = (parse_ranges(names)?, 0);
    for item in counts.split(',') {
        let (count, times) = item.strip_suffix(')').and_then(|item| item.split_once("(x")).unwrap_or((item, "1"));
        for host in hosts.iter_mut().skip(done).take(slots(times)? as usize) {
            (host.slots, done) = (Some(slots(count)?), done + 1);
        }
    }
    if done == hosts.len() { Ok(hosts) } else { Err(format!("{} has too few counts for its hosts", quote(counts))) }
}

fn expand(pattern: &str, names: &mut Vec<String>) -> Option<()> {
    if names.len() >= MAX_HOSTS || pattern.len() > 1 << 16 || pattern.matches('[').count() > 8 {
        return None;
    }
    let Some((before, rest)) = pattern.split_once('[') else {
        return (pattern.len() <= MAX_NAME).then(|| names.push(pattern.into()));
    };
    let (ranges, after) = rest.split_once(']')?;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let numbers = Some(first.parse::<u32>().ok()?..=last.parse().ok()?).filter(|numbers| !numbers.is_empty())?;
        for number in numbers {
            expand(&format!("{before}{number:0width$}{after}", width = first.len().min(MAX_NAME)), names)?;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(hosts: Result<Vec<Host>, String>) -> String {
        hosts
            .unwrap()
            .iter()
            .map(|host| format!("{}*{}", host.name, host.slots.unwrap_or(1)))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn every_usual_spelling_is_read() {
        let text = "# cluster\r\n\r\na slots=4 max_slots=8\r\n\tb:2  # two\r\nc\tSlots = 3\nme@d\ra\n[::1]:5\nfe80::1\ne user=me";
        assert_eq!(shown(parse(text)), "a*4 b*2 c*3 me@d*1 a*1 ::1*5 fe80::1*1 me@e*1");
        assert_eq!(shown(parse_list("a:2,b,10.0.0.1:3")), "a*2 b*1 10.0.0.1*3");
    }

    #[test]
    fn a_bad_line_is_reported_with_its_number() {
        for (line, reason) in [
            ("b slots=x", "\"x\" is not a number of slots"),
            ("b:-1", "\"-1\" is not a number of slots"),
            ("b:2 slots=3", "\"slots=3\" gives the slots a second time"),
            ("b c", "\"c\" is not understood"),
            ("-oProxyCommand", "\"-oProxyCommand\" is not a host name"),
            ("me@-b", "\"me@-b\" is not a host name"),
            ("$(b)", "\"$(b)\" is not a host name"),
        ] {
            let error = parse(&format!("a\r\n\r\n{line}\r\n")).unwrap_err();
            assert!(error.starts_with(&format!("line 3: {reason}")), "{error}");
        }
    }

    #[test]
    fn a_byte_order_mark_is_skipped_and_an_endless_file_is_refused() {
        let file = std::env::temp_dir().join(format!("hostfile-{}", std::process::id()));
        for bytes in [&b"\xef\xbb\xbfa:2\n"[..], b"\xff\xfea\0:\x002\0"] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(shown(read(&file)), "a*2");
        }
        std::fs::remove_file(file).unwrap();
        assert_eq!(read("/dev/zero".as_ref()).unwrap_err(), "/dev/zero is larger than the limit of 16 MiB");
    }

    #[test]
    fn slurm_ranges_keep_their_zeros() {
        assert_eq!(
            shown(parse_slurm("g[08-10,7],r[1-2]n[1]", "4(x3),2,1(x2)")),
            "g08*4 g09*4 g10*4 g7*2 r1n1*1 r2n1*1"
        );
        assert!(parse_slurm("a,b", "1").is_err() && parse_slurm("a[2-1]", "1").is_err());
    }
}
