//! The supervisor of a job.
//!
//! It is started with the job's socket as standard output, and with the lock on the job's folder as standard error. It
//! moves the program's output to the spool, and does what the daemon that is connected says.
//!
//! Invariant: with no daemon for the order's `linger`, it ends the program.

use std::io;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use lev_protocol::lines::{Line, LineReader};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf, pipe};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::descendants::Descendants;
use super::input::ProgramInput;
use super::program::StartedProgram;
use super::{EndSignals, begin, block_on, duplicate, null_device, use_umask_of};
use crate::jobs::folder::JobFolder;
use crate::jobs::order::{JobCommand, JobOrder};
use crate::jobs::spool::Spool;
use crate::{ProcessEnding, ProcessExit, Program};

const READ_BYTES: usize = 64 << 10;
/// The most that a pipe holds. Only a process that has escaped can send more once the tree has ended.
const MAX_PIPE_BYTES: usize = 1 << 20;
/// The wait before output is written again, when the disk has refused it.
const DISK_RETRY: Duration = Duration::from_millis(200);
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn main() -> io::Result<()> {
    let listener = UnixListener::from(duplicate(io::stdout())?);
    let _lock = duplicate(io::stderr())?;
    let null = null_device()?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    let order: JobOrder = begin()?;

    block_on(async {
        let mut daemon = DaemonLink::new(listener, order.linger)?;
        let exit = supervise(&order, &mut daemon).await;
        let exit = exit.unwrap_or_else(|error| ProcessExit::new(ProcessEnding::NotStarted(error.to_string())));
        let _ = JobFolder::at(order.folder.clone()).write_exit(&exit);
        daemon.report(&exit).await;
        Ok(())
    })
}

/// Runs the program until its whole tree has ended. An error means that it did not start.
async fn supervise(order: &JobOrder, daemon: &mut DaemonLink) -> io::Result<ProcessExit> {
    let mut child_exits = signal(SignalKind::child())?;
    let end_signals = EndSignals::listen()?;
    // With a handler, a write past `ulimit -f` fails as one to a full disk does.
    let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;

    let spool =
        Spool::create(&order.folder, matches!(order.spec.program, Program::Agent { .. } | Program::Hook { .. }))?;
    use_umask_of(&order.spec.env);
    let (program, input, output) = StartedProgram::start(order)?;
    let mut job = RunningJob {
        descendants: Descendants::new(program.pid),
        input: ProgramInput::new(input),
        output: OutputPump { pipe: Some(output), spool, unwritten: Vec::new() },
        clock: TimeoutClock::new(order.spec.timeout),
        end_signals,
    };

    let mut exit = ProcessExit::new(job.run(daemon, &mut child_exits).await);
    exit.leftovers = job.end_tree(&mut child_exits).await;
    job.write_last_output(daemon, &exit.ending).await;
    program.finish(&mut exit);
    Ok(exit)
}

struct RunningJob {
    descendants: Descendants,
    input: ProgramInput,
    output: OutputPump,
    clock: TimeoutClock,
    end_signals: EndSignals,
}

impl RunningJob {
    /// Returns when the program has exited, or is to be ended.
    async fn run(&mut self, daemon: &mut DaemonLink, child_exits: &mut Signal) -> ProcessEnding {
        loop {
            tokio::select! {
                biased;
                _ = child_exits.recv() => {
                    if let Some(ending) = self.descendants.program_ending() {
                        return ending;
                    }
                }
                () = self.end_signals.recv() => return ProcessEnding::Stopped,
                () = self.clock.expiry() => return ProcessEnding::TimedOut,
                news = daemon.next() => {
                    if let Some(ending) = self.take(news) {
                        return ending;
                    }
                }
                () = self.input.send_some(), if self.input.has_unsent() => {}
                () = self.output.pump() => {
                    daemon.nudge();
                    if self.output.spool.is_full() {
                        return ProcessEnding::OutputOverLimit;
                    }
                }
            }
        }
    }

    /// Returns an ending if the program is to be ended.
    fn take(&mut self, news: DaemonNews) -> Option<ProcessEnding> {
        match news {
            DaemonNews::Command(JobCommand::Stop) => return Some(ProcessEnding::Stopped),
            DaemonNews::Command(JobCommand::ShutDown) => return Some(ProcessEnding::ShutDown),
            DaemonNews::Command(JobCommand::Freeze(true)) => self.descendants.freeze(),
            DaemonNews::Command(JobCommand::Freeze(false)) => self.descendants.thaw(),
            DaemonNews::Command(JobCommand::HoldTimeout(is_held)) => self.clock.set_held(is_held),
            DaemonNews::Command(JobCommand::Input { key, text }) => {
                self.input.queue(key, &text);
                if self.input.is_overfull() {
                    return Some(ProcessEnding::InputUnread);
                }
            }
            DaemonNews::Command(JobCommand::CloseInput) => self.input.close(),
            DaemonNews::Gone => self.clock.set_held(false),
            DaemonNews::GoneForGood => return Some(ProcessEnding::Abandoned),
        }
        None
    }

    /// Ends what is left of the tree, whose last words must not block it. Returns how many processes that was.
    async fn end_tree(&mut self, child_exits: &mut Signal) -> usize {
        let mut ended = std::pin::pin!(self.descendants.end_all(child_exits));
        loop {
            tokio::select! {
                biased;
                count = &mut ended => return count,
                () = self.output.pump() => {}
            }
        }
    }

