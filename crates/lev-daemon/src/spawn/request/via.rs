//! Reads the agents that `--via` lists, and checks those that may take over later.

use lev_core::{AgentAccess, Run, Via};
use lev_protocol::{Env, Error};

use super::refused;
use crate::execute::external;
use crate::services::Services;
use crate::spawn::builder::RunBuilder;

/// Reads the value of `--via`, which is one agent or several with commas between them.
pub(super) fn read(names: &str, effort: Option<String>) -> Result<Via, Error> {
    let mut listed: Vec<String> = Vec::new();
    for name in names.split(',').map(str::trim) {
        if name.is_empty() || listed.iter().any(|earlier| earlier == name) {
            return Err(
                refused("--via has an empty name, or one name twice").with_hint("list each once, as in claude,codex")
            );
        }
        listed.push(name.to_owned());
    }
    let agent = listed[0].clone();
    if listed.len() == 1 {
        listed.clear();
    }
    Ok(Via { agent, effort, timeout_secs: None, listed })
}

/// Refuses a run if one of the agents that may take over could not start. No one may be there when its time comes.
pub(super) async fn check_later_agents(services: &Services, builder: &mut RunBuilder, env: &Env) -> Result<(), Error> {
    let run = builder.sample()?;
    for agent in run.via().iter().flat_map(|via| via.listed.iter().skip(1)) {
        let about_agent =
            |error: Error| Error { message: format!("{agent} could not take over: {}", error.message), ..error };
        let warning = check_agent(services, run.clone().preview_handover(agent), env).await.map_err(about_agent)?;
        builder.warnings.extend(warning);
    }
    Ok(())
}

/// Returns a warning if the run's agent could start, but might get nowhere without a person.
async fn check_agent(services: &Services, run: Run, env: &Env) -> Result<Option<String>, Error> {
    let settings = services.config.last_good()?.settings(run.launch());
    let run = run.preview_turn("", settings);
    let model = external::choose_model(&services.config, &run, None)?;
    run.check_prices(run.budget(), [&model])?;
    let (_, start) = external::prepare_turn(services, &run, env).await?;

    let agent = &run.launch().agent;
    let caution = run.start_caution(&start).map_err(refused)?;
    if let Some(caution) = caution {
        return Ok(Some(format!("a handover to {agent} will wait for your approval, because {caution}")));
    }
    if run.agent_access() == AgentAccess::Ask && !start.can_ask && !start.is_unguarded {
        return Ok(Some(format!(
            "{agent} cannot ask for approvals, so without --yolo it can do little if it takes over"
        )));
    }
    Ok(None)
}
