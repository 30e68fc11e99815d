//! `lev usage`.

use std::collections::BTreeMap;

use lev_protocol::{CallTotals, Error, Home, Ledger, Usage};
use serde_json::json;

use crate::terminal;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Facet {
    Day,
    Model,
    Agent,
}

#[derive(clap::Args)]
#[command(after_help = "Days are in UTC. Costs are worked out from list prices, so a bill can differ.")]
pub struct Arguments {
    /// What to sum by
    #[arg(long, value_delimiter = ',', default_value = "day,model,agent")]
    by: Vec<Facet>,
    /// Only the last so many days, today included [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    days: Option<u16>,
    /// Print the rows and their total as JSON
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct JsonRow<'a> {
    day: Option<&'a str>,
    model: Option<&'a str>,
    agent: Option<&'a str>,
    #[serde(flatten)]
    sum: &'a CallTotals,
}

fn cells(sum: &CallTotals, [day, model, agent]: [&str; 3]) -> [String; 8] {
    let Usage { prompt_tokens, cached_tokens, completion_tokens, .. } = sum.usage;
    let [calls, prompt, cached, out] =
        [sum.calls, prompt_tokens, cached_tokens, completion_tokens].map(|it| it.to_string());
    [day.into(), super::one_line(model), super::one_line(agent), calls, prompt, cached, out, sum.cost_text()]
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let first_day = |days: u16| (chrono::Utc::now().date_naive() - chrono::Days::new(u64::from(days) - 1)).to_string();
    let request = Ledger { since: arguments.days.map(first_day), by_project: false };
    let rows = super::starting_client(home, "usage").call(request).await?;

    // The key is the day, the model and the agent. `None` stands for one that is not summed by.
    let mut sums = BTreeMap::<[Option<&str>; 3], CallTotals>::new();
    let mut total = CallTotals::default();
    for row in &rows {
        let facets = [(Facet::Day, &row.day), (Facet::Model, &row.model), (Facet::Agent, &row.agent)];
        let key = facets.map(|(facet, value)| if arguments.by.contains(&facet) { Some(value.as_str()) } else { None });
        sums.entry(key).or_default().add(&row.sum);
        total.add(&row.sum);
    }

    if arguments.json {
        let rows: Vec<_> = sums.iter().map(|(&[day, model, agent], sum)| JsonRow { day, model, agent, sum }).collect();
        terminal::json(&json!({ "rows": rows, "total": total }));
    } else if sums.is_empty() {
        terminal::line("no model has been called");
    } else {
        let lines = sums.iter().map(|(key, sum)| cells(sum, key.map(|value| value.unwrap_or("all"))));
        let heading = ["DAY", "MODEL", "AGENT", "CALLS", "IN", "CACHED", "OUT", "COST"];
        terminal::table(heading, lines.chain([cells(&total, ["total", "", ""])]));
    }
    Ok(())
}