    /// Empties the pipe into the spool. A program that has run to its end has its output held until the disk has room,
    /// as the daemon holds a result.
    async fn write_last_output(&mut self, daemon: &mut DaemonLink, ending: &ProcessEnding) {
        self.output.drain();
        let has_exited = matches!(ending, ProcessEnding::Exited(_) | ProcessEnding::Signalled(_));
        while has_exited && !self.output.unwritten.is_empty() {
            tokio::select! {
                () = self.end_signals.recv() => return,
                news = daemon.next() => {
                    if self.take(news).is_some() {
                        return;
                    }
                }
                () = self.output.pump() => {}
            }
        }
    }
}

/// Moves the program's output from its pipe to the spool.
struct OutputPump {
    /// It is absent once it has closed.
    pipe: Option<pipe::Receiver>,
    spool: Spool,
    /// What the disk has refused so far. The pipe is not read meanwhile, so the program waits.
    unwritten: Vec<u8>,
}

impl OutputPump {
    /// Moves one piece. It is safe to cancel.
    async fn pump(&mut self) {
        if !self.unwritten.is_empty() {
            sleep(DISK_RETRY).await;
        } else if let Some(pipe) = &mut self.pipe {
            self.unwritten.reserve(READ_BYTES);
            if !pipe.read_buf(&mut self.unwritten).await.is_ok_and(|count| count > 0) {
                self.pipe = None;
            }
        } else {
            std::future::pending::<()>().await;
        }
        let _ = self.spool.append(&mut self.unwritten);
    }

    /// Moves what is in the pipe now, and closes it.
    fn drain(&mut self) {
        if let Some(pipe) = self.pipe.take() {
            self.unwritten.reserve(MAX_PIPE_BYTES);
            let _ = rustix::io::read(&pipe, rustix::buffer::spare_capacity(&mut self.unwritten));
        }
        let _ = self.spool.append(&mut self.unwritten);
    }
}

/// The time that a program has left.
enum TimeoutClock {
    Unlimited,
    Running { until: Instant },
    Held { left: Duration },
}

impl TimeoutClock {
    fn new(timeout: Option<Duration>) -> Self {
        timeout.map_or(Self::Unlimited, |left| Self::Running { until: Instant::now() + left })
    }

    fn set_held(&mut self, is_held: bool) {
        match *self {
            Self::Running { until } if is_held => *self = Self::Held { left: until - Instant::now() },
            Self::Held { left } if !is_held => *self = Self::new(Some(left)),
            Self::Unlimited | Self::Running { .. } | Self::Held { .. } => {}
        }
    }

    async fn expiry(&self) {
        match *self {
            Self::Running { until } => sleep_until(until).await,
            Self::Unlimited | Self::Held { .. } => std::future::pending().await,
        }
    }
}

enum DaemonNews {
    Command(JobCommand),
    Gone,
    /// No daemon has come in time.
    GoneForGood,
}

/// The job's socket, and the daemon that is connected to it. The next one is accepted only when that has gone.
struct DaemonLink {
    listener: tokio::net::UnixListener,
    connection: Option<(LineReader<OwnedReadHalf>, OwnedWriteHalf)>,
    linger: Duration,
    alone_since: Instant,
}

impl DaemonLink {
    fn new(listener: UnixListener, linger: Duration) -> io::Result<Self> {
        // The daemon connects before it starts the supervisor.
        let (first, _) = listener.accept()?;
        first.set_nonblocking(true)?;
        listener.set_nonblocking(true)?;
        let listener = tokio::net::UnixListener::from_std(listener)?;
        let mut link = Self { listener, connection: None, linger, alone_since: Instant::now() };
        link.attach(tokio::net::UnixStream::from_std(first)?);
        Ok(link)
    }

    fn attach(&mut self, stream: tokio::net::UnixStream) {
        let (reader, writer) = stream.into_split();
        self.connection = Some((LineReader::new(reader, usize::MAX), writer));
    }

    /// It is safe to cancel.
    async fn next(&mut self) -> DaemonNews {
        loop {
            let Some((lines, _)) = &mut self.connection else {
                tokio::select! {
                    () = sleep_until(self.alone_since + self.linger) => return DaemonNews::GoneForGood,
                    Ok((stream, _)) = self.listener.accept() => self.attach(stream),
                }
                self.nudge();
                continue;
            };
            let Ok(Some(Line::Whole(line))) = lines.next().await else {
                self.connection = None;
                self.alone_since = Instant::now();
                return DaemonNews::Gone;
            };
            // A line that a dying daemon has cut short is passed over.
            if let Ok(command) = serde_json::from_slice(&line) {
                return DaemonNews::Command(command);
            }
        }
    }

    /// Has the daemon look at the spool. If the socket is full, the daemon has yet to read an earlier nudge.
    fn nudge(&self) {
        if let Some((_, writer)) = &self.connection {
            let _ = rustix::io::write(writer.as_ref(), b"\n");
        }
    }

    async fn report(&mut self, exit: &ProcessExit) {
        if let Some((_, writer)) = &mut self.connection
            && let Ok(report) = serde_json::to_vec(exit)
        {
            let _ = timeout(REPORT_TIMEOUT, writer.write_all(&report)).await;
        }
    }
}
