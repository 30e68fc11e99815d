//! The console's pages, one to a module.

pub mod changes;
pub mod devices;
pub mod inbox;
pub mod new_run;
pub mod run;
pub mod runs;
pub mod schedules;
pub mod sign_in;
pub mod usage;

use std::time::Duration;

use axum::response::Response;
use maud::html;

use crate::app::Visit;
use crate::html::layout::View;
use crate::live::{self, Page};
use crate::refusal::Refusal;

/// A page with nothing on it. A browser whose tabs are all hidden follows it for the status alone.
struct Blank;

impl Page for Blank {
    const PACE: Duration = Duration::from_secs(60);

    async fn render(&mut self, _: &Visit) -> Result<View, Refusal> {
        Ok(View::new("Status", None, html! {}))
    }
}

pub async fn status(visit: Visit) -> Result<Response, Refusal> {
    live::respond(visit, Blank).await
}
