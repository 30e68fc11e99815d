//! The session's mode and model, offered both as config options and as modes.

use agent_client_protocol_schema::v1::{self as acp, SessionConfigOptionCategory as Category, SessionUpdate};
use lev_client::transcript::TranscriptUpdate;
use lev_protocol::{Configure, Env, Error, RunMode};
use serde_json::{Value, json};

use super::Session;
use crate::wire::{self, INVALID_PARAMS};

/// Keeps the list of options within one line.
const MAX_MODELS_BYTES: usize = 20_000;

/// A mode as the client is offered it.
struct ModeOffer {
    mode: RunMode,
    id: &'static str,
    name: &'static str,
    description: &'static str,
}

const MODES: [ModeOffer; 4] = [
    ModeOffer {
        mode: RunMode::Ask,
        id: "ask",
        name: "Ask",
        description: "Asks before it changes a file or runs a command",
    },
    ModeOffer { mode: RunMode::Plan, id: "plan", name: "Plan", description: "Reads and searches, and changes nothing" },
    ModeOffer {
        mode: RunMode::Auto,
        id: "auto",
        name: "Auto",
        description: "Runs commands and edits files unasked, inside a sandbox",
    },
    ModeOffer {
        mode: RunMode::Yolo,
        id: "yolo",
        name: "Yolo",
        description: "Asks for nothing. What the config denies stays denied",
    },
];

/// A change that the client asks for, by `session/set_mode` or by `session/set_config_option`.
pub(crate) enum Setting {
    Mode(String),
    Option { option: String, value: String },
}

impl Session {
    fn mode_id(&self) -> &'static str {
        MODES.iter().find(|offer| offer.mode == self.options.mode).map_or("ask", |offer| offer.id)
    }

    pub(super) fn modes(&self) -> acp::SessionModeState {
        let modes = MODES.map(|offer| acp::SessionMode::new(offer.id, offer.name).description(offer.description));
        acp::SessionModeState::new(self.mode_id(), modes.into())
    }

    pub(super) fn config_options(&self) -> Vec<acp::SessionConfigOption> {
        let modes =
            MODES.map(|offer| acp::SessionConfigSelectOption::new(offer.id, offer.name).description(offer.description));
        let mode = acp::SessionConfigOption::select("mode", "Mode", self.mode_id(), modes.to_vec());
        let mut options = vec![mode.category(Category::Mode)];
        if let Some(current) = &self.options.model {
            let model = acp::SessionConfigOption::select("model", "Model", current.clone(), self.models(current));
            options.push(model.category(Category::Model));
        }
        options
    }

    /// As many of the models as there is room for, and the current one in any case.
    fn models(&self, current: &str) -> Vec<acp::SessionConfigSelectOption> {
        let mut models = Vec::new();
        let mut bytes = 0;
        for model in &self.options.models {
            bytes += wire::encoded_bytes(model) + 16;
            if bytes <= MAX_MODELS_BYTES || model == current {
                models.push(acp::SessionConfigSelectOption::new(model.clone(), model));
            }
        }
        models
    }

    /// Changes the run's mode or model, if either is given, and reads its options.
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
        let offered_mode = MODES.iter().find(|offer| offer.id == value);
        let outcome = match (option, offered_mode) {
            ("mode", Some(offer)) => self.configure(Some(offer.mode), None).await,
            ("model", _) if self.options.models.contains(value) => self.configure(None, Some(value.clone())).await,
            _ => {
                let why = format!("the option `{option}` with the value `{value}` is not on offer");
                return self.peer.reply_error(id, wire::error(INVALID_PARAMS, &why)).await;
            }
        };
        if let Err(error) = outcome {
            return self.peer.reply_error(id, wire::from_lev(&error)).await;
        }

        let result = match setting {
            Setting::Mode(_) => json!({}),
            Setting::Option { .. } => json!({ "configOptions": self.config_options() }),
        };
        self.peer.reply(id, Ok(result)).await;
        // The client has the mode in two forms, and has set only one of them.
        if option == "mode" {
            self.announce_options().await;
        }
    }

    /// Tells the client of a change that was made elsewhere.
    pub(super) async fn follow_options(&mut self, update: &TranscriptUpdate) {
        let differs = if let TranscriptUpdate::ModeChanged(mode) = update {
            *mode != self.options.mode
        } else if let TranscriptUpdate::ModelChosen { model, .. } = update {
            self.options.model.as_ref() != Some(model)
        } else {
            false
        };
        // The event may be older than a change that this client has made since, so the daemon is asked.
        if differs && self.configure(None, None).await.is_ok() {
            self.announce_options().await;
        }
    }

    async fn announce_options(&mut self) {
        let mode = acp::CurrentModeUpdate::new(self.mode_id());
        let options = acp::ConfigOptionUpdate::new(self.config_options());
        self.renderer.sender.update(SessionUpdate::CurrentModeUpdate(mode)).await;
        self.renderer.sender.update(SessionUpdate::ConfigOptionUpdate(options)).await;
    }
}
