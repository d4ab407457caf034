//! Jobs that `MPI_Comm_spawn` starts. Each has a launcher of its own, below the rank that asked for it.

use super::command_line::{self, Request, exported};
use super::hostfile::{self, Host, HostList};
use super::options::{Options, Part, RemoteStart};
use super::placement::Placement;
use crate::control::{NodePlan, Program};
use rankwire_pmi::spawn::{FLAGS_VARIABLE, PARENT_VARIABLE, SlotLease, SlotRequest, SpawnProgram, SpawnRequest};
use std::io::Read;

/// The kernel takes 128 KiB in one variable.
const MOST_HOSTS: usize = 2000;

fn names_hosts(part: &Part) -> bool {
    !part.hosts.is_empty() || !part.hostfile.is_empty()
}

/// Keeps later spawns off the slots of the ranks that a hint has placed.
pub fn lease_named_hosts(options: &Options, placement: &Placement) -> Option<SlotLease> {
    let count =
        |node: &NodePlan| node.ranks.iter().filter(|(_, part)| names_hosts(&options.parts[*part as usize])).count();
    let slots = || placement.nodes.iter().map(|node| (node.host.clone(), count(node) as u32)).collect();
    (options.shares_parents_slots && options.parts.iter().any(names_hosts))
        .then(|| SlotLease::take(&SlotRequest::These(slots())))?
}

/// Tells the ranks' own launchers how to reach other hosts, and which slots to use if they can get no lease.
pub fn leave_free_slots(options: &mut Options, placement: &Placement) {
    if options.shares_parents_slots {
        return options.variables.push((FLAGS_VARIABLE.into(), std::env::var_os(FLAGS_VARIABLE)));
    }
    // With no slot free, all are used again.
    let is_full = placement.slots.iter().all(|(.., free)| *free == 0);
    let slots = placement.slots.iter().map(|(host, all, free)| (host, if is_full { all } else { free }));
    let hosts: Vec<_> = slots
        .filter(|(_, slots)| **slots > 0)
        .take(MOST_HOSTS)
        .map(|(host, slots)| format!("[{host}]:{slots}"))
        .collect();
    let start = options.remote_start.map(|start| format!("{start:?}"));
    let flags = [
        ("--host", Some(hosts.join(",")).filter(|_| placement.slots.len() > 1)),
        ("--launcher", start.filter(|_| options.remote_start != Some(RemoteStart::Ssh))),
        ("--launcher-exec", options.remote_shell.clone()),
        ("--bootstrap-exec-args", options.remote_shell_args.clone()),
        ("--prefix", options.prefix.as_ref().map(|prefix| prefix.to_string_lossy().into_owned())),
    ];
    let words = flags.iter().filter_map(|(flag, value)| Some([*flag, value.as_deref()?])).flatten();
    options.variables.push((FLAGS_VARIABLE.into(), shlex::try_join(words).ok().map(Into::into)));
}

/// The job that is described on standard input, and the slots of its ranks that may run anywhere.
pub fn read_request() -> Result<(Options, Option<SlotLease>), String> {
    // The parent's daemon outlasts any process of this name below it.
    let _ = rustix::thread::set_name(crate::daemon::PROCESS_NAME);
    let mut bytes = Vec::new();
    let request = std::io::stdin().read_to_end(&mut bytes).ok().and_then(|_| SpawnRequest::decode(&bytes));
    let request = request.ok_or("the request is from another version of Rankwire")?;
    let flags = shlex::split(&std::env::var(FLAGS_VARIABLE).unwrap_or_default()).unwrap_or_default();
    let words = flags.into_iter().chain(["--stdin", "none", "program"].map(Into::into));
    let Request::Run(mut options) = command_line::parse(words.map(Into::into).collect(), &[])? else {
        return Err(format!("{FLAGS_VARIABLE} is damaged"));
    };
    options.hosts = options.parts.remove(0).hosts;
    options.shares_parents_slots = !options.hosts.is_empty();
    options.own_name = request.parent_host;
    options.variables.push((PARENT_VARIABLE.into(), Some(request.parent_port.into())));
    (options.universe_size, options.ignores_allocation) = (Some(request.universe_size), true);
    for SpawnProgram { command, args, ranks, working_folder, search_path, variables, hosts, hostfile } in
        request.programs
    {
        let variables = variables.iter().map(|variable| exported(variable, &mut options.warnings));
        let variables = variables.collect::<Result<Vec<_>, _>>()?.concat();
        let (words, folder) = ([vec![command], args].concat(), working_folder.map(Into::into));
        let program = Program { words, variables, folder, path: search_path, ..Program::default() };
        let mut part = Part { count: Some(ranks), program, ..Part::default() };
        part.hosts.add(hosts.map_or(Ok(Vec::new()), |hosts| hostfile::parse_list(&hosts))?, false);
        part.hostfile.add(hostfile.map_or(Ok(Vec::new()), |file| hostfile::read(file.as_ref()))?, false);
        options.parts.push(part);
    }
    let unplaced = options.parts.iter().filter(|part| !names_hosts(part)).filter_map(|part| part.count);
    let count = unplaced.reduce(u32::saturating_add).filter(|_| options.shares_parents_slots);
    let lease = count.and_then(|count| SlotLease::take(&SlotRequest::Any(count)));
    if let Some(lease) = &lease {
        options.hosts = HostList::default();
        options.hosts.add(lease.slots.iter().map(|(host, slots)| Host::new(host, Some(*slots))).collect(), false);
    }
    Ok((*options, lease))
}
