use lev_core::{Part, Stop};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const CHAT: &str = ": keep-alive\r\n\r\n\
    data: {\"choices\":[]}\r\n\r\n\
    event: unknown\r\ndata: not json\r\n\r\n\
    data: {\"choices\":[{\"delta\":{\"reasoning_content\":\"Hm\",\"content\":\"h\u{e9}\u{6f22}\"}}]}\r\n\r\n\
    data: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"index\":0,\"id\":\"a\",\"function\":{\"name\":\"t\",\"arguments\":\"{\"}}]}}]}\r\n\r\n\
    data: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"index\":0,\"function\":{\"arguments\":\"}\"}}]}}],\"usage\":{\"prompt_tokens\":1}}\r\n\r\n\
    data: {\"choices\":[{\"finish_reason\":\"stop\"}],\"usage\":{\"prompt_tokens\":9,\"completion_tokens\":2}}\r\n\r\n\
    data: [DONE]\r\n\r\n";

const MESSAGES: &str = "event: message_start\ndata: {\"type\":\"message_start\",\"message\":{\"usage\":{\"input_tokens\":4,\"cache_read_input_tokens\":5}}}\n\n\
    event: ping\ndata: {\"type\":\"ping\"}\n\n\
    data: {\"type\":\"content_block_start\",\"index\":0,\"content_block\":{\"type\":\"thinking\",\"thinking\":\"Hm\"}}\n\n\
    data: {\"type\":\"content_block_start\",\"index\":1,\"content_block\":{\"type\":\"text\",\"text\":\"\"}}\n\n\
    data: {\"type\":\"content_block_delta\",\"index\":1,\"delta\":{\"text\":\"h\u{e9}\u{6f22}\"}}\n\n\
    data: {\"type\":\"content_block_start\",\"index\":2,\"content_block\":{\"type\":\"tool_use\",\"id\":\"a\",\"name\":\"t\",\"input\":{}}}\n\n\
    data: {\"type\":\"content_block_delta\",\"index\":2,\"delta\":{\"partial_json\":\"{}\"}}\n\n\
    data: {\"type\":\"message_delta\",\"delta\":{\"stop_reason\":\"tool_use\"},\"usage\":{\"output_tokens\":2}}\n\n\
    data: {\"type\":\"message_stop\"}\n\n";

const STREAMS: [(Dialect, &str, &str); 2] =
    [(Dialect::Compatible, CHAT, "finish_reason"), (Dialect::Anthropic, MESSAGES, "stop_reason")];

fn decode<'a>(dialect: Dialect, chunks: impl IntoIterator<Item = &'a [u8]>) -> Result<(Reply, Usage), Failure> {
    let mut decoder = Decoder::new(dialect, "p".into());
    chunks.into_iter().try_for_each(|chunk| decoder.feed(chunk, &mut |_| {}))?;
    decoder.finish()
}

/// Each call as `id name arguments`.
fn calls(reply: &Reply) -> Vec<String> {
    reply.calls().map(|call| format!("{} {} {}", call.wire_id, call.tool, call.arguments)).collect()
}

fn chat(deltas: &[&str]) -> Reply {
    let events: String =
        deltas.iter().map(|delta| format!("data: {{\"choices\":[{{\"delta\":{delta}}}]}}\n\n")).collect();
    let end = "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\n";
    decode(Dialect::Compatible, [events.as_bytes(), end.as_bytes()]).unwrap().0
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_reply_is_the_same_wherever_the_chunks_break(size in 1..40usize) {
        for (dialect, stream, _) in STREAMS {
            let (reply, usage) = decode(dialect, stream.as_bytes().chunks(size)).unwrap();
            prop_assert_eq!((reply.thinking(), reply.text(), calls(&reply)), ("Hm".into(), "hé漢".into(), vec!["a t {}".into()]));
            prop_assert_eq!((reply.stop, usage.prompt_tokens, usage.completion_tokens), (Stop::Finished, 9, 2));
        }
    }
}

#[test]
fn a_stream_cut_anywhere_before_its_stop_reason_is_worth_a_retry() {
    for (dialect, stream, stop) in STREAMS {
        for end in 0..stream.find(stop).unwrap() {
            let failure = decode(dialect, [&stream.as_bytes()[..end]]).unwrap_err();
            assert_eq!(failure.kind, FailureKind::Transient { retry_after_ms: None });
        }
    }
}

#[test]
fn parallel_calls_are_told_apart_however_the_server_numbers_them() {
    let piece = |fields: &str, name: &str, arguments: &str| {
        format!(r#"{{"tool_calls":[{{{fields}"function":{{"name":"{name}","arguments":"{arguments}"}}}}]}}"#)
    };
    let of = |pieces: &[String]| calls(&chat(&pieces.iter().map(String::as_str).collect::<Vec<_>>()));
    let (zero, one) = (r#""index":0,"#, r#""index":1,"#);
    let (a, b) = (r#""index":0,"id":"a","#, r#""index":0,"id":"b","#);
    assert_eq!(of(&[piece(a, "x", "{}"), piece(b, "y", "{"), piece(r#""id":"","#, "", "}")]), ["a x {}", "b y {}"]);
    assert_eq!(of(&[piece(zero, "x", "{"), piece(one, "y", "{}"), piece(zero, "", "}")]), [" x {}", " y {}"]);
    assert_eq!(of(&[piece("", "x", "{}"), piece("", "x", "{}")]), [" x {}", " x {}"]);
}

#[test]
fn signed_reasoning_details_are_joined() {
    let reply = chat(&[
        r#"{"reasoning_details":[{"type":"reasoning.text","index":0,"text":"a","signature":""}]}"#,
        r#"{"reasoning_details":[{"type":"reasoning.text","index":0,"text":"b","signature":"s"}]}"#,
    ]);
    let whole = serde_json::json!({"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"});
    assert_eq!(reply.parts, [Part::Sealed(whole)]);
}

#[test]
fn an_event_over_the_limit_is_refused_by_name() {
    let failure = decode(Dialect::Compatible, [b"data: ", &*vec![b'x'; MAX_FRAME_BYTES + 1]]).unwrap_err();
    assert_eq!(failure, Failure::new(FailureKind::Fatal, "p sent an event over the limit of 32 MiB"));
}
