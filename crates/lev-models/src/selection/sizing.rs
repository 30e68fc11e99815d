//! Settles a model's window, longest reply and price: from the config, else the price table, else its server.

use std::num::NonZero;

use lev_core::ModelChoice;
use lev_protocol::Price;
use serde_json::Value;

use crate::formats::ollama::DEFAULT_WINDOW_TOKENS;
use crate::providers::catalog::{self, Dialect};
use crate::selection::prices::{self, Rates};
use crate::stream::{list, string};
use crate::{Capabilities, Endpoint, Models, ProviderConfig};

/// From this version on, Ollama is known to refuse a prompt that it is told not to shorten.
const STRICT_OLLAMA: [u64; 2] = [0, 13];

/// What is known of a model without asking its server.
pub(crate) struct Sizing<'a> {
    endpoint: &'a Endpoint,
    model: String,
    own: Capabilities,
    is_built_in: bool,
    listed_tokens: Option<u64>,
    rates: Option<Rates>,
}

impl<'a> Sizing<'a> {
    pub fn new(config: &ProviderConfig, endpoint: &'a Endpoint, model: String) -> Self {
        let table = |name: &str| config.capabilities.get(name).copied().unwrap_or_default();
        let own = table(&format!("{}/{model}", endpoint.provider)).over(table(&model));
        let is_built_in = !config.custom.contains_key(&endpoint.provider);
        let find = || prices::find(&endpoint.provider, &model, &chrono::Utc::now().date_naive().to_string());
        let (listed_tokens, rates) = (is_built_in && !endpoint.dialect.is_local()).then(find).flatten().unzip();
        Self { endpoint, model, own, is_built_in, listed_tokens: listed_tokens.flatten(), rates }
    }

    pub fn lacks_window(&self) -> bool {
        self.own.max_context_tokens.is_none() && self.listed_tokens.is_none()
    }

    /// `served_tokens` is the window that the server states.
    pub fn settle(self, served_tokens: Option<u64>) -> ModelChoice {
        let family = catalog::family(&self.model);
        let found = match self.listed_tokens {
            Some(tokens) => tokens.min(family.max_prompt_tokens.unwrap_or(u64::MAX)),
            None => served_tokens.unwrap_or(family.window_tokens),
        };
        // A long prompt can double the price of every token, so it takes the user's word to send one.
        let ordinary = found.min(self.rates.map_or(u64::MAX, Rates::ordinary_tokens));
        let window_tokens = self.own.max_context_tokens.map_or(ordinary, NonZero::get);
        let free = (self.is_built_in && self.endpoint.dialect.is_local()).then(Price::default);
        ModelChoice {
            provider: self.endpoint.provider.clone(),
            model: self.model,
            window_tokens,
            max_output_tokens: self.own.max_output_tokens.map_or(family.max_output_tokens, NonZero::get),
            is_output_limit_guessed: self.own.max_output_tokens.is_none() && self.listed_tokens.is_none(),
            price: self.own.price(self.rates.map(|rates| rates.price_within(window_tokens)).or(free)),
        }
    }
}

impl Models {
    pub(crate) async fn sized(
        &self,
        config: &ProviderConfig,
        (endpoint, model): (Endpoint, String),
        notices: &mut Vec<String>,
    ) -> ModelChoice {
        let sizing = Sizing::new(config, &endpoint, model);
        notices.extend(self.shortcoming(&endpoint).await.map(|(what, fix)| format!("{what}; {fix}")));
        let served =
            if sizing.lacks_window() { self.served_window(&endpoint, &sizing.model, notices).await } else { None };
        sizing.settle(served)
    }

    /// A way in which the server drops part of a request in silence, and the fix.
    pub(crate) async fn shortcoming(&self, endpoint: &Endpoint) -> Option<(String, &'static str)> {
        let server = endpoint.label();
        match endpoint.dialect {
            Dialect::LlamaServer => {
                let props = self.probe(endpoint, "../props").await.ok()?;
                let fix = "start it with --jinja and a template that has them";
                (props["chat_template_caps"]["supports_tools"] == false)
                    .then(|| (format!("the chat template of {server} drops tools"), fix))
            }
            Dialect::Ollama => {
                let answer = self.probe(endpoint, "../api/version").await.ok()?;
                let version = string(&answer["version"]);
                let mut numbers = version.split('.').map(|number| number.parse::<u64>().ok());
                ([numbers.next()??, numbers.next()??] < STRICT_OLLAMA).then(|| {
                    let what = format!("{server} is version {version}, which may cut long prompts in silence");
                    (what, "update Ollama to 0.13 or later")
                })
            }
            Dialect::Anthropic | Dialect::Responses | Dialect::Openai | Dialect::Compatible => {
                (endpoint.base_url.port() == Some(11434)).then(|| {
                    let what = format!("{server} looks like Ollama, which cuts long prompts in silence on this route");
                    (what, "use the provider `ollama`, or kind = \"ollama\"")
                })
            }
            Dialect::Gemini | Dialect::Openrouter => None,
        }
    }

