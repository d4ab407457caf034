//! The Chrome trace format: a process for each rank, a slice for each call, and a flow for each message.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rankwire_profile::{Event, Record, What};
use serde_json::json;

/// The two ends of a message, each with its rank's record.
type Message<'a> = [(&'a Record, &'a Event); 2];

/// Messages between two ranks with one tag arrive in order, so the n-th send meets the n-th receive to be posted.
fn match_messages(records: &[Record]) -> Vec<Message<'_>> {
    let mut channels = BTreeMap::<_, [Vec<_>; 2]>::new();
    for (record, event) in records.iter().flat_map(|record| record.events.iter().map(move |event| (record, event))) {
        match event.what {
            What::Send { to, tag } => channels.entry((record.rank, to, tag)).or_default()[0].push((record, event)),
            What::Receive { from, tag } => {
                channels.entry((from, record.rank, tag)).or_default()[1].push((record, event))
            }
            What::Call { .. } => {}
        }
    }
    channels.values_mut().flatten().for_each(|ends| ends.sort_by_key(|(_, event)| event.begin));
    channels.into_values().flat_map(|[sends, receives]| sends.into_iter().zip(receives).map(Into::into)).collect()
}

/// A round trip shorter than this, in nanoseconds, holds no time that a message lay waiting for its receive.
const PROMPT_ROUND_TRIP: i64 = 1_000_000;

/// No rank leaves `MPI_Finalize` before another has come to it, as if a message had gone each way.
fn meetings_in_finalize(records: &[Record]) -> Vec<Message<'_>> {
    let mut of_hosts = BTreeMap::new();
    for record in records {
        let index = record.calls.iter().position(|call| call.name == "MPI_Finalize");
        let is_it = |event: &&Event| matches!(event.what, What::Call { index: own, .. } if Some(own.into()) == index);
        of_hosts.entry(&record.host).or_insert_with(|| record.events.iter().rfind(is_it).map(|event| (record, event)));
    }
    let ends: Vec<_> = of_hosts.into_values().flatten().collect();
    ends.iter().flat_map(|&end| [[ends[0], end], [end, ends[0]]]).collect()
}

