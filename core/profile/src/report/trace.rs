//! Writes the timeline in the Trace Event format, which Perfetto opens, as its pieces come.
//!
//! Each PE is a process there. Threads are numbered afresh, since two machines use the same ids.

use std::borrow::Cow;
use std::io::{self, Write};

use miniserde::ser::{Fragment, Map};
use miniserde::{Serialize, json};
use rustc_hash::FxHashMap;
use symheap_base::clock::Conversion;

use super::tables::time;
use crate::data::{Dropped, Event, Kind, Piece};
use crate::site::{Objects, Site};

/// It rises when a name or an argument goes or changes its meaning.
const VERSION: u32 = 1;
/// By kind: its category, and its events in words.
const KINDS: [(&str, &str); 3] =
    [("call", "host calls"), ("ring", "ring entries"), ("proxy", "sleeps of the proxy")];

/// A member of a JSON object. One that is `None` is left out.
type Field<'a> = (&'a str, Option<&'a dyn Serialize>);

/// A JSON object, with the fields of both slices.
#[derive(Clone, Copy)]
struct Object<'a>(&'a [Field<'a>], &'a [Field<'a>]);

impl Serialize for Object<'_> {
    fn begin(&self) -> Fragment<'_> {
        Fragment::Map(Box::new(*self))
    }
}

impl Map for Object<'_> {
    fn next(&mut self) -> Option<(Cow<'_, str>, &dyn Serialize)> {
        loop {
            let field = self.0.split_off_first().or_else(|| self.1.split_off_first())?;
            if let (name, Some(value)) = *field {
                return Some((name.into(), value));
            }
        }
    }
}

fn field<'a>(name: &'a str, value: &'a dyn Serialize) -> Field<'a> {
    (name, Some(value))
}

fn optional<'a>(name: &'a str, value: &'a Option<impl Serialize>) -> Field<'a> {
    (name, value.as_ref().map(|value| value as _))
}

/// What every element of `traceEvents` has.
#[derive(Clone, Copy)]
struct Head<'a> {
    name: &'a str,
    category: &'a str,
    pid: u32,
    tid: u32,
    /// Nanoseconds since the origin.
    time: u64,
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1000.0
}

pub struct Trace {
    out: Box<dyn Write + Send>,
    /// The time on PE 0's clock at which the timeline starts.
    origin: u64,
    lines: u64,
    events: u64,
    /// By PE: whether anything of it has come.
    has_sent: Vec<bool>,
    threads: FxHashMap<(u32, i32), u32>,
    names: FxHashMap<Site, String>,
    /// By kind.
    dropped: [u64; 3],
    clock_error: u64,
}

