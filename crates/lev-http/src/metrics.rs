//! Figures for Prometheus, in its text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::{Mutex, PoisonError};

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use lev_protocol::{Error, Ledger, List, RunStatus, Status, Usage};

use crate::callers::Caller;
use crate::refusal::Handled;
use crate::{App, Shared};

/// How many responses had each status.
#[derive(Default)]
pub struct ResponseCounts(Mutex<BTreeMap<u16, u64>>);

impl ResponseCounts {
    pub fn count(&self, status: StatusCode) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(status.as_u16()).or_default() += 1;
    }
}

#[derive(Default)]
struct MetricsText(String);

impl MetricsText {
    /// Each sample has its labels, in braces, or none.
    fn family<V: Display>(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, V)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(self.0, "{name}{labels} {value}");
        }
    }

    fn single(&mut self, name: &str, help: &str, value: usize) {
        self.family(name, help, [(String::new(), value)]);
    }
}

pub async fn metrics(app: Shared, caller: Caller) -> Handled {
    caller.require_operator()?;
    let mut page = MetricsText::default();
    let response_counts = app.response_counts.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let response_counts =
        response_counts.into_iter().map(|(status, count)| (format!("{{status=\"{status}\"}}"), count));
    page.family("lev_http_responses_total", "Responses since this server started.", response_counts);
    page.single("lev_http_streams", "Open streams.", app.streams.count());
    let is_up = of_daemon(&app, &mut page).await.is_ok();
    page.single("lev_daemon_up", "Whether the daemon answers.", is_up.into());
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0).into_response())
}

async fn of_daemon(app: &App, page: &mut MetricsText) -> Result<(), Error> {
    let mut client = app.probe();
    page.single("lev_live_runs", "Runs in the daemon's memory.", client.call(Status {}).await?.live_runs);
    page.single("lev_open_requests", "Approvals, questions and client calls.", client.open_requests().await?.len());
    let runs = client.runs(List { ended_within_secs: Some(0), ..List::default() }).await?;
    let count = |status| (format!("{{status=\"{status}\"}}"), runs.iter().filter(|run| run.status == status).count());
    page.family(
        "lev_runs",
        "Unfinished runs.",
        [RunStatus::Running, RunStatus::WaitingInput, RunStatus::Paused].map(count),
    );
    let mut models = BTreeMap::<String, (u64, Usage, f64)>::new();
    for spent in client.call(Ledger::default()).await? {
        let label = spent.model.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let sum = models.entry(format!("model=\"{label}\"")).or_default();
        *sum = (sum.0 + spent.calls, sum.1 + spent.usage, sum.2 + spent.cost_usd);
    }
    page.family("lev_model_calls_total", "Model calls.", models.iter().map(|(it, sum)| (format!("{{{it}}}"), sum.0)));
    let tokens = models.iter().flat_map(|(model, (_, usage, _))| {
        [("input", usage.prompt_tokens), ("output", usage.completion_tokens)]
            .map(|(kind, count)| (format!("{{{model},kind=\"{kind}\"}}"), count))
    });
    page.family("lev_tokens_total", "Tokens, cached ones included.", tokens);
    let costs = models.iter().map(|(model, sum)| (format!("{{{model}}}"), sum.2));
    page.family("lev_cost_usd_total", "The cost of calls whose price is known.", costs);
    Ok(())
}
