//! The judgement: end the job when it certainly cannot go on, warn once when it seems so, and else say nothing.

use super::census::{Census, Standstill};
use super::fates::Fates;
use super::needs::{Need, Needs, STARTING_JOB};
use super::notice::{Notice, Report, Standing, claim, now, stillness};
use super::report::node_lines;
use crate::jobs::has_died;
use crate::runtime::{Runtime, say};
use crate::{ThreadLevel, abort};
use rankwire_engine::{Awaited, Engine, Peer, Result, Stall, Watch};
use rankwire_ucx::Sideline;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Shorter waits pin no notice.
const NOTICE_AFTER: Duration = Duration::from_millis(100);
const SURVEY_EVERY: Duration = Duration::from_millis(250);
const VERDICT_AFTER: Duration = Duration::from_secs(1);
const WARNING_AFTER: Duration = Duration::from_secs(5);
const SWITCH: &str = "RANKWIRE_STALL_CHECK=off turns this check off.";

/// What the last survey found.
#[derive(Clone, Copy)]
struct Survey {
    /// When the first of the surveys was that have found nothing new.
    since: Duration,
    time: Duration,
    events: u64,
    had_work: bool,
}

pub struct StallWatch {
    runtime: Rc<Runtime>,
    other_nodes: Option<(Fates, Census)>,
    /// While a notice is pinned.
    still: Option<Survey>,
    /// The notices that dead processes of other jobs would have pinned.
    obituaries: HashMap<Peer, Notice>,
    /// Outlasts a resumption, so that the check's own notes cannot hurry it.
    next_survey: Instant,
}

impl Watch for StallWatch {
    fn stalled(&mut self, engine: &mut Engine, stall: &Stall) -> Result<()> {
        if stall.idle < NOTICE_AFTER || Instant::now() < self.next_survey {
            return Ok(());
        }
        self.next_survey = Instant::now() + SURVEY_EVERY;
        let this = Survey { since: now(), time: now(), events: engine.events(), had_work: engine.has_work_in_flight() };
        // The service thread may have been busy, unseen by this wait.
        let last = self.still.filter(|last| last.events == this.events).unwrap_or(this);
        self.still = Some(Survey { since: last.since, ..this });
        let needs = Needs::of(engine, stall.awaited);
        for peer in needs.suppliers().filter(|&peer| !engine.world().contains(peer) && has_died(engine.name_of(peer))) {
            self.obituaries.entry(peer).or_insert_with(|| Notice::finalized(true));
        }
        let awaited = if self.runtime.awaits_others.get() { "every rank to finalize".into() } else { needs.text() };
        let mine = Notice {
            // A thread's work may have ended since the last round of progress, with its result not yet seen.
            standing: self.standing(engine, stall.awaited, &needs, last.had_work || this.had_work),
            since: last.since,
            until: last.time,
            balance: self.other_nodes.as_ref().map_or(0, |(_, census)| census.balance()),
            text: format!("{}\n{awaited}", stall.call),
        };
        mine.pin(engine.own_desk());
        if engine.settings().stall_check { self.judge(engine, &mine, &needs) } else { Ok(()) }
    }

    fn resumed(&mut self, engine: &mut Engine) {
        if self.still.take().is_some() {
            Notice::default().pin(engine.own_desk());
        }
    }
}

impl StallWatch {
    /// A job on several nodes has a `sideline`.
    pub fn new(engine: &mut Engine, sideline: Option<Rc<Sideline>>) -> Self {
        let runtime = engine.extension::<Runtime>();
        let other_nodes =
            sideline.map(|sideline| (Fates::new(sideline.clone(), runtime.starts.get()), Census::new(sideline)));
        Self { runtime, other_nodes, still: None, obituaries: HashMap::new(), next_survey: Instant::now() }
    }

    fn has_threads(&self) -> bool {
        self.runtime.threads.get() == ThreadLevel::Multiple
    }

    /// `None` for a peer on another node.
    fn notice_of(&self, engine: &Engine, peer: Peer) -> Option<Notice> {
        self.obituaries.get(&peer).cloned().or_else(|| engine.at_desk(peer, Notice::at))
    }

