//! The flags that decide where ranks run, with the small languages of `--map-by`, `--rank-by` and `--bind-to`.

use super::flags::Placing;
use super::values::{count, keyword, setting};
use crate::binding::{Binding, MemoryPolicy, Selection};
use crate::run::hostfile::{self, HostList};
use crate::run::options::{Excess, Mapping, Options, Part, Ranking};
use crate::run::rankfile::{Rankfile, number_list};
use crate::topology::Unit;
use std::ffi::OsStr;

macro_rules! units_and {
    ($more:literal) => {
        concat!("hwthread core l1cache l2cache l3cache numa socket package board machine ", $more)
    };
}

fn unit(name: &str) -> Unit {
    match name {
        "rr" => Unit::Cpu,
        "hwthread" => Unit::Thread,
        "core" => Unit::Core,
        "l1cache" => Unit::L1,
        "l2cache" => Unit::L2,
        "l3cache" => Unit::L3,
        "numa" => Unit::Numa,
        "socket" | "package" => Unit::Package,
        _ => Unit::Machine,
    }
}

/// Hydra tells a level's data and unified caches apart, which have the same CPUs.
fn plain_cache(name: &str) -> String {
    name.to_lowercase().replace("dcache", "cache").replace("ucache", "cache").replace("icache", "cache")
}

pub fn apply(flag: Placing, value: &OsStr, options: &mut Options, part: &mut Part) -> Result<(), String> {
    let (text, binding) = (&*value.to_string_lossy(), &mut part.program.binding);
    match flag {
        Placing::Count => part.count = Some(count(text)?),
        Placing::PerHost { is_limit } => (part.policy.per_host, part.policy.is_limit) = (Some(count(text)?), is_limit),
        Placing::Hosts { keeps_order } => part.hosts.add(hostfile::parse_list(text)?, keeps_order),
        Placing::HostRanges => part.hosts.add(hostfile::parse_ranges(text)?, false),
        Placing::Hostfile { keeps_order } => {
            let list = if options.parts.is_empty() { &mut options.hosts } else { &mut part.hostfile };
            list.add(hostfile::read(value.as_ref())?, keeps_order);
        }
        Placing::DefaultHostfile => options.default_hosts = HostList::by_cores(hostfile::read(value.as_ref())?),
        Placing::AddHosts => options.added_hosts.add(hostfile::parse_list(text)?, false),
        Placing::AddHostfile => options.added_hosts.add(hostfile::read(value.as_ref())?, false),
        Placing::ResourceManager => {
            options.ignores_allocation = keyword(text, "user slurm lsf sge pbs cobalt")? == "user"
        }
        Placing::OrderHosts => options.most_slots_first = Some(keyword(text, "ascending descending")? == "descending"),
        Placing::OwnName => options.own_name = Some(text.into()),
        Placing::NoLocal => options.avoids_this_host = true,
        Placing::HostsDiffer => options.hosts_differ = true,
        Placing::Oversubscribe => options.excess = Excess::Spread,
        Placing::NoOversubscribe => options.excess = Excess::Refuse,
        Placing::MapBy => map_by(text, options, part)?,
        Placing::RankBy => part.policy.ranking = Some(ranking(text)?),
        Placing::BindTo => bind_to(text, binding)?,
        Placing::Width => binding.width = Some(count(text)?),
        Placing::CpuSet => binding.within = Some(logical(number_list(text, ',')?)),
        Placing::Rankfile => part.policy.mapping = Mapping::Rankfile(Some(Rankfile::read(value.as_ref())?)),
        Placing::RankMap => part.policy.mapping = Mapping::RankMap(text.into()),
        Placing::MemoryBinding => {
            let (name, nodes) = text.split_once(':').unwrap_or((text, ""));
            binding.memory = match keyword(name, "none firsttouch bind interleave")? {
                "none" | "firsttouch" => None,
                name => Some(MemoryPolicy { interleaves: name == "interleave", nodes: number_list(nodes, ',')? }),
            };
        }
    }
    Ok(())
}

fn logical(cores: Vec<usize>) -> Selection {
    Selection::Logical { package: None, cores: Some(cores) }
}

fn bind_to(text: &str, binding: &mut Binding) -> Result<(), String> {
    let (name, details) = text.split_once(':').unwrap_or((text, ""));
    let name = keyword(&plain_cache(name), units_and!("none slot rr user cpu-list share"))?;
    if name == "user" {
        let lists = details.split(',').map(|cpus| number_list(cpus, '+').map(Selection::Physical));
        return lists.collect::<Result<_, _>>().map(|lists| binding.explicit = lists);
    }
    binding.is_shared_out = name == "share";
    binding.to = Some(if name == "slot" { Unit::Core } else { unit(name) });
    for word in details.split([':', ',']).filter(|word| !word.is_empty()) {
        if word.starts_with(|c: char| c.is_ascii_digit()) {
            binding.width = Some(count(word)?);
            continue;
        }
        // A core may always have several ranks, and binding is always supported.
        match keyword(word, "overload-allowed if-supported ordered")? {
            "ordered" => binding.is_ordered = true,
            _ => continue,
        }
    }
    Ok(())
}