/// How far each host's clock is ahead. After a prompt round trip, the fastest message is taken to last as long in each
/// direction. Otherwise a clock is moved just enough that none arrives before it left.
fn clock_offsets<'a>(records: &'a [Record], messages: &[Message<'a>]) -> BTreeMap<&'a str, i64> {
    let (mut fastest, meetings) = (BTreeMap::<_, BTreeMap<_, [Option<i64>; 2]>>::new(), meetings_in_finalize(records));
    for [(sender, send), (receiver, receive)] in messages.iter().chain(&meetings).filter(|[a, b]| a.0.host != b.0.host)
    {
        let (from, to, time) = (sender.host.as_str(), receiver.host.as_str(), receive.end as i64 - send.begin as i64);
        for (direction, (near, far)) in [(from, to), (to, from)].into_iter().enumerate() {
            let best = &mut fastest.entry(near).or_default().entry(far).or_default()[direction];
            *best = Some(best.map_or(time, |best| best.min(time)));
        }
    }
    let mut offsets = BTreeMap::new();
    for record in records {
        let mut reached = std::collections::VecDeque::from([(record.host.as_str(), 0)]);
        while let Some((host, offset)) = reached.pop_front() {
            if offsets.contains_key(host) {
                continue;
            }
            offsets.insert(host, offset);
            reached.extend(fastest.get(host).into_iter().flatten().map(|(far, times)| match *times {
                [Some(out), Some(back)] if out + back < PROMPT_ROUND_TRIP => (*far, offset + (out - back) / 2),
                [out, back] => (*far, offset + out.unwrap_or(0).min(0) - back.unwrap_or(0).min(0)),
            }));
        }
    }
    offsets
}

pub fn write(out: &mut impl Write, records: &[Record]) -> io::Result<()> {
    let messages = match_messages(records);
    let offsets = clock_offsets(records, &messages);
    let aligned = |record: &Record, time: u64| time as i64 - offsets[record.host.as_str()];
    let starts =
        records.iter().filter_map(|record| Some(aligned(record, record.events.iter().map(|event| event.begin).min()?)));
    let origin = starts.min().unwrap_or(0);
    // Threads are numbered from 1, and times are in microseconds.
    let place = |record: &Record, event: &Event, time| {
        let time = (aligned(record, time) - origin) as f64 / 1e3;
        format!(r#""pid":{},"tid":{},"ts":{time:.3}"#, record.rank, u32::from(event.thread) + 1)
    };

    let dropped: u64 = records.iter().map(|record| record.dropped_events).sum();
    write!(out, r#"{{"displayTimeUnit":"ns","otherData":{{"dropped_events":{dropped}}},"traceEvents":["#)?;
    for (index, record) in records.iter().enumerate() {
        let (rank, cut) = (record.rank, if record.dropped_events > 0 { " (trace cut short)" } else { "" });
        let name = json!({"ph": "M", "name": "process_name", "pid": rank, "args": {"name": format!("rank {rank} on {}{cut}", record.host)}});
        write!(out, "{}\n{name}", if index == 0 { "" } else { "," })?;
        for event in &record.events {
            let What::Call { index, bytes } = event.what else { continue };
            let name = json!(record.calls.get(usize::from(index)).map_or("", |call| &call.name));
            let (place, length) =
                (place(record, event, event.begin), event.end.saturating_sub(event.begin) as f64 / 1e3);
            write!(
                out,
                ",\n{{\"ph\":\"X\",\"name\":{name},{place},\"dur\":{length:.3},\"args\":{{\"bytes\":{bytes}}}}}"
            )?;
        }
    }
    for (id, [(sender, send), (receiver, receive)]) in messages.into_iter().enumerate() {
        // Each end lies inside its call's slice, to which a viewer then ties it.
        let (left, arrived) = (place(sender, send, send.begin + 1), place(receiver, receive, receive.end - 1));
        let flow = format!(r#""name":"message","cat":"message","id":{id}"#);
        write!(out, ",\n{{\"ph\":\"s\",{flow},{left}}},\n{{\"ph\":\"f\",\"bp\":\"e\",{flow},{arrived}}}")?;
    }
    writeln!(out, "\n]}}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_is_ahead_is_found_from_a_round_trip() {
        let event = |begin, what| Event { thread: 0, begin, end: begin + 10, what };
        let record = |rank: u32, sent, received| {
            let (send, receive) = (What::Send { to: 1 - rank, tag: 0 }, What::Receive { from: 1 - rank, tag: 0 });
            let events = vec![event(sent, send), event(received, receive)];
            Record { rank, host: rank.to_string(), events, ..Record::default() }
        };
        let records = [record(0, 100, 400), record(1, 5300, 5200)];
        assert_eq!(clock_offsets(&records, &match_messages(&records)), [("0", 0), ("1", 5000)].into());
    }

    #[test]
    fn without_messages_the_end_of_the_job_corrects_only_a_clock_that_is_wrong() {
        const SECOND: u64 = 1_000_000_000;
        // The first rank waits a second for the other.
        let offset = |ahead: u64| {
            let records = [(0, SECOND, 0), (1, 2 * SECOND, ahead)].map(|(rank, begin, ahead)| {
                let (begin, end, what) = (begin + ahead, 2 * SECOND + ahead, What::Call { index: 0, bytes: 0 });
                let calls = vec![rankwire_profile::CallFigures { name: "MPI_Finalize".into(), ..Default::default() }];
                let events = vec![Event { thread: 0, begin, end, what }];
                Record { rank, host: rank.to_string(), calls, events, ..Record::default() }
            });
            clock_offsets(&records, &[])["1"] as u64
        };
        assert_eq!([0, 60 * SECOND].map(offset), [0, 60 * SECOND]);
    }
}