    fn standing(&self, engine: &Engine, awaited: Awaited, needs: &Needs, has_work: bool) -> Standing {
        let standing_of = |peer| self.notice_of(engine, peer).map(|notice| notice.standing);
        let strangers: Vec<_> = needs.suppliers().filter(|&peer| !engine.world().contains(peer)).collect();
        let is_busy = |&peer: &Peer| matches!(standing_of(peer), Some(Standing::Running | Standing::Hopeful));
        let may_return = |need: &Need| {
            let mut suppliers = need.suppliers.iter().flat_map(|group| group.peers());
            need.outlives_sessions && suppliers.any(|peer| standing_of(peer) == Some(Standing::Finalized))
        };
        let is_outward = !strangers.is_empty() || needs.list.iter().any(|need| need.suppliers.is_none());
        match () {
            () if matches!(awaited, Awaited::Other(STARTING_JOB)) => Standing::Hopeful,
            () if strangers.iter().any(is_busy) || needs.list.iter().any(may_return) => Standing::Hopeful,
            () if is_outward || has_work || !engine.paused_senders().is_empty() => Standing::Unsure,
            () if self.runtime.is_ending() => Standing::Ending,
            () if self.has_threads() => Standing::Unsure,
            () => Standing::Stuck,
        }
    }

    fn judge(&mut self, engine: &mut Engine, mine: &Notice, needs: &Needs) -> Result<()> {
        let notices: Vec<_> = engine.node().desks().map(Notice::at).collect();
        let (together, alone) = (stillness(&notices), stillness([mine]));
        if !engine.paused_senders().is_empty() {
            return if together.is_zero() { Ok(()) } else { engine.grant_credit() };
        }
        let (me, is_ending) = (engine.me(), self.runtime.is_ending());
        let is_deserted = |may_be_me: bool| {
            let is_gone =
                |need: &Need, peer| if peer == me { may_be_me } else { self.is_gone(engine, mine, need, peer) };
            let is_lost = |need: &Need| {
                need.suppliers.as_ref().is_some_and(|group| {
                    group.peers().any(|peer| peer != me) && group.peers().all(|peer| is_gone(need, peer))
                })
            };
            !is_ending && alone >= VERDICT_AFTER && needs.fail_with(is_lost)
        };
        if is_deserted(true) {
            let fate =
                if needs.suppliers().any(|peer| self.obituaries.contains_key(&peer)) { "ended" } else { "finalized" };
            let finding = format!("rank {} waits for a rank that has {fate}", me.0);
            if !engine.has_work_in_flight() && (is_deserted(false) || !self.has_threads() || is_the_only_thread()) {
                end_job(engine, &finding, &node_lines(engine));
            } else if alone >= WARNING_AFTER {
                warn(engine, &finding, &node_lines(engine));
            }
            return Ok(());
        }
        let standstill = match &mut self.other_nodes {
            None => (together >= VERDICT_AFTER).then(|| Standstill {
                is_final: notices.iter().all(|notice| notice.standing != Standing::Unsure),
                length: together,
                lines: node_lines(engine),
            }),
            Some((fates, census)) => {
                let may_ask = |&peer: &Peer| alone >= VERDICT_AFTER && !is_ending && !engine.is_local(peer);
                let awaited = needs.suppliers().filter(may_ask).collect();
                fates.trade(engine, awaited, is_ending)?;
                census.advance(engine, &notices)
            }
        };
        match standstill {
            Some(Standstill { is_final: true, lines, .. }) => {
                end_job(engine, "every rank is waiting for another", &lines)
            }
            Some(Standstill { length, lines, .. }) if length >= WARNING_AFTER => {
                warn(engine, "every rank is waiting", &lines)
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether `peer` will never supply `need`, and this rank has looked for all that it sent.
    fn is_gone(&self, engine: &Engine, mine: &Notice, need: &Need, peer: Peer) -> bool {
        let Some(theirs) = self.notice_of(engine, peer) else {
            return !need.outlives_sessions
                && self.other_nodes.as_ref().is_some_and(|(fates, _)| fates.is_finalizing(peer));
        };
        let is_over = match theirs.standing {
            Standing::Ending | Standing::Finalized => !need.outlives_sessions,
            standing => standing == Standing::Exited,
        };
        is_over && stillness([mine, &theirs]) >= VERDICT_AFTER
    }
}

/// With no other thread, nothing in this process can send to this one.
fn is_the_only_thread() -> bool {
    std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
}

fn end_job(engine: &Engine, finding: &str, lines: &str) {
    if claim(engine.node(), Report::Verdict) {
        abort(1, &format!("rankwire: ending the job, which can never finish: {finding}.\n{lines}{SWITCH}"));
    }
}

fn warn(engine: &Engine, finding: &str, lines: &str) {
    if claim(engine.node(), Report::Warning) {
        say(&format!("rankwire: {finding}. That may yet change, so the job keeps waiting.\n{lines}{SWITCH}"));
    }
}
