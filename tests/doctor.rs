//! `lev doctor` and `lev models`.

use crate::harness::*;

/// Each check that is not well with its fix.
fn faults(w: &World) -> Vec<String> {
    let ran = w.lev(&["doctor", "--json"]);
    assert_eq!(ran.code, Some(i32::from(ran.out.contains("\"failed\""))));
    let report: Value = serde_json::from_str(&ran.out).unwrap();
    let unwell = report["checks"].as_array().unwrap().iter().filter(|check| check["status"] != "ok");
    // The harness points both local servers at one that has nothing.
    let unwell = unwell.filter(|check| check["name"] != "provider ollama" && check["name"] != "provider llama-server");
    // How much of the sandbox there is depends on the machine. The sandbox's own tests cover those warnings.
    let unwell = unwell.filter(|check| check["name"] != "sandbox" || check["status"] != "warning");
    let line =
        |check: &Value| ["status", "name", "detail", "fix"].map(|field| check[field].as_str().unwrap()).join(" | ");
    unwell.map(line).collect()
}

#[track_caller]
fn has_one_fault(w: &World, start: &str, words: &str) {
    let lines = faults(w);
    assert!(lines.len() == 1 && lines[0].starts_with(start) && lines[0].contains(words), "{lines:#?}");
}

/// Its provider is a server that lists two models.
fn served() -> (World, String) {
    let w = World::with_replies([done()]);
    let url = crate::scripts::site(
        "application/json",
        json!({"data": [{"id": "big"}, {"id": "small\u{1b}[2J"}]}).to_string(),
    );
    let provider = format!("[model_providers.lab]\nbase_url = \"{url}\"");
    w.write_config(&provider);
    (w, provider)
}

#[test]
fn a_sound_set_up_passes_without_starting_a_daemon() {
    let (w, provider) = served();
    let url = provider.split('"').nth(1).unwrap();
    let doctor = || w.lev_with(&[("OLLAMA_HOST", url), ("LLAMA_SERVER_BASE_URL", url)], &["doctor"]);
    let Ran { code, out: text, .. } = doctor();
    assert_eq!(code, Some(0), "{text}");
    for it in ["config", "daemon: not running", "provider lab", "default model: lab/big", "sandbox"] {
        assert_has(&text, it);
    }
    let _daemon = w.daemon(&[]);
    assert_has(&doctor().out, "daemon: running");
}

#[test]
fn each_failure_is_named_with_its_fix() {
    let (w, provider) = served();
    w.write_config("oops = ");
    has_one_fault(&w, "failed | config", "config.toml:1");
    w.write_config(&format!("oops = 1\n{provider}"));
    has_one_fault(&w, "warning | config", "oops");
    w.write_config("");
    has_one_fault(&w, "failed | default model", "ANTHROPIC_API_KEY");
    let (closed, _kept) = closed_port();
    w.write_config(&format!("{provider}\n[model_providers.gone]\nbase_url = \"http://{closed}\""));
    has_one_fault(&w, "failed | provider gone", "[model_providers.gone]");
    w.write_config(&format!("{provider}\n[sandbox]\nenabled = true\nwritable = [\"/no/such\"]"));
    has_one_fault(&w, "failed | sandbox", "| create it first");
    w.write_config(&provider);
    w.write("../.lev/world.db", "not a database, though long enough to be taken for the start of one".repeat(9));
    has_one_fault(&w, "failed | daemon", "then restore a copy");
}

#[test]
fn models_lists_what_is_reachable_with_windows_and_prices() {
    let (w, provider) = served();
    w.write_config(&format!(
        "{provider}\n[model_capabilities.big]\nmax_context_tokens = 9000\ninput_price = 1.5\noutput_price = 4"
    ));
    let rows: Vec<String> =
        w.ok(&["models"]).lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(rows[1..], ["* lab/big 9000 1.5 4", "lab/small\\u{1b}[2J 128000 unknown unknown"]);
    assert_eq!(w.json(&["models", "SMALL"])["providers"][0]["models"].as_array().unwrap().len(), 1);
    w.write_config("");
    w.lev(&["models"]).failed_with(1, "ANTHROPIC_API_KEY");
}
