//! Keeps a patch while it is read, and renders it in chunks, so that a long one does not block a page.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use lev_client::hunks;
use lev_protocol::text::counted;
use lev_protocol::{FilePatch, PathChange, RunId, pages};
use lru::LruCache;
use maud::{Markup, html};

use crate::access::digest;
use crate::html::diff::{self, Look};
use crate::html::highlight::Highlighter;
use crate::html::layout::loading;
use crate::html::words::Exact;

const KEPT_SNAPSHOTS: NonZeroUsize = NonZeroUsize::new(8).unwrap();
const ROWS_PER_CHUNK: usize = 400;
/// Files are sent with the list for this long. The others are fetched as they come into view.
const EAGER_TIME: Duration = Duration::from_millis(150);
const COLOURING_TIME: Duration = Duration::from_secs(1);
/// With more files than this, their list starts folded.
const MAX_OPEN_LIST: usize = 12;

pub struct Snapshots(Mutex<LruCache<String, Arc<Snapshot>>>);

impl Default for Snapshots {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(KEPT_SNAPSHOTS)))
    }
}

impl Snapshots {
    pub(super) fn keep(&self, snapshot: Arc<Snapshot>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).put(snapshot.digest.clone(), snapshot);
    }

    pub(super) fn get(&self, digest: &str) -> Option<Arc<Snapshot>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(digest).cloned()
    }
}

pub(super) struct Snapshot {
    /// It stands for these very changes, so it is the same after the console has been restarted.
    pub digest: String,
    run: RunId,
    /// The query of the page that it is for.
    query: String,
    files: Vec<FilePatch>,
}

impl Snapshot {
    pub fn new(run: &RunId, query: String, files: Vec<FilePatch>) -> Self {
        let digest = digest(serde_json::to_vec(&(run, &query, &files)).unwrap_or_default());
        Self { digest, run: run.clone(), query, files }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn render(&self) -> Markup {
        let eager_until = Instant::now() + EAGER_TIME;
        let added = self.files.iter().map(|file| file.added_lines).sum();
        let removed = self.files.iter().map(|file| file.removed_lines).sum();
        html! {
            details.file-list open[self.files.len() <= MAX_OPEN_LIST] {
                summary { (counted(self.files.len(), "file")) " " (counts(added, removed)) }
                ul.plain {
                    @for (number, file) in self.files.iter().enumerate() {
                        li { a href={ "#file-" (number) } { (heading(file)) } }
                    }
                }
            }
            p.quiet { "Choose a line's number to comment on it." }
            @for (number, file) in self.files.iter().enumerate() {
                details.file id={ "file-" (number) } open {
                    summary { (heading(file)) }
                    div.diff data-path=(file.file.path) {
                        @let eager = (Instant::now() < eager_until).then(|| self.chunk(number, 0)).flatten();
                        (eager.unwrap_or_else(|| self.place_for(number, 0)))
                    }
                }
            }
        }
    }

    /// Some rows of a file, with a place for the next ones.
    pub fn chunk(&self, file_number: usize, chunk_number: usize) -> Option<Markup> {
        let file = self.files.get(file_number)?;
        let rows = diff::rows_of(hunks::of_patch(&file.patch));
        let mut chunks = rows.chunks(ROWS_PER_CHUNK);
        let shown = chunks.nth(chunk_number).unwrap_or_default();
        let highlighter = Highlighter::for_file(Path::new(&file.file.path), Instant::now() + COLOURING_TIME);
        Some(html! {
            @if chunk_number == 0 { (notes(file, rows.is_empty())) }
            div.chunk { (diff::render(shown, &Look::ForReview(highlighter))) }
            @if chunks.next().is_some() { (self.place_for(file_number, chunk_number + 1)) }
        })
    }

    fn place_for(&self, file: usize, chunk: usize) -> Markup {
        let address = format!("{}/changes/{}/{file}/{chunk}{}", pages::run(&self.run), self.digest, self.query);
        html! { div.later data-src=(address) data-replace { (loading("the lines")) } }
    }
}

/// What the lines do not show.
fn notes(file: &FilePatch, has_no_lines: bool) -> Markup {
    let header = file.patch.lines().take_while(|line| !line.starts_with("@@ "));
    let mode_of = |line: &str| match line {
        "new file mode 120000" | "deleted file mode 120000" => Some("A symbolic link"),
        "new file mode 160000" | "deleted file mode 160000" => Some("A submodule"),
        "new file mode 100755" => Some("Executable"),
        "new mode 100755" => Some("Now executable"),
        "new mode 100644" => Some("No longer executable"),
        _ => None,
    };
    html! {
        @for mode in header.filter_map(mode_of) { div.gap { (mode) } }
        @if has_no_lines {
            div.gap { @if file.is_binary { "A binary file, or too large to show" } @else { "No lines to show" } }
        }
    }
}

fn heading(file: &FilePatch) -> Markup {
    html! {
        span.path { (Exact(&file.file.path.replace('\n', "\\n"))) }
        @match file.file.change {
            PathChange::Added => span.badge.done { "New" },
            PathChange::Deleted => span.badge.failed { "Deleted" },
            PathChange::Modified => {}
        }
        (counts(file.added_lines, file.removed_lines))
    }
}

fn counts(added: usize, removed: usize) -> Markup {
    html! { span.counts { span.plus { "+" (added) } " " span.minus { "−" (removed) } } }
}
