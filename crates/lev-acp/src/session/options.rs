//! The session's mode and model, offered both as config options and as modes.

use agent_client_protocol_schema::v1::{self as acp, SessionConfigOptionCategory as Category, SessionUpdate};
use lev_client::transcript::TranscriptUpdate;
use lev_protocol::{Configure, Env, Error, RunMode};
use serde_json::{Value, json};

use super::Session;
use crate::wire::{self, INVALID_PARAMS};

/// Keeps the list of options within one line.
const MAX_MODELS_BYTES: usize = 20_000;
const MODES: [(RunMode, &str, &str, &str); 4] = [
    (RunMode::Ask, "ask", "Ask", "Asks before it changes a file or runs a command"),
    (RunMode::Plan, "plan", "Plan", "Reads and searches, and changes nothing"),
    (RunMode::Auto, "auto", "Auto", "Runs commands and edits files unasked, inside a sandbox"),
    (RunMode::Yolo, "yolo", "Yolo", "Asks for nothing. What the config denies stays denied"),
];

pub(crate) enum Setting {
    Mode(String),
    Option { option: String, value: String },
}

impl Session {
    fn mode_id(&self) -> &'static str {
        MODES.iter().find(|(mode, ..)| *mode == self.options.mode).map_or("ask", |(_, id, ..)| id)
    }

    pub(super) fn modes(&self) -> acp::SessionModeState {
        let modes = MODES.map(|(_, id, name, description)| acp::SessionMode::new(id, name).description(description));
        acp::SessionModeState::new(self.mode_id(), modes.into())
    }

    pub(super) fn config_options(&self) -> Vec<acp::SessionConfigOption> {
        let modes = MODES
            .map(|(_, id, name, description)| acp::SessionConfigSelectOption::new(id, name).description(description));
        let mode =
            acp::SessionConfigOption::select("mode", "Mode", self.mode_id(), modes.to_vec()).category(Category::Mode);
        let model = self.options.model.clone().map(|current| {
            let mut bytes = 0;
            let fitting = self.options.models.iter().filter(|model| {
                bytes += wire::encoded_bytes(model) + 16;
                bytes <= MAX_MODELS_BYTES || **model == current
            });
            let models: Vec<_> =
                fitting.map(|model| acp::SessionConfigSelectOption::new(model.clone(), model)).collect();
            acp::SessionConfigOption::select("model", "Model", current, models).category(Category::Model)
        });
        [mode].into_iter().chain(model).collect()
    }

    pub(super) async fn configure(&mut self, mode: Option<RunMode>, model: Option<String>) -> Result<(), Error> {
        let options =
            self.client.call(Configure { run: self.run.to_string(), mode, model, env: Env::capture() }).await?;
        // A model that was on offer stays so, even after a switch away from it.
        let known = std::mem::replace(&mut self.options, options).models;
        let gone: Vec<_> = known.into_iter().filter(|model| !self.options.models.contains(model)).collect();
        self.options.models.extend(gone);
        Ok(())
    }

    pub(super) async fn set(&mut self, id: Value, setting: Setting) {
        let (option, value) = match &setting {
            Setting::Mode(mode) => ("mode", mode),
            Setting::Option { option, value } => (option.as_str(), value),
        };
        let change = match option {
            "mode" => MODES.iter().find(|(_, id, ..)| id == value).map(|(mode, ..)| (Some(*mode), None)),
            "model" => self.options.models.contains(value).then(|| (None, Some(value.clone()))),
            _ => None,
        };
        let Some((mode, model)) = change else {
            let error =
                wire::error(INVALID_PARAMS, &format!("the option `{option}` with the value `{value}` is not on offer"));
            return self.peer.reply(id, Err::<(), _>(error)).await;
        };
        let outcome = self.configure(mode, model).await.map_err(|error| wire::from_lev(&error));
        let echoes = outcome.is_ok() && mode.is_some();
        let result =
            if let Setting::Mode(_) = setting { json!({}) } else { json!({ "configOptions": self.config_options() }) };
        self.peer.reply(id, outcome.map(|()| result)).await;
        if echoes {
            self.announce_options().await;
        }
    }

    /// Tells the client of a change that was made elsewhere.
    pub(super) async fn follow_options(&mut self, update: &TranscriptUpdate) {
        let differs = matches!(update, TranscriptUpdate::ModeChanged(mode) if *mode != self.options.mode)
            || matches!(update, TranscriptUpdate::ModelChosen { model, .. } if self.options.model.as_ref() != Some(model));
        // The event may be older than a change that this client has made since, so the daemon is asked.
        if differs && self.configure(None, None).await.is_ok() {
            self.announce_options().await;
        }
    }

    async fn announce_options(&mut self) {
        let (mode, options) =
            (acp::CurrentModeUpdate::new(self.mode_id()), acp::ConfigOptionUpdate::new(self.config_options()));
        self.renderer.sender.update(SessionUpdate::CurrentModeUpdate(mode)).await;
        self.renderer.sender.update(SessionUpdate::ConfigOptionUpdate(options)).await;
    }
}