impl Trace {
    pub fn new(mut out: Box<dyn Write + Send>, npes: u32, origin: u64) -> io::Result<Self> {
        write!(out, r#"{{"version":{VERSION},"displayTimeUnit":"ns","traceEvents":["#)?;
        let (lines, events, threads, names, dropped, clock_error) = Default::default();
        let has_sent = vec![false; npes as usize];
        Ok(Self { out, origin, lines, events, has_sent, threads, names, dropped, clock_error })
    }

    fn write(&mut self, phase: &str, head: Head, rest: &[Field]) -> io::Result<()> {
        let (Head { name, category, pid, tid, .. }, time) = (head, microseconds(head.time));
        let fields = [
            field("ph", &phase),
            field("name", &name),
            field("cat", &category),
            field("pid", &pid),
            field("tid", &tid),
            field("ts", &time),
        ];
        let comma = if self.lines == 0 { "" } else { "," };
        self.lines += 1;
        write!(self.out, "{comma}\n{}", json::to_string(&Object(&fields, rest)))
    }

    /// Writes both ends of something that is on no thread, and may overlap others of its kind.
    fn write_span(&mut self, head: Head, end: u64, arguments: &[Field]) -> io::Result<()> {
        let number = self.lines;
        let local = [field("local", &number)];
        let id = Object(&local, &[]);
        self.write("b", head, &[field("id2", &id), field("args", &Object(arguments, &[]))])?;
        self.write("e", Head { time: end, ..head }, &[field("id2", &id)])
    }

    /// Names a process or a thread.
    fn label(&mut self, what: &str, (pid, tid): (u32, u32), name: &str) -> io::Result<()> {
        let head = Head { name: what, category: "", pid, tid, time: 0 };
        self.write("M", head, &[field("args", &Object(&[field("name", &name)], &[]))])
    }

    /// A thread's number in the timeline. A main thread has that of its process.
    fn thread(&mut self, piece: &Piece, thread: i32, is_proxy: bool) -> io::Result<u32> {
        if let Some(tid) = self.threads.get(&(piece.pe, thread)) {
            return Ok(*tid);
        }
        let next = (self.has_sent.len() + self.threads.len() + 1) as u32;
        let (tid, name) = match thread {
            _ if is_proxy => (next, "proxy".into()),
            _ if thread == piece.process => (piece.pe + 1, "main".into()),
            _ => (next, format!("thread {thread}")),
        };
        self.threads.insert((piece.pe, thread), tid);
        self.label("thread_name", (piece.pe + 1, tid), &name).map(|()| tid)
    }

    /// Writes a piece, whose times `clock` converts to PE 0's.
    pub fn add(&mut self, piece: &Piece, clock: Conversion, objects: &Objects) -> io::Result<()> {
        // Perfetto keeps process 0 for the idle task.
        let (pid, origin) = (piece.pe + 1, self.origin);
        if !std::mem::replace(&mut self.has_sent[piece.pe as usize], true) {
            self.label("process_name", (pid, pid), &format!("PE {}", piece.pe))?;
        }
        self.clock_error = self.clock_error.max(clock.error);
        let since_origin = |time| clock.apply(time).saturating_sub(origin);
        let mut name = |site: &Site| {
            self.names.entry(site.clone()).or_insert_with(|| objects.name(site)).clone()
        };
        let names = Vec::from_iter(piece.sites.iter().map(|(_, site)| name(site)));
        for &Event { start, end, bytes, waiting, site, thread, target, awaited } in &piece.events {
            let ((name, kind), site) = (&piece.sites[site as usize], &names[site as usize]);
            let (kind, site, delay) = match kind {
                Site::Ring => (Kind::Entry, None, "enqueued_within_ns"),
                Site::Proxy => (Kind::Sleep, None, ""),
                _ => (Kind::Call, Some(site), "waiting_ns"),
            };
            let [time, end] = [start, end].map(since_origin);
            let [bytes, waiting] = [bytes, waiting].map(|count| (count != 0).then_some(count));
            let arguments = [
                optional("site", &site),
                optional("bytes", &bytes),
                optional("target_pe", &target),
                optional("awaited_pe", &awaited),
                optional(delay, &waiting),
            ];
            let head = Head { name, category: KINDS[kind as usize].0, pid, tid: pid, time };
            if kind == Kind::Entry {
                self.write_span(head, end, &arguments)?;
            } else {
                let head = Head { tid: self.thread(piece, thread, kind == Kind::Sleep)?, ..head };
                let (length, arguments) = (microseconds(end - time), Object(&arguments, &[]));
                self.write("X", head, &[field("dur", &length), field("args", &arguments)])?;
            }
        }
        self.events += piece.events.len() as u64;
        for &Dropped { kind, count, start, end } in &piece.dropped {
            self.dropped[kind as usize] += count;
            let name = &format!("dropped {}", KINDS[kind as usize].1);
            let head = Head { name, category: "dropped", pid, tid: pid, time: since_origin(start) };
            self.write_span(head, since_origin(end), &[field("count", &count)])?;
        }
        Ok(())
    }

    /// Ends the file, and returns what to tell the user of it.
    pub fn finish(mut self) -> io::Result<String> {
        let missing = self.has_sent.iter().filter(|has_sent| !**has_sent).count();
        let ([calls, entries, sleeps], error) = (self.dropped, self.clock_error);
        writeln!(
            self.out,
            "\n],\"otherData\":{{\"dropped_calls\":{calls},\"dropped_ring_entries\":{entries},\
             \"dropped_sleeps\":{sleeps},\"missing_pes\":{missing},\"clock_error_ns\":{error}}}}}"
        )?;
        self.out.flush()?;
        let mut notes = vec![format!("{} events", self.events)];
        if error != 0 {
            notes.push(format!("the clocks agree to within {}", time(error)));
        }
        if missing != 0 {
            notes.push(format!("{missing} of the PEs sent nothing"));
        }
        let dropped = self.dropped.iter().zip(KINDS).filter(|(count, _)| **count != 0);
        let dropped = Vec::from_iter(dropped.map(|(count, (_, what))| format!("{count} {what}")));
        if !dropped.is_empty() {
            let dropped = dropped.join(" and ");
            notes.push(format!("{dropped} were dropped, so raise SYMHEAP_TRACE_EVENTS for more"));
        }
        Ok(notes.join("; "))
    }
}
