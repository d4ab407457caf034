//! Loading an array: survey, choose a placement, take the memory, fill it.

use std::time::Duration;

use rankwire_engine::{Error, ErrorClass, Result, SharedMemory};

use crate::array::{Array, Reader};
use crate::holdings::Holdings;
use crate::layout::{Part, Refusal, size};
use crate::survey::{Request, Survey};
use crate::{Placement, team::Team};

/// Enough to show a link's bandwidth, and small enough to fit beside the program's data.
const SAMPLE_BYTES: usize = 8 << 20;
/// Host memory is shared by every GPU and the CPU, so it must win clearly.
const HOST_MARGIN: f64 = 1.25;

/// Memory that has been taken but not filled. The fields drop in a safe order.
struct Placed {
    placement: Placement,
    parts: Vec<Part>,
    holdings: Holdings,
    node_memory: Option<SharedMemory>,
}

struct Loader<'a> {
    team: &'a mut dyn Team,
    survey: &'a Survey,
    choosing: bool,
    /// What was ruled out, and what was measured.
    remarks: Vec<String>,
}

/// Collective. The array may point into the node memory, which must outlive it.
///
/// # Safety
/// At the root, `source` is the address of the whole array, on the host or on a GPU.
pub unsafe fn load(
    team: &mut dyn Team,
    request: Result<Request>,
    source: usize,
) -> Result<(Array, Option<SharedMemory>)> {
    let wanted = request.as_ref().map_or(Placement::Auto, |request| request.placement);
    let survey = Survey::take(team, request)?;
    let mut loader = Loader { team, survey: &survey, choosing: wanted == Placement::Auto, remarks: Vec::new() };
    let placed = if loader.choosing { loader.choose()? } else { loader.attempt(wanted)? };
    let Some(mut placed) = placed else { return Err(loader.fits_nowhere()) };
    let reason = loader.reason(&placed);
    // SAFETY: the caller's contract.
    if let Err(error) = unsafe { placed.holdings.fill(team, &survey, source) } {
        return placed.holdings.release(team).and(Err(error));
    }
    let Placed { placement, parts, holdings, node_memory } = placed;
    let reader = |(local, at): (usize, usize)| Reader {
        device: survey.devices[local].clone(),
        address: holdings.addresses[local],
        elements: parts[at].elements.clone(),
    };
    let (readers, count) = (survey.own_sites().map(reader).collect(), survey.planner(false).count);
    Ok((Array { placement, reason, count, readers, holdings }, node_memory))
}

