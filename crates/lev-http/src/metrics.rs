//! Reports figures to Prometheus, in its text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::{Mutex, PoisonError};

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use lev_client::Client;
use lev_protocol::{CallTotals, Error, Ledger, List, RunStatus, Status};

use crate::callers::Caller;
use crate::refusal::Handled;
use crate::{App, Shared};

/// How many responses had each status.
#[derive(Default)]
pub struct ResponseCounts(Mutex<BTreeMap<u16, u64>>);

impl ResponseCounts {
    pub fn count(&self, status: StatusCode) {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *counts.entry(status.as_u16()).or_default() += 1;
    }

    fn samples(&self) -> Vec<(String, u64)> {
        let counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        counts.iter().map(|(status, count)| (format!("{{status=\"{status}\"}}"), *count)).collect()
    }
}

/// The body of a response to Prometheus, as it is being written.
#[derive(Default)]
struct MetricsText(String);

impl MetricsText {
    /// Writes a metric with its samples. Each sample has its labels, in braces, or none.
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
    page.family("lev_http_responses_total", "Responses since this server started.", app.response_counts.samples());
    page.single("lev_http_streams", "Open streams.", app.streams.count());
    let is_up = write_daemon_metrics(&app, &mut page).await.is_ok();
    page.single("lev_daemon_up", "Whether the daemon answers.", is_up.into());
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0).into_response())
}

async fn write_daemon_metrics(app: &App, page: &mut MetricsText) -> Result<(), Error> {
    let mut client = app.probe();
    let status = client.call(Status {}).await?;
    page.single("lev_live_runs", "Runs in the daemon's memory.", status.live_runs);
    let requests = client.open_requests().await?;
    page.single("lev_open_requests", "Approvals, questions and client calls.", requests.len());
    let runs = client.runs(List { ended_within_secs: Some(0), ..List::default() }).await?;
    let mut run_counts = Vec::new();
    for status in [RunStatus::Running, RunStatus::WaitingInput, RunStatus::Paused] {
        let count = runs.iter().filter(|run| run.status == status).count();
        run_counts.push((format!("{{status=\"{status}\"}}"), count));
    }
    page.family("lev_runs", "Unfinished runs.", run_counts);
    write_model_metrics(&mut client, page).await
}

async fn write_model_metrics(client: &mut Client, page: &mut MetricsText) -> Result<(), Error> {
    let mut by_label = BTreeMap::<String, CallTotals>::new();
    for spent in client.call(Ledger::default()).await? {
        let model = spent.model.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        by_label.entry(format!("model=\"{model}\"")).or_default().add(&spent.sum);
    }
    let mut calls = Vec::new();
    let mut tokens = Vec::new();
    let mut costs = Vec::new();
    for (label, totals) in by_label {
        calls.push((format!("{{{label}}}"), totals.calls));
        tokens.push((format!("{{{label},kind=\"input\"}}"), totals.usage.prompt_tokens));
        tokens.push((format!("{{{label},kind=\"output\"}}"), totals.usage.completion_tokens));
        costs.push((format!("{{{label}}}"), totals.cost_usd));
    }
    page.family("lev_model_calls_total", "Model calls.", calls);
    page.family("lev_tokens_total", "Tokens, cached ones included.", tokens);
    page.family("lev_cost_usd_total", "The cost of calls whose price is known.", costs);
    Ok(())
}
