//! `lev stages` and `lev context`.

use lev_protocol::{Error, ErrorCode, Home, Inspect, Inspection, RegionReport, StageReport};
use serde_json::json;

use crate::terminal::{self, BOLD};

#[derive(clap::Args)]
pub struct StagesArguments {
    /// The run
    id: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ContextArguments {
    /// The run
    id: String,
    /// Print this region's text
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
    /// Add every region's text
    #[arg(long, conflicts_with = "region")]
    full: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn stages(home: Home, arguments: StagesArguments) -> Result<(), Error> {
    let Inspection { run_id, stages, path, .. } =
        super::starting_client(home, "stages").call(Inspect { run: arguments.id, content: false }).await?;
    if arguments.json {
        terminal::json(&json!({ "run_id": run_id, "stages": stages, "path": path }));
        return Ok(());
    }
    terminal::table(
        ["  STAGE", "VISITS", "STEPS", "CALLS", "IN", "OUT", "MODEL", "NEXT"],
        stages.iter().map(stage_row),
    );
    let taken: Vec<_> = path.iter().filter_map(|index| Some(stages.get(*index)?.name.as_str())).collect();
    terminal::line(&format!("\npath: {}", taken.join(" → ")));
    Ok(())
}

fn stage_row(stage: &StageReport) -> [String; 8] {
    let edges = stage.edges.iter().map(|edge| match edge.condition.as_str() {
        "always" | "llm_choice" => edge.to.clone(),
        condition => format!("{} ({condition})", edge.to),
    });
    [
        format!("{} {}", if stage.current { '*' } else { ' ' }, stage.name),
        stage.totals.visits.to_string(),
        stage.totals.iterations.to_string(),
        stage.totals.tool_calls.to_string(),
        stage.totals.usage.prompt_tokens.to_string(),
        stage.totals.usage.completion_tokens.to_string(),
        stage.model.clone().unwrap_or_else(|| "-".into()),
        edges.collect::<Vec<_>>().join(", "),
    ]
}

pub async fn context(home: Home, arguments: ContextArguments) -> Result<(), Error> {
    let request = Inspect { run: arguments.id, content: arguments.full || arguments.region.is_some() };
    let Inspection { run_id, mut regions, used_tokens, window_tokens, .. } =
        super::starting_client(home, "context").call(request).await?;
    if let Some(name) = &arguments.region {
        let names = regions.iter().map(|region| region.name.as_str()).collect::<Vec<_>>().join(", ");
        regions.retain(|region| region.name == *name);
        if regions.is_empty() {
            let error = Error::new(ErrorCode::NotFound, format!("run {run_id} has no region `{name}`"));
            return Err(error.with_hint(format!("its regions are {names}")));
        }
    }
    if arguments.json {
        terminal::json(&json!({
            "run_id": run_id,
            "used_tokens": used_tokens,
            "window_tokens": window_tokens,
            "regions": regions,
        }));
        return Ok(());
    }
    if arguments.region.is_none() {
        terminal::table(["REGION", "KIND", "ENTRIES", "TOKENS", "BUDGET", ""], regions.iter().map(region_row));
        terminal::line(&format!("\nthe model sees about {used_tokens} tokens, in a window of {window_tokens}"));
    }
    for region in &regions {
        let Some(content) = region.content.as_deref().filter(|content| !content.is_empty()) else { continue };
        if arguments.full {
            terminal::write(BOLD, &format!("\n--- {} ---\n", region.name));
        }
        terminal::document(content);
    }
    Ok(())
}

fn region_row(region: &RegionReport) -> [String; 6] {
    [
        region.name.clone(),
        region.kind.clone(),
        region.entries.to_string(),
        region.used_tokens.to_string(),
        region.budget_tokens.to_string(),
        if region.hidden { "hidden in this stage" } else { "" }.into(),
    ]
}
