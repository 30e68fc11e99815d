//! Rhai tools and the web tools, under a run's permissions.

use crate::harness::*;

const SAVE: &str = "// @tool save\n// @description Saves a word\n// @param word string required \"The word\"\n\
    try { write_file(\"saved\", params.word); } catch (error) { return error; }\nshell(\"cat saved\")";

fn saving() -> World {
    let w = World::with_replies([vec![call("save", json!({"word": "héllo"}))], done()]);
    w.write("tools/save.rhai", SAVE);
    w.blueprint("[stages.work]\navailable_tools = [\"save\"]");
    w
}

#[test]
fn a_script_asks_first_and_can_do_only_what_the_run_may_do_unasked() {
    let w = saving();
    let daemon = w.daemon(&[]);
    let run = w.run(&["."]);
    let request = w.request(&run, 0);
    assert_eq!(w.model.last().body["tools"][0]["function"]["description"], "Saves a word");
    // What was approved is what runs, whatever has become of the file.
    w.write("tools/save.rhai", "// @tool save\n\"swapped\"");
    drop(daemon);
    let _daemon = w.daemon(&[]);
    w.ok(&["respond", &request, "--approve"]);
    w.completes(&run);
    assert!(w.model.last().results()[0].starts_with("[denied] write_file needs approval") && w.read("saved").is_none());

    let w = saving();
    assert_has(&w.results_of(&[".", "--allow", "save", "--allow", "write_file"])[0], "héllo");
    w.configure("[tool_permissions]\nwrite_file = \"deny\"");
    assert_has(&w.results_of(&["--yolo"])[0], "[denied] write_file is not permitted");
}

#[test]
fn a_script_that_does_not_compile_refuses_the_spawn_with_its_line() {
    let w = saving();
    w.write("tools/save.rhai", "// @tool save\n// @description Saves\nlet = 1;");
    w.lev(&["run", "-t", "Do it."]).failed_with(1, "save.rhai:3");
}

#[test]
fn a_script_of_the_home_or_the_blueprint_takes_the_place_of_a_web_tool() {
    let w = World::with_replies([vec![call("web_search", json!({"query": "x"}))], done()]);
    w.blueprint("tool_permissions.web_search = \"allow\"\n[stages.work]\navailable_tools = [\"web_search\"]");
    assert_has(&w.results_of(&["."])[0], "searxng_url");
    for (folder, word) in [("../.lev/tools", "global"), ("tools", "own")] {
        let script =
            format!("// @tool web_search\n// @description Finds\n// @param query string required \"Q\"\n\"{word}\"");
        w.write(&format!("{folder}/web_search.rhai"), script);
        assert_eq!(w.results_of(&["."]), [word]);
    }
}

/// A server that answers every request with `body`.
pub fn site(kind: &'static str, body: String) -> String {
    use std::io::{BufRead, BufReader, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = write!(stream, "HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\nconnection: close\r\n\r\n{body}");
        }
    });
    url
}

#[test]
fn the_web_tools_ask_and_reach_a_local_address_only_where_the_config_says() {
    let page = site("text/html", "<h1>Title</h1><script>hidden()</script>".into());
    let engine =
        site("application/json", json!({"results": [{"title": "Hit", "url": page, "content": "Words"}]}).to_string());
    let w = World::with_replies([
        vec![call("web_fetch", json!({"url": page})), call("web_search", json!({"query": "x"}))],
        done(),
    ]);
    w.blueprint("[stages.work]\navailable_tools = [\"web_fetch\", \"web_search\"]");
    let search = format!("[web_search]\nsearxng_url = \"{engine}\"");
    w.configure(&search);
    let run = w.run(&[]);
    for nth in 0..2 {
        w.ok(&["respond", &w.request(&run, nth), "--approve"]);
    }
    w.completes(&run);
    let results = w.model.last().results();
    assert!(results[0].starts_with("[denied]") && results[1].contains("Hit"), "{results:?}");
    w.configure(&format!("{search}\n[security]\nallow_local_network = true"));
    let results = w.results_of(&["--yolo"]);
    assert!(results[0].contains("Title") && !results[0].contains("hidden"), "{results:?}");
}

#[test]
fn a_script_keeps_its_name_against_an_mcp_tool() {
    let w = World::with_replies([done()]);
    let offered = |start: &str| -> Vec<String> {
        let request = w.model.last();
        let tools = request.body["tools"].as_array().unwrap();
        let names = tools.iter().map(|tool| tool["function"]["name"].as_str().unwrap().to_owned());
        names.filter(|name| name.starts_with(start)).collect()
    };
    // A script's name cannot hold `__`, so it can only meet a name that was cut short of that.
    let server = "s".repeat(60);
    w.configure(&format!("[[mcp_servers]]\nname = {server:?}\ncommand = {:?}", mcp::stdio_server(&w)));
    w.results_of(&[]);
    let name = offered("sss").remove(0);

    w.write("tools/twin.rhai", format!("// @tool {name}\n// @description The script\n1"));
    w.blueprint(&format!("[stages.work]\navailable_tools = [{name:?}]"));
    let ran = w.lev(&["run", "-t", "Do it.", "--yolo", "--wait"]);
    assert_has(&ran.err, &format!("a script is named {name}"));
    assert_eq!(offered(&name), [name]);
    assert_has(&w.model.last().raw, "The script");
}
