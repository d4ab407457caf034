//! The small languages of `--bind-to`, `--map-by` and `--cpu-set`.

use super::options::{Options, count};
use crate::node::Unit;

impl Options {
    pub fn bind_to(&mut self, text: &str) -> Result<(), String> {
        let (name, detail) = text.split_once(':').unwrap_or((text, ""));
        self.bound = true;
        match name {
            "none" | "board" => self.binding.to = None,
            "user" => {
                self.binding.explicit = detail.split(',').map(|cpus| cpu_list(cpus, '+')).collect::<Result<_, _>>()?
            }
            _ => self.binding.to = Some(unit(name)?),
        }
        // MPICH's `core:2`. Open MPI's qualifiers, such as `overload-allowed`, are always true here.
        if name != "user" && detail.starts_with(|c: char| c.is_ascii_digit()) {
            self.binding.width = Some(count(detail)?);
        }
        Ok(())
    }

    pub fn map_by(&mut self, text: &str) -> Result<(), String> {
        let mut words = text.split([':', ',']);
        let (mut name, mut each) = (words.next().unwrap_or_default(), None);
        if name == "ppr" {
            each = Some(count(words.next().unwrap_or_default())?);
            name = words.next().ok_or("ppr needs a count and a unit, as in ppr:2:node")?;
        }
        match (name, each) {
            ("" | "slot" | "seq" | "none", None) => {}
            ("node", None) => self.by_host = true,
            ("node", each) => self.per_host = each,
            (name, each) => {
                let across = unit(name)?;
                (self.binding.across, self.binding.run) = (Some(across), each);
                // Other hosts are taken to be built like this one.
                self.per_host = each.map(|each| each.saturating_mul(across.count_here() as u32)).or(self.per_host);
            }
        }
        for word in words {
            match word.split_once('=').unwrap_or((word, "")) {
                ("pe", width) => self.binding.width = Some(count(width)?),
                ("nooversubscribe", "") => self.no_oversubscribe = true,
                ("hwtcpus", "") => self.threads = true,
                ("oversubscribe" | "span" | "corecpus" | "inherit" | "noinherit" | "ordered", "") => {}
                _ => return Err(format!("{word:?} is not PE=N, OVERSUBSCRIBE, NOOVERSUBSCRIBE or HWTCPUS")),
            }
        }
        Ok(())
    }
}

fn unit(name: &str) -> Result<Unit, String> {
    match name {
        "hwthread" => Ok(Unit::Thread),
        "core" | "l1cache" | "l2cache" => Ok(Unit::Core),
        "numa" | "l3cache" => Ok(Unit::Numa),
        "socket" | "package" => Ok(Unit::Package),
        _ => Err(format!("{name:?} is not none, hwthread, core, numa or socket")),
    }
}

pub fn cpu_list(text: &str, separator: char) -> Result<Vec<usize>, String> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (first.parse().ok()?, last.parse().ok()?);
        (first <= last && last < rankwire_os::cpus::MAX_CPUS).then_some(first..=last)
    };
    let ranges: Option<Vec<_>> = text.split(separator).map(range).collect();
    Ok(ranges
        .ok_or_else(|| format!("{text:?} is not a list of CPUs such as 0-3{separator}8"))?
        .into_iter()
        .flatten()
        .collect())
}
