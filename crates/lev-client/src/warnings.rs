//! What the user should know about a request that still went through.
//!
//! Invariant: a process gives each warning once, and never on standard output, which may carry JSON or a protocol.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::{Mutex, PoisonError};

use lev_protocol::text::inert;
use tokio::sync::mpsc;

/// When it is full, further warnings are dropped.
const QUEUED_WARNINGS: usize = 16;

struct Warnings {
    given: BTreeSet<String>,
    diversion: Option<mpsc::Sender<String>>,
}

static WARNINGS: Mutex<Warnings> = Mutex::new(Warnings { given: BTreeSet::new(), diversion: None });

/// Sends warnings to the returned channel in place of standard error, until that is dropped. It is for a front end that
/// draws on the terminal.
pub fn divert() -> mpsc::Receiver<String> {
    let (sender, warnings) = mpsc::channel(QUEUED_WARNINGS);
    WARNINGS.lock().unwrap_or_else(PoisonError::into_inner).diversion = Some(sender);
    warnings
}

pub(crate) fn give(warning: String) {
    let mut warnings = WARNINGS.lock().unwrap_or_else(PoisonError::into_inner);
    let is_new = warnings.given.insert(warning.clone());
    if !is_new {
        return;
    }
    if let Some(sender) = &warnings.diversion
        && !sender.is_closed()
    {
        let _ = sender.try_send(warning);
    } else {
        let _ = writeln!(std::io::stderr(), "warning: {}", inert(&warning));
    }
}
