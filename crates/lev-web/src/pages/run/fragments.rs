//! The parts of a transcript that are fetched after its page.

use axum::response::{Html, IntoResponse, Response};
use lev_protocol::{Image, RunId};

use crate::app::{Path, Visit, blocking};
use crate::html::entries;
use crate::refusal::Refusal;
use crate::run_log::{Content, Progress, RunLog};

/// The kinds of image that cannot hold a script.
const MEDIA_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub async fn body(visit: Visit, Path((run, entry)): Path<(String, String)>) -> Result<Html<String>, Refusal> {
    let (run, entry) =
        at_entry(&visit, &run, &entry, |run, log, place| (run.clone(), log.entries[place].clone())).await?;
    Ok(Html(blocking(move || entries::body(&run, &entry).into_string()).await?))
}

pub async fn earlier(visit: Visit, Path((run, entry)): Path<(String, String)>) -> Result<Html<String>, Refusal> {
    let html = at_entry(&visit, &run, &entry, |run, log, place| entries::last_of(run, &log.entries[..place])).await?;
    Ok(Html(html.into_string()))
}

pub async fn image(
    visit: Visit,
    Path((run, entry, number)): Path<(String, String, usize)>,
) -> Result<Response, Refusal> {
    let entry = at_entry(&visit, &run, &entry, |_, log, place| log.entries[place].clone()).await?;
    let images = match &entry.content {
        Content::Message { prompt, .. } => prompt.images.as_slice(),
        Content::Call(call) => call.result.as_ref().map_or(&[][..], |result| &result.images),
        _ => &[],
    };
    let missing = || Refusal::not_found("there is no such image");
    let image = images.get(number).ok_or_else(missing)?;
    let media_type = MEDIA_TYPES.into_iter().find(|known| *known == image.media_type).ok_or_else(missing)?;
    let bytes = Image::bytes_of(&image.data).map_err(|_| missing())?;
    Ok(([("content-type", media_type)], bytes).into_response())
}

/// Waits until the run's log has been read, and gives `read` the place of the entry in it.
async fn at_entry<T>(
    visit: &Visit,
    run: &str,
    entry: &str,
    read: impl FnOnce(&RunId, &RunLog, usize) -> T,
) -> Result<T, Refusal> {
    let run = visit.run(run).await?;
    let missing = || Refusal::not_found("this run has no such step");
    let mut log = visit.app.run_logs.get(&run.run_id);
    let log = log.wait_for(|log| log.progress != Progress::Loading).await.map_err(|_| missing())?;
    let place = log.place_of(entry).ok_or_else(missing)?;
    Ok(read(&run.run_id, &log, place))
}
