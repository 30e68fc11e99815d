//! A spinner that says what lev is waiting for, once the wait has become long.
//!
//! Invariant: it is drawn only when both outputs are a terminal, it is gone before anything else is written, and it
//! never touches what the user is typing.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle, TermLike};
use lev_protocol::text::{excerpt, inert};
use tokio::sync::Notify;
use unicode_width::UnicodeWidthStr;

/// The silence after which a wait counts as long.
const DELAY: Duration = Duration::from_millis(800);
const FRAME: Duration = Duration::from_millis(120);
const ERASE_BELOW: &str = "\x1b[J";

/// What lev is waiting for, and since when.
struct Wait {
    what: String,
    since: Instant,
    /// The cursor's line is in use, so the spinner takes the next.
    is_below: bool,
}

/// The one spinner of the process, and what it must know of the output.
struct State {
    wait: Option<Wait>,
    drawn: Option<ProgressBar>,
    last_output: Option<Instant>,
    /// The width of the output's unfinished last line.
    open_columns: usize,
}

static STATE: Mutex<State> = Mutex::new(State { wait: None, drawn: None, last_output: None, open_columns: 0 });
static CHANGED: Notify = Notify::const_new();

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Says what is being waited for from now on, or that nothing is.
pub fn wait_for(what: Option<&str>) {
    replace(what, false);
}

/// Does as [`wait_for`], but draws below the cursor's line, which may be unfinished or hold what the user types.
pub fn wait_below_for(what: Option<&str>) {
    replace(what, true);
}

/// Does `work`, and says meanwhile that `what` is being waited for.
pub async fn during<T>(what: &str, work: impl Future<Output = T>) -> T {
    wait_for(Some(what));
    let outcome = work.await;
    wait_for(None);
    outcome
}

fn replace(what: Option<&str>, is_below: bool) {
    let mut state = state();
    let is_unchanged = match &state.wait {
        Some(wait) => what == Some(&wait.what) && is_below == wait.is_below,
        None => what.is_none(),
    };
    if is_unchanged {
        return;
    }
    state.erase();
    state.wait = what.map(|what| Wait { what: what.into(), since: Instant::now(), is_below });
    CHANGED.notify_one();
}

/// Erases the spinner, and notes where `output` will leave the cursor. It must be called before all output.
pub(super) fn make_way(output: &[u8]) {
    let mut state = state();
    state.erase();
    state.last_output = Some(Instant::now());
    let last_line = output.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    let starts_new_line = last_line.len() < output.len();
    if starts_new_line {
        state.open_columns = 0;
    }
    state.open_columns += String::from_utf8_lossy(last_line).width();
}

/// Does `work`, and draws whatever it says that it waits for.
pub async fn shown<T>(work: impl Future<Output = T>) -> T {
    let can_draw = io::stdout().is_terminal()
        && io::stderr().is_terminal()
        && std::env::var_os("TERM").is_some_and(|term| !term.is_empty() && term != "dumb");
    tokio::pin!(work);
    loop {
        let is_waiting = state().wait.is_some();
        tokio::select! {
            biased;
            outcome = &mut work => {
                wait_for(None);
                return outcome;
            }
            () = CHANGED.notified(), if can_draw && !is_waiting => {}
            () = tokio::time::sleep(FRAME), if can_draw && is_waiting => state().draw(),
        }
    }
}

impl State {
    fn erase(&mut self) {
        if let Some(bar) = self.drawn.take() {
            bar.finish_and_clear();
        }
    }

    fn draw(&mut self) {
        let Some(wait) = &self.wait else { return };
        let is_quiet = wait.since.elapsed() >= DELAY && self.last_output.is_none_or(|at| at.elapsed() >= DELAY);
        // After a line that just fills the screen, moving the cursor would make the next letter replace the last.
        let is_at_margin = self.open_columns > 0 && self.open_columns.is_multiple_of(usize::from(width()));
        if !is_quiet || is_at_margin || super::is_in_background(io::stderr()) {
            return;
        }
        let bar = self.drawn.get_or_insert_with(|| {
            let line = StatusLine { is_below: wait.is_below, text: Mutex::default() };
            let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::term_like(Box::new(line)));
            let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("the template is valid");
            let what = inert(&excerpt(&wait.what, 200)).replace('\t', " ");
            bar.with_style(style).with_elapsed(wait.since.elapsed()).with_message(what)
        });
        bar.tick();
    }
}

fn width() -> u16 {
    match rustix::termios::tcgetwinsize(io::stderr()) {
        Ok(size) if size.ws_col > 1 => size.ws_col,
        Ok(_) | Err(_) => 80,
    }
}

/// The line on which indicatif draws.
///
/// indicatif's own target redraws the cursor's line, which would wipe out a half-typed message or an open reply.
#[derive(Debug)]
struct StatusLine {
    is_below: bool,
    text: Mutex<String>,
}

impl TermLike for StatusLine {
    fn width(&self) -> u16 {
        width() - 1
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        self.text.lock().unwrap_or_else(PoisonError::into_inner).push_str(text);
        Ok(())
    }

    fn flush(&self) -> io::Result<()> {
        let text = std::mem::take(&mut *self.text.lock().unwrap_or_else(PoisonError::into_inner));
        let frame = match (text.trim(), self.is_below) {
            (text, false) => format!("\r{text}{ERASE_BELOW}"),
            ("", true) => ERASE_BELOW.into(),
            // Down and up again makes room at the foot of the screen. Then the cursor is saved, and put back.
            (text, true) => format!("{ERASE_BELOW}\x1bD\x1b[A\x1b7\x1b[B\r{text}\x1b8"),
        };
        io::stderr().write_all(frame.as_bytes())
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.write_str(text)
    }

    fn clear_line(&self) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_up(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_down(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_right(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_left(&self, _: usize) -> io::Result<()> {
        Ok(())
    }
}
