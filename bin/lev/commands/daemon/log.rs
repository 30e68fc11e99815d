//! `daemon.log`, and its rotation.
//!
//! Standard error is the log too, so that it takes panics and what a notify command says. A logging crate would neither
//! count those bytes nor move that descriptor to the new file.
//!
//! Invariant: nothing that goes wrong with the log stops the daemon. Only the holder of the home's lock logs, so only
//! one process rotates.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, PoisonError};

use lev_client::launch::open_log;
use lev_protocol::Home;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::writer::{BoxMakeWriter, MakeWriterExt};

const MAX_BYTES: u64 = 8 << 20;
/// `daemon.log.1` is the newest.
const OLDER_FILES: usize = 3;

struct Log {
    home: Home,
    file: Mutex<File>,
    in_foreground: bool,
}

/// Starts logging to `daemon.log`. In the foreground, standard error stays as it is and gets a copy.
pub fn begin(home: &Home, in_foreground: bool) {
    let log = open_log(home).map(|file| Arc::new(Log { home: home.clone(), file: Mutex::new(file), in_foreground }));
    let writer = match log {
        Ok(log) if in_foreground => {
            let copy = Arc::clone(&log);
            let report_panic = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                let _ = (&*copy).write_all(format!("{panic}\n").as_bytes());
                report_panic(panic);
            }));
            BoxMakeWriter::new(log.and(io::stderr))
        }
        Ok(log) => {
            let _ = log.reopen();
            BoxMakeWriter::new(log)
        }
        Err(_) => BoxMakeWriter::new(io::stderr),
    };
    let level = std::env::var("LEV_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(LevelFilter::INFO);
    // A log on a full disk must not take the daemon down with a second error.
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(writer)
        .init();
}

impl Log {
    fn reopen(&self) -> io::Result<File> {
        let file = open_log(&self.home)?;
        if !self.in_foreground {
            rustix::stdio::dup2_stderr(&file)?;
        }
        Ok(file)
    }

    /// Moves on to a new file if this one is full, or if someone has moved or removed it.
    fn renew(&self, file: &mut File) -> io::Result<()> {
        let path = self.home.log();
        let open = file.metadata()?;
        let numbered = |number: usize| path.with_added_extension(number.to_string());
        match fs::metadata(&path) {
            Ok(named) if named.ino() == open.ino() && open.len() < MAX_BYTES => return Ok(()),
            Ok(named) if named.ino() == open.ino() => {
                for number in (1..OLDER_FILES).rev() {
                    let _ = fs::rename(numbered(number), numbered(number + 1));
                }
                fs::rename(&path, numbered(1))?;
            }
            // A home that was removed is not brought back.
            _ if !self.home.path().exists() => return Ok(()),
            _ => {}
        }
        *file = self.reopen()?;
        Ok(())
    }
}

impl Write for &Log {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = self.renew(&mut file);
        file.write_all(entry)?;
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