fn ranking(text: &str) -> Result<Ranking, String> {
    let (name, how) = text.split_once(':').unwrap_or((text, "fill"));
    let spans = keyword(how, "span fill")? == "span";
    Ok(match keyword(name, units_and!("slot node fill span"))? {
        "slot" => Ranking::Slot,
        "node" => Ranking::Host,
        "fill" => Ranking::Fill,
        "span" => Ranking::Unit { unit: None, spans: true },
        name if text.contains(':') && !spans => Ranking::FillUnit(unit(name)),
        name => Ranking::Unit { unit: Some(unit(name)), spans },
    })
}

fn map_by(text: &str, options: &mut Options, part: &mut Part) -> Result<(), String> {
    let (policy, binding) = (&mut part.policy, &mut part.program.binding);
    let mut words = text.split(':');
    let first = words.next().unwrap_or_default();
    if !first.is_empty() {
        // A later program that says how it is mapped keeps nothing of the first one's mapping.
        if !options.parts.is_empty() {
            (policy.per_host, binding.width) = (None, None);
        }
        (policy.mapping, binding.across, binding.run) = (Mapping::Fill, None, None);
        match setting(&plain_cache(first), units_and!("none slot node sequential rankfile ppr pe-list"))? {
            ("none" | "slot" | "board" | "machine", _) => {}
            ("node", _) => policy.mapping = Mapping::ByHost,
            ("sequential", _) => policy.mapping = Mapping::Sequence(None),
            ("rankfile", _) => policy.mapping = Mapping::Rankfile(None),
            ("pe-list", cores) => binding.within = Some(logical(number_list(cores, ',')?)),
            ("ppr", _) => {
                let (each, name) =
                    words.next().zip(words.next()).ok_or("ppr needs a count and a unit, as in ppr:2:node")?;
                let (name, more) = name.split_once(',').unwrap_or((name, ""));
                policy.is_limit = true;
                match unit(keyword(name, units_and!("node"))?) {
                    Unit::Machine => policy.per_host = Some(count(each)?),
                    unit => (binding.across, binding.run) = (Some((unit, 1)), Some(count(each)?)),
                }
                qualify(more, options, part)?;
            }
            (name, _) => binding.across = Some((unit(name), 1)),
        }
    }
    words.try_for_each(|words| qualify(words, options, part))
}

/// The words that may follow a mapping's colons.
fn qualify(words: &str, options: &mut Options, part: &mut Part) -> Result<(), String> {
    const KNOWN: &str =
        "pe span oversubscribe nooversubscribe nolocal hwtcpus corecpus inherit noinherit file ordered pe-list";
    let (policy, binding) = (&mut part.policy, &mut part.program.binding);
    let holds_a_list = words.to_lowercase().starts_with("pe-list=");
    for word in words.split(|c| c == ',' && !holds_a_list).filter(|word| !word.is_empty()) {
        if let (Some((_, group)), Ok(number)) = (&mut binding.across, count(word)) {
            *group = number;
            continue;
        }
        match (setting(word, KNOWN)?, &mut policy.mapping) {
            (("pe", width), _) => binding.width = Some(count(width)?),
            (("pe-list", cores), _) => binding.within = Some(logical(number_list(cores, ',')?)),
            (("span", _), mapping @ Mapping::Fill) => *mapping = Mapping::Span,
            (("oversubscribe", _), _) => options.excess = Excess::Spread,
            (("nooversubscribe", _), _) => options.excess = Excess::Refuse,
            (("nolocal", _), _) => options.avoids_this_host = true,
            (("hwtcpus", _), _) => binding.threads_are_cores = true,
            (("corecpus", _), _) => binding.threads_are_cores = false,
            (("ordered", _), _) => binding.is_ordered = true,
            (("file", file), Mapping::Rankfile(rankfile)) => *rankfile = Some(Rankfile::read(file.as_ref())?),
            (("file", file), Mapping::Sequence(list)) => {
                list.insert(HostList::default()).add(hostfile::read(file.as_ref())?, true)
            }
            (("file", _), _) => return Err("FILE goes only with seq or rankfile".into()),
            (("inherit", _), _) => return Err("INHERIT is not supported: a spawned job is never bound".into()),
            _ => {}
        }
    }
    Ok(())
}
