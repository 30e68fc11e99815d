//! Google's native format.

use super::*;

const NO_SIGNATURE: &str = "skip_thought_signature_validator";

fn reply(parts: &[Value]) -> Vec<Step> {
    let usage = json!({"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 2, "thoughtsTokenCount": 3});
    let parts = parts.iter().map(|part| json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]}));
    vec![Step::Raw(parts.chain([json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage})]).collect())]
}

fn closing() -> Vec<Step> {
    reply(&[json!({"text": "All done."})])
}

#[test]
fn each_signature_goes_back_on_its_part_after_a_restart_until_it_is_stale() {
    let signed = [
        json!({"text": "Check"}),
        json!({"text": "ing.", "thoughtSignature": "one+/="}),
        json!({"functionCall": {"name": "shell", "args": {"command": "true"}}, "thoughtSignature": "two"}),
        json!({"functionCall": {"id": "g2", "name": "read_file", "args": {"path": "absent"}}}),
        json!({"text": "", "thoughtSignature": "three"}),
    ];
    let first = reply(&[&[json!({"text": "Hm.", "thought": true})], &signed[..]].concat());
    let w = World::in_order([first, refuse(400, "Corrupted thought signature."), closing()]);
    w.write_config("");
    let address = w.model.url.replace("/v1", "");
    let run = w.run_with(&[("GOOGLE_API_KEY", "made-up-key"), ("GOOGLE_BASE_URL", &address)], &[]);
    restart_and_approve(&w, &run);

    let Request { path, headers, body, .. } = &w.model.requests()[1];
    assert_eq!(path, "/v1beta/models/gemini-3.5-flash:streamGenerateContent?alt=sse");
    assert_eq!((&*headers["x-goog-api-key"], headers.get("authorization")), ("made-up-key", None));
    assert_eq!(
        body["generationConfig"],
        json!({"maxOutputTokens": 32_000, "thinkingConfig": {"includeThoughts": true}})
    );
    assert_eq!(body["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"]["type"], "object");
    assert_has(body["systemInstruction"]["parts"][0]["text"].as_str().unwrap(), "The working folder is");
    let error = body["contents"][2]["parts"][1]["functionResponse"]["response"]["error"].as_str().unwrap();
    assert_eq!(
        body["contents"],
        json!([
            {"role": "user", "parts": [{"text": "Do it."}]},
            {"role": "model", "parts": signed},
            {"role": "user", "parts": [
                {"functionResponse": {"name": "shell", "response": {"output": "exit status 0"}}},
                {"functionResponse": {"name": "read_file", "id": "g2", "response": {"error": error}}},
            ]},
        ])
    );
    let unsigned = json!({"functionCall": signed[2]["functionCall"], "thoughtSignature": NO_SIGNATURE});
    assert_eq!(w.model.last().body["contents"][1]["parts"], json!([signed[0], {"text": "ing."}, unsigned, signed[3]]));
    assert_eq!(w.event(&run, "reply_completed")["thinking"], "Hm.");
    assert_eq!(tokens(&w, &run), [200, 120, 10]);
}

#[test]
fn another_models_calls_get_the_stand_in_signature_on_either_route() {
    let cases = [
        ("/v1beta", closing(), "/contents/1/parts/0/thoughtSignature"),
        ("/v1beta/openai", done(), "/messages/2/tool_calls/0/extra_content/google/thought_signature"),
    ];
    for (route, closing, place) in cases {
        let w = World::in_order([vec![call("list_dir", json!({}))], refuse(400, "gone"), closing]);
        w.blueprint("[stages.work]\navailable_tools = ['list_dir']\nmodel.models = ['scripted', 'gemini-3.5-flash']");
        let address = w.model.url.replace("/v1", route);
        w.completes(&w.run_with(&[("GOOGLE_API_KEY", "made-up-key"), ("GOOGLE_BASE_URL", &address)], &[]));
        assert_eq!(w.model.last().body.pointer(place), Some(&json!(NO_SIGNATURE)), "{route}");
    }
}

#[test]
fn parameters_find_their_place_and_the_days_quota_pauses_even_in_mid_stream() {
    let details = json!([{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}, {"retryDelay": "1s"}]);
    let spent =
        format!("data: {{}}\r\n\r\n{:#}", json!({"error": {"code": 429, "message": "quota", "details": details}}));
    let w = World::in_order([
        refuse(400, "Invalid value at 'generation_config.top_k'"),
        vec![Step::Bytes(spent)],
        closing(),
    ]);
    speak(&w, "gemini", "../other?x", "");
    w.blueprint(
        "[stages.work.model]\nparameters = { temperature = 0.7, top_k = 3, max_tokens = 99, safety_settings = [] }",
    );
    let run = w.run(&[]);
    assert_eq!(w.nth_event(&run, "status_changed", 1)["waiting_on"]["reason"], "needs_setup");
    w.ok(&["resume", &run]);
    w.completes(&run);
    let Request { path, body, .. } = w.model.last();
    assert_eq!(path, "/v1/models/..%2Fother%3Fx:streamGenerateContent?alt=sse");
    assert_eq!(
        json!([body["generationConfig"], body["safetySettings"]]),
        json!([{"maxOutputTokens": 99, "temperature": 0.7}, []])
    );
}
