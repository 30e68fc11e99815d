//! `lev usage`.

use std::collections::BTreeMap;

use lev_protocol::{Error, Home, Ledger, Spending, Usage, dollars};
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

#[derive(Default, serde::Serialize)]
struct Sum {
    calls: u64,
    #[serde(flatten)]
    usage: Usage,
    cost_usd: f64,
    unpriced_calls: u64,
}

#[derive(serde::Serialize)]
struct JsonRow<'a> {
    day: Option<&'a str>,
    model: Option<&'a str>,
    agent: Option<&'a str>,
    #[serde(flatten)]
    sum: &'a Sum,
}

impl Sum {
    fn add(&mut self, row: &Spending) {
        self.calls += row.calls;
        self.unpriced_calls += row.unpriced_calls;
        self.usage = self.usage + row.usage;
        self.cost_usd += row.cost_usd;
    }

    fn cells(&self, [day, model, agent]: [&str; 3]) -> [String; 8] {
        let cost = match self.unpriced_calls {
            0 => dollars(self.cost_usd),
            unpriced if unpriced == self.calls => "unknown".into(),
            _ => format!("over {}", dollars(self.cost_usd)),
        };
        let Usage { prompt_tokens, cached_tokens, completion_tokens, .. } = self.usage;
        let [calls, prompt, cached, out] =
            [self.calls, prompt_tokens, cached_tokens, completion_tokens].map(|it| it.to_string());
        [day.into(), super::one_line(model), super::one_line(agent), calls, prompt, cached, out, cost]
    }
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let first_day = |days: u16| (chrono::Utc::now().date_naive() - chrono::Days::new(u64::from(days) - 1)).to_string();
    let rows = super::starting_client(home, "usage").call(Ledger { since: arguments.days.map(first_day) }).await?;

    // The key is the day, the model and the agent. `None` stands for one that is not summed by.
    let mut sums = BTreeMap::<[Option<&str>; 3], Sum>::new();
    let mut total = Sum::default();
    for row in &rows {
        let facets = [(Facet::Day, &row.day), (Facet::Model, &row.model), (Facet::Agent, &row.agent)];
        let key = facets.map(|(facet, value)| if arguments.by.contains(&facet) { Some(value.as_str()) } else { None });
        sums.entry(key).or_default().add(row);
        total.add(row);
    }

    if arguments.json {
        let rows: Vec<_> = sums.iter().map(|(&[day, model, agent], sum)| JsonRow { day, model, agent, sum }).collect();
        terminal::json(&json!({ "rows": rows, "total": total }));
    } else if sums.is_empty() {
        terminal::line("no model has been called");
    } else {
        let lines = sums.iter().map(|(key, sum)| sum.cells(key.map(|value| value.unwrap_or("all"))));
        let heading = ["DAY", "MODEL", "AGENT", "CALLS", "IN", "CACHED", "OUT", "COST"];
        terminal::table(heading, lines.chain([total.cells(["total", "", ""])]));
    }
    Ok(())
}
