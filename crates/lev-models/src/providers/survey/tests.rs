use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Barrier, Mutex};

use serde_json::{Value, json};

use super::*;
use crate::providers::catalog::CATALOG;

/// A server on loopback that answers by the request's target, and the heads of the requests that it got.
fn server(answer: impl Fn(&str) -> (u16, Value) + Send + Sync + 'static) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let heads = Arc::<Mutex<Vec<_>>>::default();
    let seen = Arc::clone(&heads);
    let answer = Arc::new(answer);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let seen = Arc::clone(&seen);
            let answer = Arc::clone(&answer);
            std::thread::spawn(move || {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                seen.lock().unwrap().push(head.clone());
                let (status, body) = answer(head.split(' ').nth(1).unwrap());
                write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{body}")
            });
        }
    });
    (address, heads)
}

/// Every built-in provider is pointed at the test's server, under its own name.
fn config(address: &str, keyed: &[&'static str], custom: &str) -> ProviderConfig {
    ProviderConfig {
        base_urls: CATALOG.providers.keys().map(|name| (&**name, format!("http://{address}/{name}/v1"))).collect(),
        keys: keyed.iter().map(|name| (*name, "made-up-key".to_owned())).collect(),
        custom: toml::from_str(custom).unwrap(),
        ..Default::default()
    }
}

async fn survey(config: &ProviderConfig) -> IndexMap<String, ProviderReport> {
    fn sendable<T: Send>(future: T) -> T {
        future
    }
    let reports = sendable(Models::default().survey(config, &Env(Default::default()))).await;
    reports.into_iter().map(|report| (report.provider.clone(), report)).collect()
}

fn models(report: &ProviderReport) -> Vec<(&str, u64, Option<f64>)> {
    report.models.iter().map(|it| (&*it.model, it.window_tokens, it.price.map(|price| price.input))).collect()
}

#[tokio::test]
async fn each_provider_is_asked_in_its_own_way_and_all_at_once() {
    // None of these two is answered until both have asked.
    let both = Barrier::new(2);
    let (address, heads) = server(move |target| {
        let body = match target {
            "/anthropic/v1/models?limit=1000" => {
                both.wait();
                json!({"data": [{"id": "claude-haiku-4-5-20251001"}, {"id": "claude-new", "max_input_tokens": 7000}]})
            }
            "/google/v1/models?pageSize=1000" => {
                both.wait();
                json!({"models": [
                    {"name": "models/gemini-new", "inputTokenLimit": 9000, "supportedGenerationMethods": ["generateContent"]},
                    {"name": "models/veo", "supportedGenerationMethods": ["predict"]},
                ]})
            }
            "/openai/v1/models" => json!({"data": [{"id": "gpt-5-mini"}, {"id": "text-embedding-3-small"}]}),
            "/ollama/v1/models" => json!({"data": [{"id": "a:latest"}, {"id": "b"}]}),
            "/ollama/api/ps" => json!({"models": [{"name": "a:latest", "context_length": 32768}]}),
            "/ollama/api/version" => json!({"version": "0.9.6"}),
            _ => return (404, json!({})),
        };
        (200, body)
    });
    let reports = survey(&config(&address, &["anthropic", "google", "openai"], "")).await;
    assert_eq!(
        models(&reports["anthropic"]),
        [("claude-haiku-4-5-20251001", 200_000, Some(1.0)), ("claude-new", 7000, None)]
    );
    assert_eq!(models(&reports["google"]), [("gemini-new", 9000, None)]);
    assert_eq!(models(&reports["openai"]), [("gpt-5-mini", 272_000, Some(0.25))]);
    assert_eq!(models(&reports["ollama"]), [("a:latest", 32768, Some(0.0)), ("b", 4096, Some(0.0))]);
    assert_eq!(reports["ollama"].fix.as_deref(), Some("update Ollama to 0.13 or later"));
    assert_eq!(
        [reports["ollama"].state, reports["llama-server"].state],
        [Reachability::Reachable, Reachability::Failed]
    );
    assert_eq!(
        serde_json::to_value(&reports["openrouter"]).unwrap(),
        json!({
            "provider": "openrouter", "address": format!("http://{address}"), "state": "not_set_up", "models": [],
            "detail": "openrouter has no key", "fix": "set OPENROUTER_API_KEY, or openrouter_api_key in config.toml",
        })
    );
    let heads = heads.lock().unwrap();
    assert!(heads.iter().all(|head| head.starts_with("GET ") && !head.contains("openrouter")), "{heads:?}");
    assert!(heads.iter().any(|head| head.contains("/google/") && head.contains("x-goog-api-key: made-up-key")));
}

#[tokio::test]
async fn each_failure_comes_with_its_fix_and_without_a_credential() {
    let (address, _) = server(|target| match target {
        "/openrouter/v1/models" => (200, json!({"data": [{"id": "a/b"}]})),
        "/openrouter/v1/key" => (401, json!({"error": {"message": "made-up-key is not known"}})),
        "/google/v1/models?pageSize=1000" => (400, json!({"error": {"details": [{"reason": "API_KEY_INVALID"}]}})),
        "/site/models" => (200, json!({"hello": 1})),
        _ => (404, json!({})),
    });
    let custom = format!(
        "quiet = {{ base_url = 'http://me:password@{address}/password?key=password', models = ['m'] }}\n\
         site.base_url = 'http://{address}/site'\n\
         odd = {{ kind = 'smoke', base_url = 'http://{address}' }}"
    );
    let mut config = config(&address, &["openrouter", "google"], &custom);
    config.default_provider = Some("nobody".into());
    let reports = survey(&config).await;
    let fixes = ["openrouter", "google", "site", "odd", "nobody"].map(|name| {
        assert_eq!(reports[name].state, Reachability::Failed, "{name}");
        reports[name].fix.clone().unwrap()
    });
    assert_eq!(
        fixes,
        [
            "set a valid key in OPENROUTER_API_KEY, or openrouter_api_key in config.toml",
            "set a valid key in GOOGLE_API_KEY, or google_api_key in config.toml",
            "check [model_providers.site] in config.toml",
            "check [model_providers.odd] in config.toml",
            "check default_provider and provider_order in config.toml",
        ]
    );
    assert_eq!(
        (reports["quiet"].state, models(&reports["quiet"])),
        (Reachability::Reachable, vec![("m", 128_000, None)])
    );
    let shown = format!("{reports:?}");
    assert!(!shown.contains("password") && !shown.contains("made-up-key"), "{shown}");
}

#[tokio::test]
async fn odd_listings_and_odd_entries_in_them_are_tolerated() {
    let (address, _) = server(|target| match target {
        "/bare/models" => (200, json!([{"id": "a"}, null, {"id": 7}, "b", {"id": "c", "name": null}])),
        "/anthropic/v1/models?limit=1000" => (200, json!({"data": [{"id": "claude-new", "max_input_tokens": "7"}]})),
        "/ollama/v1/models" => (200, json!({"data": null})),
        "/ollama/api/version" => (200, json!({"version": 1})),
        "/llama-server/v1/models" => (200, json!({"data": [{"id": "d"}], "models": 7})),
        "/llama-server/props" => {
            (200, json!({"default_generation_settings": {"n_ctx": 0}, "chat_template_caps": {"supports_tools": 0}}))
        }
        _ => (404, json!({})),
    });
    let reports = survey(&config(&address, &["anthropic"], &format!("bare.base_url = 'http://{address}/bare'"))).await;
    assert_eq!(models(&reports["bare"]), [("a", 128_000, None), ("c", 128_000, None)]);
    assert_eq!(models(&reports["anthropic"]), [("claude-new", 200_000, None)]);
    assert_eq!(reports["ollama"].fix.as_deref(), Some("fetch one with `ollama pull`"));
    assert_eq!(models(&reports["llama-server"]), [("d", 128_000, Some(0.0))]);
    assert_eq!(reports["llama-server"].detail, None);
}

/// The default ports are not the test's to call, so this asks the rule and not a server.
#[test]
fn only_a_local_default_that_nobody_asked_for_may_be_absent() {
    let config = ProviderConfig::default();
    let env = Env(Default::default());
    assert_eq!(["ollama", "llama-server", "openai"].map(|it| config.may_be_absent(it, &env)), [true, true, false]);
    assert!(!config.may_be_absent("ollama", &Env([("OLLAMA_HOST".to_owned(), "box".to_owned())].into())));
    assert!(!ProviderConfig { default_provider: Some("ollama".into()), ..config }.may_be_absent("ollama", &env));
}
