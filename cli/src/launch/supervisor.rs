//! The main loop: what happens to the job when a PE ends, asks for something, or a signal comes.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{self, SIGCONT, SIGKILL, SIGPIPE, SIGTERM, SIGTSTP};
use nix::unistd::Pid;

use super::foreign::LibraryScan;
use super::group::Group;
use super::input;
use super::outcome::{Exit, Outcome, signal_status};
use super::output::Output;
use super::plan::Plan;
use super::pmi::{Server, Stop};
use super::poll::readable;
use super::signals::{self, Event, Signals};
use super::spawn::Pe;

/// How long PEs have to end by themselves after a failure, and then again after SIGTERM.
const FAILURE_GRACE: Duration = Duration::from_secs(1);
/// How long PEs have after a signal from outside, which a program may answer by saving its work.
const SIGNAL_GRACE: Duration = Duration::from_secs(3);
/// How long a process that the PEs left behind has, such as the `tee` of a wrapper script.
const STRAY_GRACE: Duration = Duration::from_millis(250);
/// The status with which the library ends a PE after printing an error.
const LIBRARY_ERROR: u8 = 1;
/// The status of a job that ran out of time, as under Open MPI 4.
const TIMED_OUT: u8 = libc::ETIMEDOUT as u8;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// Something has failed. SIGTERM follows at this time.
    Failing(Instant),
    /// The PEs have been told to end. SIGKILL follows at this time.
    Terminating(Instant),
    Killed,
}

pub struct Supervisor {
    /// Each PE's process, and its exit once it has been reaped, by rank.
    pes: Vec<(Pid, Option<Exit>)>,
    group: Group,
    signals: Signals,
    pmi: Server,
    output: Output,
    phase: Phase,
    /// When the job's time is up, and how many seconds it had.
    time_limit: Option<(Instant, u32)>,
    outcome: Outcome,
    /// The signals that we have sent to end the PEs.
    sent: SigSet,
    /// The first signal that asked oshrun to end the job.
    interrupt: Option<Signal>,
    /// A PE's failure that may have had no message. oshrun prints it if it has to end other PEs.
    unreported: Option<String>,
    /// Whether the job's failure has been explained already, by oshrun or by the library.
    reported: bool,
    /// Looks for another SHMEM or MPI in the PEs, until one of them joins the job.
    scan: Option<LibraryScan>,
}

impl Supervisor {
    pub fn new(
        plan: &Plan,
        mut pes: Vec<Pe>,
        group: Group,
        signals: Signals,
        scan: Option<LibraryScan>,
    ) -> io::Result<Self> {
        pes[0].stdin.take().map(input::relay).transpose()?;
        let pe0 = pes[0].pid;
        let (pes, sockets, stdout, stderr) =
            pes.into_iter().map(|pe| ((pe.pid, None), pe.pmi, pe.stdout, pe.stderr)).collect();
        let programs = plan.parts.iter().enumerate();
        let programs = programs.flat_map(|(number, part)| part.ranks.clone().map(move |_| number));
        let limit = |seconds: u32| (Instant::now() + Duration::from_secs(seconds.into()), seconds);
        Ok(Self {
            pes,
            group,
            signals,
            pmi: Server::new(sockets, programs),
            output: Output::start(stdout, stderr, pe0)?,
            phase: Phase::Running,
            time_limit: plan.timeout.map(limit),
            outcome: Outcome::default(),
            sent: SigSet::empty(),
            interrupt: None,
            unreported: None,
            reported: false,
            scan,
        })
    }

    /// Returns the job's exit status, once its processes are gone and its output is delivered.
    pub fn run(mut self) -> io::Result<u8> {
        while self.running().next().is_some() {
            self.handle_events()?;
        }
        if matches!(self.phase, Phase::Running | Phase::Failing(_)) {
            self.phase = Phase::Terminating(Instant::now() + STRAY_GRACE);
        }
        while self.phase != Phase::Killed && self.group.is_occupied() {
            self.handle_events()?;
        }
        self.end_scan();
        self.deliver_output()
    }