impl Loader<'_> {
    fn choose(&mut self) -> Result<Option<Placed>> {
        if let Some(replicated) = self.attempt(Placement::Replicated)? {
            return Ok(Some(replicated));
        }
        let Some(mut peer) = self.attempt(Placement::Peer)? else { return self.attempt(Placement::HostMapped) };
        if self.host_is_faster(&peer)?
            && let Some(host) = self.attempt(Placement::HostMapped)?
        {
            peer.holdings.release(self.team)?;
            return Ok(Some(host));
        }
        Ok(Some(peer))
    }

    /// `None`, with a remark, if this placement cannot be had.
    fn attempt(&mut self, placement: Placement) -> Result<Option<Placed>> {
        let planner = self.survey.planner(self.choosing);
        let layout = match placement {
            Placement::Auto | Placement::Replicated => planner.replicated(),
            Placement::Sharded => planner.sharded(),
            Placement::Peer => self.survey.peer_layout(self.team, &planner)?,
            Placement::HostMapped => planner.host_mapped(),
        };
        let why = match layout {
            Err(Refusal(why)) => why,
            Ok(parts) => {
                let mut placed = Placed { placement, parts, holdings: Holdings::default(), node_memory: None };
                let Err(error) = self.take_memory(&mut placed) else { return Ok(Some(placed)) };
                placed.holdings.release(self.team)?;
                if error.class() != ErrorClass::NoMem {
                    return Err(error);
                }
                error.message().into()
            }
        };
        self.remarks.push(format!("not {placement}, since {why}"));
        Ok(None)
    }

    fn take_memory(&mut self, Placed { placement, parts, holdings, node_memory }: &mut Placed) -> Result<()> {
        if *placement != Placement::HostMapped {
            return holdings.take_gpu_memory(self.team, self.survey, parts);
        }
        let holder = self.survey.sites[parts[self.survey.first_site].holder].rank;
        *node_memory = self.team.node_memory(holder, self.survey.planner(false).bytes())?;
        // SAFETY: the memory has the array's size. `Placed` drops it after the holdings, and so do `load`'s callers.
        unsafe { holdings.take_host_memory(self.team, self.survey, parts, node_memory.as_ref()) }
    }

    /// Compares the slowest reader's copy from the peer with the slowest copy from pinned memory.
    fn host_is_faster(&mut self, peer: &Placed) -> Result<bool> {
        let Survey { sites, devices, .. } = self.survey;
        let bytes = self.survey.planner(false).bytes().min(SAMPLE_BYTES);
        let sample = |(local, at): (usize, usize)| {
            (sites[at].uuid != sites[peer.parts[at].holder].uuid).then_some(())?;
            let device = &devices[local];
            let (to, pinned) = (device.allocate(bytes).ok()?, device.allocate_host(bytes).ok()?);
            let time = |from| {
                // SAFETY: all three are at least `bytes` long, and nothing else uses them yet.
                device.best_time(|stream| unsafe { device.driver().copy(stream, to.address(), from, bytes) }).ok()
            };
            Some(
                [time(peer.holdings.addresses[local])?, time(pinned.address())?]
                    .map(|timing| timing.wall.as_nanos() as u64),
            )
        };
        let mine: Vec<_> = self.survey.own_sites().map(|site| sample(site).unwrap_or_default()).collect();
        let all = self.team.gather(&mine)?;
        let slowest = |side: usize| all.iter().map(|times| Duration::from_nanos(times[side])).max().unwrap_or_default();
        if slowest(0).is_zero() {
            self.remarks.push("bandwidth not measured, for lack of memory".into());
            return Ok(false);
        }
        let [from_peer, from_host] = [0, 1].map(|side| bytes as f64 / slowest(side).as_secs_f64() / 1e9);
        self.remarks.push(format!("measured {from_peer:.1} GB/s from the peer and {from_host:.1} GB/s from the host"));
        Ok(from_host > HOST_MARGIN * from_peer)
    }

    fn reason(&self, placed: &Placed) -> String {
        let planner = self.survey.planner(false);
        let bytes = size(planner.bytes() as u64);
        let mut reason = match (placed.placement, self.choosing) {
            (placement, false) => format!("{placement}, as asked"),
            (Placement::Replicated, true) => format!("replicated, since {bytes} fits on every GPU"),
            (placement, true) => placement.to_string(),
        };
        if placed.placement == Placement::Peer {
            reason += &format!(", on {}", planner.name(placed.parts[self.survey.first_site].holder));
        }
        let unshared = Some(placed.holdings.private_copies).filter(|&ranks| ranks > 0);
        let unshared =
            unshared.map(|ranks| format!("ranks that could not map the shared copy keep their own: {ranks}"));
        [reason].into_iter().chain(self.remarks.iter().cloned()).chain(unshared).collect::<Vec<_>>().join("; ")
    }

    fn fits_nowhere(&self) -> Error {
        let planner = self.survey.planner(self.choosing);
        let remedy = match self.choosing {
            true if planner.sharded().is_ok() => "it would fit sharded",
            true => "free some memory, or load a smaller array",
            false => "free some memory, or try the placement auto",
        };
        let (bytes, remarks) = (size(planner.bytes() as u64), self.remarks.join("; "));
        Error::new(ErrorClass::NoMem, format!("there is no place for an array of {bytes}: {remarks}; {remedy}"))
    }
}