    pub(crate) async fn served_window(
        &self,
        endpoint: &Endpoint,
        model: &str,
        notices: &mut Vec<String>,
    ) -> Option<u64> {
        let positive = |tokens: &Value| tokens.as_u64().filter(|tokens| *tokens > 0);
        match endpoint.dialect {
            Dialect::LlamaServer => {
                positive(&self.probe(endpoint, "../props").await.ok()?["default_generation_settings"]["n_ctx"])
            }
            Dialect::Ollama => {
                let loaded = self.probe(endpoint, "../api/ps").await.unwrap_or_default();
                let named =
                    |it: &&Value| string(&it["name"]).trim_end_matches(":latest") == model.trim_end_matches(":latest");
                let window = list(&loaded["models"]).iter().find(named).and_then(|it| positive(&it["context_length"]));
                if window.is_none() {
                    notices.push(format!(
                        "Ollama has not loaded {model}, so lev assumes a window of {DEFAULT_WINDOW_TOKENS} tokens; \
                         to raise it, set max_context_tokens under [model_capabilities] in config.toml"
                    ));
                }
                window.or(Some(DEFAULT_WINDOW_TOKENS))
            }
            Dialect::Anthropic | Dialect::Gemini | Dialect::Openrouter => {
                self.listing(endpoint).await.ok()?.into_iter().find(|it| it.model == model)?.window_tokens
            }
            Dialect::Responses | Dialect::Openai | Dialect::Compatible => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use lev_protocol::Env;

    use super::*;

    /// The window, and the prices of input, output, cache read and cache write.
    fn settled(name: &str, capabilities: &str) -> (u64, Option<[f64; 4]>) {
        let config = ProviderConfig {
            keys: ["anthropic", "openai"].map(|name| (name, "key".to_owned())).into(),
            custom: toml::from_str("google.base_url = 'http://own.example'").unwrap(),
            capabilities: toml::from_str(capabilities).unwrap(),
            ..Default::default()
        };
        let (provider, model) = name.split_once('/').unwrap();
        let endpoint = config.endpoint(provider, &Env(Default::default())).unwrap();
        let choice = Sizing::new(&config, &endpoint, model.into()).settle(None);
        (choice.window_tokens, choice.price.map(|it| [it.input, it.output, it.cache_read, it.cache_write]))
    }

    #[test]
    fn a_price_comes_from_the_table_only_for_the_provider_that_it_names() {
        assert_eq!(settled("anthropic/claude-sonnet-5", ""), (1_000_000, Some([2.0, 10.0, 0.2, 2.5])));
        assert_eq!(settled("anthropic/claude-next", ""), (200_000, None));
        assert_eq!(settled("google/gemini-3.5-flash", "").1, None);
        assert_eq!(settled("ollama/gpt-5", "").1, Some([0.0; 4]));
        assert_eq!(settled("llama-server/x", "").1, Some([0.0; 4]));
    }

    #[test]
    fn the_window_stops_where_the_price_rises_unless_the_user_says_otherwise() {
        assert_eq!(settled("openai/gpt-5", "").0, 272_000);
        assert_eq!(settled("anthropic/claude-haiku-5-5", "").0, 100_000);
        assert_eq!(settled("openai/gpt-5.5", ""), (272_000, Some([5.0, 30.0, 0.5, 5.0])));
        assert_eq!(
            settled("openai/gpt-5.5", "'gpt-5.5'.max_context_tokens = 500000"),
            (500_000, Some([10.0, 45.0, 1.0, 10.0]))
        );
    }

    #[test]
    fn the_config_overrides_each_figure() {
        let both =
            "x = { input_price = 9, output_price = 2.5 }\n'google/x' = { input_price = 1, cache_read_price = 0 }";
        assert_eq!(settled("google/x", both).1, Some([1.0, 2.5, 0.0, 1.0]));
        assert_eq!(settled("google/x", "x.input_price = 1").1, None);
        assert_eq!(
            settled("anthropic/claude-sonnet-5", "claude-sonnet-5.input_price = 1").1,
            Some([1.0, 10.0, 1.0, 1.0])
        );
        assert_eq!(
            settled("anthropic/claude-sonnet-5", "claude-sonnet-5.output_price = 1").1,
            Some([2.0, 1.0, 0.2, 2.5])
        );
        for bad in ["-1", "nan", "inf", "'3'"] {
            assert!(toml::from_str::<Capabilities>(&format!("input_price = {bad}")).is_err(), "{bad}");
        }
    }
}