    fn handle_events(&mut self) -> io::Result<()> {
        let deadline = match self.phase {
            Phase::Failing(deadline) | Phase::Terminating(deadline) => Some(deadline),
            Phase::Running => self.time_limit.map(|(deadline, _)| deadline),
            Phase::Killed => None,
        };
        let next_look = self.scan.as_ref().map(|scan| scan.next_look);
        let deadline = deadline.into_iter().chain(next_look).min();
        for index in readable(self.pmi.sockets().chain([Some(self.signals.fd())]), deadline)? {
            if index < self.pes.len() {
                self.serve(index);
            } else {
                self.take_signals()?;
            }
        }
        self.check_barrier();
        self.continue_scan();
        match self.phase {
            Phase::Running => self.check_time_limit(),
            Phase::Failing(deadline) if deadline <= Instant::now() => self.terminate(),
            Phase::Terminating(deadline) if deadline <= Instant::now() => self.kill(),
            _ => {}
        }
        Ok(())
    }

    fn check_time_limit(&mut self) {
        if let Some((deadline, seconds)) = self.time_limit
            && deadline <= Instant::now()
            && self.running().next().is_some()
        {
            self.outcome.fail(TIMED_OUT);
            self.report(&format!(
                "the job has run for its limit of {seconds} s, and ends; raise --timeout"
            ));
            self.ask_to_end(SIGTERM, SIGNAL_GRACE);
        }
    }

    fn continue_scan(&mut self) {
        self.scan.take_if(|_| self.pmi.is_used);
        if let Some(mut scan) = self.scan.take() {
            let is_over = scan.look(&Vec::from_iter(self.running()));
            self.scan = Some(scan);
            if is_over {
                self.end_scan();
            }
        }
    }

    fn end_scan(&mut self) {
        if let Some(message) = self.scan.take().and_then(LibraryScan::report) {
            self.output.note(&message);
        }
    }

    fn running(&self) -> impl Iterator<Item = Pid> {
        self.pes.iter().filter(|(_, exit)| exit.is_none()).map(|(pid, _)| *pid)
    }

    fn serve(&mut self, rank: usize) {
        let Err(stop) = self.pmi.serve(rank) else { return };
        self.pmi.disconnect(rank);
        let (status, what) = match stop {
            Stop::Abort { status } => (status, format!("aborted the job with status {status}")),
            Stop::Violation(what) => (1, what),
        };
        if self.outcome.fail(status) {
            self.report(&format!("PE {rank} {what}"));
        }
        self.terminate();
    }

    fn take_signals(&mut self) -> io::Result<()> {
        while let Some(event) = self.signals.next()? {
            match event {
                Event::Child(first) => {
                    // `waitpid(-1)` returns children in the order in which they were started, but
                    // the job's status is that of the first to end.
                    self.reap(first.as_raw());
                    while self.reap(-1) {}
                }
                Event::End { signal, typed } => self.interrupt(signal, typed),
                Event::Suspend => {
                    self.signal(SIGTSTP);
                    signals::suspend()?;
                    self.signal(SIGCONT);
                }
                Event::Other(signal) => self.signal(signal),
            }
        }
        Ok(())
    }

    /// Reaps one child, if one has ended.
    fn reap(&mut self, which: libc::pid_t) -> bool {
        let mut status = 0;
        // nix's `waitpid` reaps a child that a real-time signal killed, but returns only an error.
        // SAFETY: `status` is a valid place for the result.
        let pid = unsafe { libc::waitpid(which, &mut status, libc::WNOHANG) };
        if let Some(rank) = self.pes.iter().position(|pe| pe.0.as_raw() == pid && pe.1.is_none()) {
            self.ended(rank, Exit(ExitStatus::from_raw(status)));
        }
        pid > 0
    }

    fn ended(&mut self, rank: usize, exit: Exit) {
        self.pes[rank].1 = Some(exit);
        // The PE's last request may still be unread, and a process that it left behind may hold its
        // socket open.
        self.serve(rank);
        self.pmi.disconnect(rank);

        let status = exit.status();
        let is_from = |signal: Signal| status == signal_status(signal as i32);
        let is_our_signal = self.sent.iter().any(is_from);
        if status == 0 || is_our_signal && self.interrupt.is_none() {
            return;
        }
        let status = match self.interrupt {
            Some(signal) if is_our_signal => signal_status(signal as i32),
            _ => status,
        };
        if self.outcome.fail(status) && !is_our_signal {
            let what = format!("PE {rank} {exit}");
            if is_from(SIGPIPE) && self.output.is_broken()
                || status == LIBRARY_ERROR && self.pmi.is_mid_exchange(rank)
            {
                // SIGPIPE is how `| head` ends a job, and the library prints its own errors.
                self.reported = true;
            } else if exit.by_signal() {
                self.report(&what);
            } else {
                self.unreported = Some(what);
            }
        }
        self.start_failing();
    }

