//! Reads a terminal in raw mode, for the dashboard and the chat: its keys, its closing, and the signals to end.

use std::io::{Stdin, stdin};
use std::task::Poll;
use std::time::Instant;

use ratatui::crossterm::event::{self, Event};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

/// The length of the queue of keys. When it is full, keys wait in the terminal.
const QUEUED_KEYS: usize = 1024;

/// How a front end sets the terminal's modes, and how it gives them back.
#[derive(Clone, Copy)]
pub struct Modes {
    pub take_over: fn() -> std::io::Result<()>,
    pub restore: fn(),
}

/// The terminal's input while a front end has it. Dropping it gives the terminal back.
pub struct Keyboard {
    modes: Modes,
    /// The terminal's events, each with the time at which it was read, which may be long before it is handled.
    events: mpsc::Receiver<(Event, Instant)>,
    signals: Vec<Signal>,
    /// Tells when the terminal closes. It can do so without a SIGHUP, and crossterm then reads it for ever.
    hang_up: Option<AsyncFd<Stdin>>,
}

impl Keyboard {
    pub fn open(modes: Modes) -> std::io::Result<Self> {
        let kinds = [SignalKind::terminate(), SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()];
        let (sender, events) = mpsc::channel(QUEUED_KEYS);
        let keyboard = Self {
            modes,
            events,
            signals: kinds.into_iter().map(signal).collect::<Result<_, _>>()?,
            #[allow(deprecated, reason = "it is unsound only if the descriptor closes, and standard input never does")]
            hang_up: AsyncFd::with_interest(stdin(), Interest::ERROR).ok(),
        };
        restore_on_panic(modes);
        (modes.take_over)()?;
        // It ends with the process: a blocked read cannot be interrupted.
        std::thread::spawn(move || forward_events(&sender));
        Ok(keyboard)
    }

    pub fn has_input(&self) -> bool {
        !self.events.is_empty()
    }

    /// Waits for the next event, or returns `None` when the front end must end. It is safe to cancel.
    pub async fn next(&mut self) -> Option<(Event, Instant)> {
        let signalled = std::future::poll_fn(|context| {
            let any = self.signals.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if any { Poll::Ready(()) } else { Poll::Pending }
        });
        let hung_up = async {
            match &self.hang_up {
                Some(input) => drop(input.ready(Interest::ERROR).await),
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            event = self.events.recv() => event,
            () = signalled => None,
            () = hung_up => None,
        }
    }

    /// Does what Ctrl-Z does. It returns when the shell resumes the job, or at once where there is no job control.
    pub fn suspend(&self) -> std::io::Result<()> {
        (self.modes.restore)();
        let _ = rustix::process::kill_current_process_group(rustix::process::Signal::TSTP);
        (self.modes.take_over)()
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        (self.modes.restore)();
    }
}

/// Makes a panic give the terminal back before it is reported, and then end the process.
fn restore_on_panic(modes: Modes) {
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        (modes.restore)();
        report_panic(panic);
        // A panic in a task would otherwise leave the loop drawing.
        std::process::exit(101);
    }));
}

fn forward_events(sender: &mpsc::Sender<(Event, Instant)>) {
    while let Ok(event) = event::read() {
        if sender.blocking_send((event, Instant::now())).is_err() {
            return;
        }
    }
}
