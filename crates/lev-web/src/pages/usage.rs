//! What the models have used, as charts by day, model and project.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::response::Response;
use chrono::{Days, NaiveDate, Utc};
use lev_client::project_name;
use lev_client::short_count;
use lev_protocol::{CallTotals, Ledger, Spending, dollars};
use maud::{Markup, html};
use serde::Deserialize;

use crate::app::{Query, Visit};
use crate::html::layout::{Section, View, empty};
use crate::html::words::{Text, tokens_of};
use crate::live::{self, Page};
use crate::refusal::Refusal;

const PERIODS: [u64; 3] = [7, 30, 90];
const MAX_DAYS: u64 = 366;
const MAX_BARS: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Measure {
    Cost,
    Tokens,
}

impl Measure {
    fn name(self) -> &'static str {
        match self {
            Self::Cost => "cost",
            Self::Tokens => "tokens",
        }
    }

    fn of(self, totals: &CallTotals) -> f64 {
        match self {
            Self::Cost => totals.cost_usd,
            Self::Tokens => tokens_of(&totals.usage) as f64,
        }
    }

    fn text(self, totals: &CallTotals) -> String {
        match self {
            Self::Cost => totals.cost_text(),
            Self::Tokens => short_count(tokens_of(&totals.usage)),
        }
    }
}

#[derive(Deserialize)]
pub struct UsagePage {
    days: Option<u64>,
    /// Without it, cost if any is known.
    by: Option<Measure>,
}

pub async fn page(visit: Visit, Query(page): Query<UsagePage>) -> Result<Response, Refusal> {
    if page.days.is_some_and(|days| !(1..=MAX_DAYS).contains(&days)) {
        return Err(Refusal::bad_request(format!("`days` must be from 1 to {MAX_DAYS}")));
    }
    live::respond(visit, page).await
}

impl Page for UsagePage {
    const PACE: Duration = Duration::from_secs(5);

    async fn render(&mut self, visit: &Visit) -> Result<View, Refusal> {
        let days = self.days.unwrap_or(30);
        let first_day = Utc::now().date_naive() - Days::new(days - 1);
        let ledger = visit.call(Ledger { since: Some(first_day.to_string()), by_project: true }).await?;
        let total = totals_by(&ledger, |_| ()).remove(&()).unwrap_or_default();
        let measure = self.by.unwrap_or(if total.cost_usd > 0.0 { Measure::Cost } else { Measure::Tokens });
        let by_model = totals_by(&ledger, |row| row.model.clone());
        let by_project = totals_by(&ledger, |row| row.project.clone());
        let project_bars = by_project.into_iter().map(|(project, totals)| {
            (project.map_or_else(|| "Runs that were removed".into(), |project| project_name(&project)), totals)
        });
        let main = html! {
            header.heading { h1 { "Usage" } }
            (switches(days, measure))
            @if ledger.is_empty() {
                (empty("No usage in this time", html! { p { "Each call of a model is counted here." } }))
            } @else {
                (headline(&total))
                (day_chart(&ledger, first_day, days, measure))
                div.fields {
                    (bar_chart("By model", by_model.into_iter().collect(), measure))
                    (bar_chart("By project", project_bars.collect(), measure))
                }
            }
        };
        Ok(View::new("Usage", Some(Section::Usage), main))
    }
}

fn totals_by<K: Ord>(ledger: &[Spending], key_of: impl Fn(&Spending) -> K) -> BTreeMap<K, CallTotals> {
    let mut totals = BTreeMap::<K, CallTotals>::new();
    for row in ledger {
        totals.entry(key_of(row)).or_default().add(&row.sum);
    }
    totals
}

fn switches(days: u64, measure: Measure) -> Markup {
    let link = |to_days: u64, to_measure: Measure, label: &str| {
        let is_current = (to_days, to_measure) == (days, measure);
        html! {
            a href={ "/usage?days=" (to_days) "&by=" (to_measure.name()) } aria-current=[is_current.then_some("page")] {
                (label)
            }
        }
    };
    html! {
        div.toolbar {
            nav.segments aria-label="Period" {
                @for period in PERIODS { (link(period, measure, &format!("{period} days"))) }
            }
            nav.segments aria-label="Measure" {
                (link(days, Measure::Cost, "Cost")) (link(days, Measure::Tokens, "Tokens"))
            }
        }
    }
}

fn headline(total: &CallTotals) -> Markup {
    html! {
        dl.headline {
            div { dt { "Cost" } dd { (dollars(total.cost_usd)) } }
            div { dt { "Tokens" } dd { (short_count(tokens_of(&total.usage))) } }
            div { dt { "Calls" } dd { (short_count(total.calls)) } }
        }
        @if total.unpriced_calls > 0 {
            p.quiet { "The cost leaves out " (total.unpriced_calls) " of the calls, whose model has no known price." }
        }
    }
}

/// A part of the largest value, in percent.
fn share(value: f64, largest: f64) -> f64 {
    if value > 0.0 { (100.0 * value / largest).max(1.0) } else { 0.0 }
}

fn day_chart(ledger: &[Spending], first_day: NaiveDate, days: u64, measure: Measure) -> Markup {
    let by_day = totals_by(ledger, |row| row.day.clone());
    let peak = by_day.values().max_by(|one, other| measure.of(one).total_cmp(&measure.of(other)));
    let largest = peak.map_or(0.0, |totals| measure.of(totals));
    html! {
        section.panel {
            h2 {
                "By day " span.quiet { "UTC, at most " (peak.map(|totals| measure.text(totals)).unwrap_or_default()) }
            }
            svg.days viewBox={ "0 0 " (10 * days) " 100" } preserveAspectRatio="none" role="img"
                aria-label="A bar for each day" {
                @for (place, day) in first_day.iter_days().take(days as usize).enumerate() {
                    @if let Some(totals) = by_day.get(&day.to_string()) {
                        @let height = share(measure.of(totals), largest);
                        rect x=(10 * place + 1) y=(format!("{:.1}", 100.0 - height)) width="8"
                            height=(format!("{height:.1}")) {
                            title { (day) ": " (measure.text(totals)) }
                        }
                    }
                }
            }
            p.axis { span { (first_day.format("%-d %b")) } span { "Today" } }
            details {
                summary { "As numbers" }
                dl { @for (day, totals) in by_day.iter().rev() { dt { (day) } dd { (measure.text(totals)) } } }
            }
        }
    }
}

fn bar_chart(heading: &str, mut bars: Vec<(String, CallTotals)>, measure: Measure) -> Markup {
    bars.sort_by(|(_, one), (_, other)| measure.of(other).total_cmp(&measure.of(one)));
    if bars.len() > MAX_BARS {
        let mut rest = CallTotals::default();
        for (_, totals) in bars.drain(MAX_BARS - 1..) {
            rest.add(&totals);
        }
        bars.push(("All others".into(), rest));
    }
    let largest = bars.iter().map(|(_, totals)| measure.of(totals)).fold(0.0, f64::max);
    html! {
        section.panel {
            h2 { (heading) }
            ul.bars {
                @for (name, totals) in &bars {
                    li {
                        span { (Text(name)) }
                        span { (measure.text(totals)) }
                        svg aria-hidden="true" {
                            rect width=(format!("{:.1}%", share(measure.of(totals), largest))) height="100%" {}
                        }
                    }
                }
            }
        }
    }
}