    fn start_failing(&mut self) {
        if self.phase == Phase::Running {
            self.phase = Phase::Failing(Instant::now() + FAILURE_GRACE);
        }
    }

    /// Ends the job if PEs wait in a PMI barrier for a PE that has left.
    fn check_barrier(&mut self) {
        match self.pmi.absent_from_barrier() {
            Some(rank) if self.pes[rank].1.is_some() => self.terminate(),
            // A socket closes just before its process ends, and the status is worth waiting for.
            Some(_) => self.start_failing(),
            None => {}
        }
    }

    /// Sends SIGTERM because of a failure, and prints the failure unless it has been reported.
    fn terminate(&mut self) {
        if !matches!(self.phase, Phase::Running | Phase::Failing(_)) {
            return;
        }
        if !self.reported {
            if let Some(rank) = self.pmi.absent_from_barrier() {
                let what = self.pes[rank].1.map_or("left PMI".into(), |exit| exit.to_string());
                self.report(&format!(
                    "PE {rank} {what} while other PEs wait for it to start; every PE must call shmem_init"
                ));
            } else if let Some(what) = self.unreported.take()
                && self.running().next().is_some()
            {
                self.report(&format!("{what}; ending the PEs that still run"));
            }
        }
        if !self.outcome.has_failed() {
            self.outcome.fail(1);
        }
        self.ask_to_end(SIGTERM, FAILURE_GRACE);
    }

    fn interrupt(&mut self, signal: Signal, typed: bool) {
        self.interrupt.get_or_insert(signal);
        // A second Ctrl-C kills the job at once. Other repeats are ignored, because `timeout` sends
        // its signal twice: to oshrun and to oshrun's group.
        if !self.sent.contains(signal) {
            self.ask_to_end(signal, SIGNAL_GRACE);
        } else if typed {
            self.kill();
        }
    }

    fn ask_to_end(&mut self, signal: Signal, grace: Duration) {
        self.sent.add(signal);
        self.signal(signal);
        // A stopped PE acts on the signal only once it is continued.
        self.signal(SIGCONT);
        if matches!(self.phase, Phase::Running | Phase::Failing(_)) {
            self.phase = Phase::Terminating(Instant::now() + grace);
        }
    }

    fn kill(&mut self) {
        if let Some(signal) = self.interrupt
            && let Some(rank) = self.pes.iter().position(|(_, exit)| exit.is_none())
        {
            self.report(&format!("PE {rank} did not end after {signal}; killing the job"));
        }
        self.sent.add(SIGKILL);
        self.signal(SIGKILL);
        self.phase = Phase::Killed;
    }

    fn signal(&self, signal: Signal) {
        self.group.signal(signal, self.running());
    }

    fn report(&mut self, message: &str) {
        self.reported = true;
        self.output.note(message);
    }

    /// Waits for the output's reader, but not for long once a signal has asked us to end.
    fn deliver_output(self) -> io::Result<u8> {
        let Self { group, signals, mut output, mut outcome, mut interrupt, .. } = self;
        drop(group);
        let mut deadline = None;
        loop {
            if let Some(signal) = interrupt
                && *deadline.get_or_insert(Instant::now() + FAILURE_GRACE) <= Instant::now()
            {
                outcome.fail(signal_status(signal as i32));
                return Ok(outcome.status());
            }
            if readable([Some(output.drain()), Some(signals.fd())], deadline)?.contains(&0) {
                if !output.succeeded() {
                    outcome.fail(1);
                }
                return Ok(outcome.status());
            }
            match signals.next()? {
                Some(Event::End { signal, .. }) => interrupt = interrupt.or(Some(signal)),
                Some(Event::Suspend) => signals::suspend()?,
                _ => {}
            }
        }
    }
}
