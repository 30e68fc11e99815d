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

impl Sum {
    fn add(&mut self, row: &Spending) {
        (self.calls, self.unpriced_calls) = (self.calls + row.calls, self.unpriced_calls + row.unpriced_calls);
        (self.usage, self.cost_usd) = (self.usage + row.usage, self.cost_usd + row.cost_usd);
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
    let (mut sums, mut total) = (BTreeMap::<[Option<&str>; 3], Sum>::new(), Sum::default());
    for row in &rows {
        let facets = [(Facet::Day, &row.day), (Facet::Model, &row.model), (Facet::Agent, &row.agent)];
        sums.entry(facets.map(|(facet, value)| arguments.by.contains(&facet).then_some(&**value)))
            .or_default()
            .add(row);
        total.add(row);
    }
    if arguments.json {
        let row = |([day, model, agent], sum): (&[Option<&str>; 3], &Sum)| {
            let mut row = json!({ "day": day, "model": model, "agent": agent });
            json!(sum).as_object().into_iter().flatten().for_each(|(name, value)| row[name] = value.clone());
            row
        };
        terminal::json(&json!({ "rows": sums.iter().map(row).collect::<Vec<_>>(), "total": total }));
    } else if sums.is_empty() {
        terminal::line("no model has been called");
    } else {
        let lines = sums.iter().map(|(key, sum)| sum.cells(key.map(|value| value.unwrap_or("all"))));
        let heading = ["DAY", "MODEL", "AGENT", "CALLS", "IN", "CACHED", "OUT", "COST"];
        terminal::table(heading, lines.chain([total.cells(["total", "", ""])]));
    }
    Ok(())
}
