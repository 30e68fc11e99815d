//! Drives the real terminal: its modes, its keys, and the signals that end the dashboard.
//!
//! Invariant: however the dashboard ends, short of SIGKILL, the terminal is left as it was found.

use std::io::{IsTerminal, Stdin, Stdout, stdin, stdout};
use std::task::Poll;
use std::time::Instant;

use lev_protocol::{Error, ErrorCode};
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::terminal::{self, DisableLineWrap, EnableLineWrap, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use crate::canvas::Canvas;

/// The length of the queue of keys. When it is full, keys wait in the terminal.
const QUEUED_KEYS: usize = 1024;

/// Fails unless the input and the output are a full-screen terminal.
pub fn check() -> Result<(), Error> {
    if stdin().is_terminal() && stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb") {
        return Ok(());
    }
    let error = Error::new(ErrorCode::BadArgument, "`lev dash` needs a full-screen terminal for its input and output");
    Err(error.with_hint("`lev ps`, `lev respond` and `lev events` work without one"))
}

fn failed(error: std::io::Error) -> Error {
    Error::new(ErrorCode::Internal, format!("cannot use the terminal: {error}"))
        .with_hint("the runs go on; `lev ps` lists them")
}

fn take_over() -> std::io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(stdout(), EnterAlternateScreen, DisableLineWrap, EnableBracketedPaste, cursor::Hide)
}

fn restore() {
    let _ = execute!(stdout(), EnableLineWrap, DisableBracketedPaste, LeaveAlternateScreen, cursor::Show);
    let _ = terminal::disable_raw_mode();
}

/// Makes a panic give the terminal back before it is reported, and then end the process.
fn restore_on_panic() {
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore();
        report_panic(panic);
        // A panic in a task would otherwise leave the loop drawing on the ordinary screen.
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

/// The terminal while the dashboard has it. Dropping the screen gives it back.
pub struct Screen {
    canvas: Canvas<Stdout>,
    /// The terminal's events, each with the time at which it was read, which may be long before it is handled.
    events: mpsc::Receiver<(Event, Instant)>,
    signals: Vec<Signal>,
    /// Tells when the terminal closes. It can do so without a SIGHUP, and crossterm then reads it for ever.
    hang_up: Option<AsyncFd<Stdin>>,
}

impl Screen {
    pub fn open() -> Result<Self, Error> {
        let kinds = [SignalKind::terminate(), SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()];
        let (sender, events) = mpsc::channel(QUEUED_KEYS);
        let screen = Self {
            signals: kinds.into_iter().map(signal).collect::<Result<_, _>>().map_err(failed)?,
            canvas: Canvas::new(stdout(), std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())),
            events,
            #[allow(deprecated, reason = "it is unsound only if the descriptor closes, and standard input never does")]
            hang_up: AsyncFd::with_interest(stdin(), Interest::ERROR).ok(),
        };
        restore_on_panic();
        take_over().map_err(failed)?;
        // It ends with the process: a blocked read cannot be interrupted.
        std::thread::spawn(move || forward_events(&sender));
        Ok(screen)
    }

    /// Waits for the next event, or returns `None` when the dashboard must end. It is safe to cancel.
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

    /// Deals with an event that is for the terminal and no view, and returns whether this was one.
    pub fn handle_own_event(&mut self, event: &Event) -> Result<bool, Error> {
        let key = event.as_key_press_event().filter(|key| key.modifiers == KeyModifiers::CONTROL);
        match key.map(|key| key.code) {
            Some(KeyCode::Char('z')) => {
                restore();
                // It returns when the shell resumes the job, or at once where there is no job control.
                let _ = rustix::process::kill_current_process_group(rustix::process::Signal::TSTP);
                take_over().map_err(failed)?;
            }
            Some(KeyCode::Char('l')) => {}
            // Even if the size is back to what it was, the terminal may have cut or moved rows.
            _ if event.is_resize() => {}
            _ => return Ok(false),
        }
        self.canvas.invalidate();
        Ok(true)
    }

    pub fn draw(&mut self, paint: impl FnOnce(&mut Buffer)) -> Result<(), Error> {
        terminal::size().and_then(|size| self.canvas.draw(size, paint)).map_err(failed)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}
