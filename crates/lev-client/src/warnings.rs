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

struct Outlet {
    given: BTreeSet<String>,
    diversion: Option<mpsc::Sender<String>>,
}

static OUTLET: Mutex<Outlet> = Mutex::new(Outlet { given: BTreeSet::new(), diversion: None });

/// For a front end that draws on the terminal. Warnings come here in place of standard error, until this is dropped.
pub fn divert() -> mpsc::Receiver<String> {
    let (sender, warnings) = mpsc::channel(QUEUED_WARNINGS);
    OUTLET.lock().unwrap_or_else(PoisonError::into_inner).diversion = Some(sender);
    warnings
}

pub(crate) fn give(warning: String) {
    let mut outlet = OUTLET.lock().unwrap_or_else(PoisonError::into_inner);
    if outlet.given.insert(warning.clone()) {
        match outlet.diversion.as_ref().filter(|sender| !sender.is_closed()) {
            Some(sender) => drop(sender.try_send(warning)),
            None => drop(writeln!(std::io::stderr(), "warning: {}", inert(&warning))),
        }
    }
}
