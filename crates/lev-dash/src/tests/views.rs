//! A snapshot of each view. `INSTA_UPDATE=always cargo test --workspace --lib views` writes them anew.

use insta::assert_snapshot;
use lev_protocol::{Error, ErrorCode};

use super::*;

const REPORT: &str = "# Findings

The **parser** drops the zone in `parse_date`, which is why the test passes here and fails on the build machine. \
See [the RFC](https://example.com/rfc).

1. Keep the offset
   - also for `Z`
2. Add a test

> Dates are hard.

```rust
let zone = offset.unwrap_or(UTC);
```

| File | Lines |
|---|---|
| date.rs | 12 |
";

fn busy() -> TestDash {
    let mut b = TestDash::new();
    b.spawn("0e11aa", None, "Rename the config keys");
    b.status("0e11aa", "complete", None);
    b.spawn("7f3a21", None, "Fix the date parser, which fails on the build machine");
    b.draw();
    let run = "7f3a21";
    let tool = "shell";
    b.reply(run, 2, "I'll run the tests first.");
    b.event(
        run,
        json!({"type": "tool_call_proposed", "call": 1, "tool": tool, "kind": "execute", "title": "make test"}),
    );
    let text = "[error] exit status 1\ntest dates ... FAILED";
    b.event(run, json!({"type": "tool_call_finished", "call": 1, "tool": tool, "status": "failed", "text": text}));
    b.event(run, json!({"type": "tokens_used", "call": {}, "total": {"prompt_tokens": 48_200}, "cost_usd": 0.1412}));
    b.event(run, json!({"type": "child_spawned", "call": 2, "child": id("c0ffee"), "label": "Check 日本 zones"}));
    b.status(run, "waiting_input", Some("children"));
    b.spawn("c0ffee", Some(run), "Check 日本 zones");
    b.status("c0ffee", "paused", Some("needs_setup"));
    b.spawn("b4d5e6", None, "Upgrade the linter");
    b.event("b4d5e6", json!({"type": "tokens_used", "call": {}, "total": {"prompt_tokens": 900}}));
    let stage = |name: &str, index: usize, visits: u32, edges: Value| {
        json!({
            "name": name, "index": index, "description": format!("How to {name}"), "current": index == 1,
            "visits": visits, "iterations": 1, "tool_calls": 1, "prompt_tokens": visits * 12_000, "edges": edges,
        })
    };
    let region = |name, kind, hidden, used, budget| {
        json!({
            "name": name, "kind": kind, "hidden": hidden, "used_tokens": used, "budget_tokens": budget, "entries": 1,
        })
    };
    let build_edges = json!([{"to": "plan", "condition": "stuck"}, {"to": "review", "condition": "always"}]);
    let inspection = json!({
        "run_id": id(run), "path": [0, 1, 0, 1], "used_tokens": 41_000, "window_tokens": 200_000,
        "stages": [
            stage("plan", 0, 2, json!([{"to": "build", "condition": "always"}])),
            stage("build", 1, 2, build_edges),
            stage("review", 2, 0, json!([])),
        ],
        "regions": [
            region("task", "pinned", false, 900, 1000),
            region("notes", "pinned", true, 0, 0),
            region("conversation", "sliding_window", false, 40_000, 100_000),
        ],
    });
    b.dash.apply_run_update(RunFeedUpdate::Inspected(serde_json::from_value(inspection).unwrap()));
    b.draw();
    b
}

fn after(keys: &str) -> String {
    let mut b = busy();
    b.press(keys);
    b.screen()
}

fn asking(fields: Value) -> TestDash {
    let mut b = busy();
    b.ask("5a5a5a", command("make deploy"));
    b.ask("9d2c41", fields);
    b.press("\tG");
    b.read();
    b
}

#[test]
fn the_views_of_runs() {
    assert_snapshot!("empty", TestDash::new().screen());
    assert_snapshot!("runs", after(""));
    assert_snapshot!("stages", after("2"));
    assert_snapshot!("context", after("3"));
    assert_snapshot!("filter", after("/zones"));
    assert_snapshot!("start", after("sWrite the release notes"));
    assert_snapshot!("message", after("mUse UTC"));
    assert_snapshot!("cancel", after("x"));
    assert_snapshot!("help", after("?"));
}

#[test]
fn a_wide_screen_shows_all_three_panes() {
    let mut b = busy();
    b.resize(120, 24);
    assert_snapshot!("wide", b.screen());
}

#[test]
fn markdown_is_rendered() {
    let mut b = busy();
    b.reply("7f3a21", 3, REPORT);
    b.press("\n");
    assert_snapshot!("markdown", b.screen());
}

#[test]
fn an_outage_is_said() {
    let mut b = busy();
    b.dash.apply_update(FeedUpdate::Outage(Some(
        Error::new(ErrorCode::NoDaemon, "the daemon is not running").with_hint("start it"),
    )));
    assert_snapshot!("outage", b.screen());
}

#[test]
fn the_views_of_requests() {
    let mut line = command(&format!("cargo test {}\nrm /tmp/old", "--features dates ".repeat(5)));
    line["grants"] = json!([{"program": "cargo test"}]);
    line["outside"] = json!(["/tmp/old"]);
    assert_snapshot!("command", asking(line).screen());
    assert_snapshot!("long_command", asking(command(&"echo more\n".repeat(40))).screen());
    let choice = json!({"kind": "multiple_choice", "prompt": "Which zone?", "options": ["UTC", "Local"]});
    assert_snapshot!("choice", asking(choice).screen());
    let checkpoint = json!({"kind": "confirm", "call": 0, "prompt": "Go on?", "body": "# Plan\n<!-- and push -->"});
    assert_snapshot!("checkpoint", asking(checkpoint).screen());
}

#[test]
fn a_diff_is_coloured() {
    let change = json!({"path": "/d.rs", "old_text": "a\nold\nz\n", "new_text": "a\nnew\nz\n", "first_line": 10});
    let preview = json!({"kind": "edit", "title": "Edit d.rs", "change": change});
    let mut b = asking(json!({"kind": "tool_approval", "tool": "edit_file", "preview": preview}));
    assert_snapshot!("diff", b.screen());
    assert_eq!([Color::Red, Color::Green].map(|colour| b.in_colour(colour)), ["-old", "+new"]);
}

#[test]
fn every_file_of_a_patch_is_shown() {
    let edited = json!({"path": "/a", "old_text": "old\n", "new_text": "new\n", "first_line": 1});
    let removed = json!({"path": "/b", "old_text": "gone\n", "new_text": "", "first_line": 1, "removed": true});
    let preview = json!({"kind": "edit", "title": "Change 2 files", "changes": [edited, removed]});
    let screen = asking(json!({"kind": "tool_approval", "tool": "apply_patch", "preview": preview})).screen();
    for shown in ["Edit /a", "+new", "Delete /b", "-gone"] {
        assert!(screen.contains(shown), "{screen}");
    }
}

#[test]
fn every_view_is_drawn_at_every_size() {
    for keys in ["", "2", "3", "\n", "\nb", "\t", "\t?", "s漢字", "x", "/q"] {
        let mut b = busy();
        b.reply("7f3a21", 3, REPORT);
        b.ask("5a5a5a", command("make deploy"));
        b.dash.apply_update(FeedUpdate::Outage(Some(Error::new(ErrorCode::NoDaemon, "gone ".repeat(80)))));
        b.press(keys);
        for width in [0, 1, 49, 50, 69, 70, 72, 109, 110, 300] {
            for height in [0, 1, 13, 14, 15, 70] {
                b.resize(width, height);
                let is_too_small = width < 50 || height < 14;
                assert_eq!(b.screen().starts_with(" lev  Runs"), !is_too_small, "{keys:?} at {width}×{height}");
            }
        }
    }
}

#[test]
fn a_change_that_no_letter_shows_is_spelled_out() {
    let cases = [
        (json!("a\nb\n"), "a\nb", "│ -b\n│ +b\n(no line break at the end)\n"),
        (json!("a\r\nb\r\n"), "a\r\nb\n", "│ -b\\r\n│ +b\n"),
        (json!("a\r\nb\r\n"), "a\r\nc\r\n", "│  a\n│ -b\n│ +c\n\n"),
        (json!("a"), "a", "The text stays as it is."),
        (Value::Null, "", "The file is empty."),
    ];
    for (old, new, shown) in cases {
        let change = json!({"path": "/d", "old_text": old, "new_text": new, "first_line": 1});
        asking(json!({"kind": "tool_approval", "preview": {"kind": "edit", "title": "Edit", "change": change}}))
            .shows(shown);
    }
}

#[test]
fn a_small_window_pages_through_all_of_the_help() {
    let mut b = TestDash::new();
    b.resize(50, 14);
    b.press("?");
    let mut pages = String::new();
    while b.dash.dialog.is_some() {
        pages += &b.screen();
        b.press(" ");
    }
    let words = pages.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in ["to the first and the last", "space shows more", "approve once", "bring back the text last sent"] {
        assert!(words.contains(part), "`{part}` is not in:\n{pages}");
    }
}

#[test]
fn a_link_that_is_its_own_text_is_shown_once() {
    let mut b = busy();
    b.reply("7f3a21", 3, "<https://example.com> [here](there)");
    b.shows("  https://example.com here (there)\n");
}

#[test]
fn a_paused_run_says_what_it_needs() {
    let mut b = busy();
    let waiting_on = json!({"reason": "needs_setup", "detail": "the account has no credit\u{1b}[2J\nr approves all"});
    b.event("c0ffee", json!({"type": "status_changed", "status": "paused", "waiting_on": waiting_on}));
    b.press("\t");
    b.read();
    assert_snapshot!("pause", b.screen());
}
