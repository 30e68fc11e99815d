//! The README and the pages under `docs/` hold together.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::harness::*;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).canonicalize().unwrap()
}

fn pages_in(folder: &str) -> BTreeSet<PathBuf> {
    let files = std::fs::read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// The pages under `docs/`, in all of its folders.
fn manual_pages() -> BTreeSet<PathBuf> {
    ["docs", "docs/guides", "docs/reference", "docs/internals"].into_iter().flat_map(pages_in).collect()
}

fn links(text: &str) -> Vec<String> {
    let target = |event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url.to_string()),
        _ => None,
    };
    Parser::new_ext(text, Options::ENABLE_TABLES).filter_map(target).filter(|link| !link.contains(':')).collect()
}

/// The anchors of the page's headings, as GitHub makes them.
fn anchors(text: &str) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    let mut title = String::new();
    for event in Parser::new(text) {
        match event {
            Event::Start(Tag::Heading { .. }) => title.clear(),
            Event::Text(text) | Event::Code(text) => title += &text,
            Event::End(TagEnd::Heading(_)) => {
                let plain = title.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
                let first = plain.replace(' ', "-");
                let mut names = [first.clone()].into_iter().chain((1..).map(|count| format!("{first}-{count}")));
                anchors.insert(names.find(|name| !anchors.contains(name)).unwrap());
            }
            _ => {}
        }
    }
    anchors
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(root().join(path)).unwrap()
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    let mut count = 0;
    for page in ["", "runs"].into_iter().flat_map(pages_in).chain(manual_pages()) {
        for link in links(&read(&page)) {
            let (file, anchor) = match link.split_once('#') {
                Some((file, anchor)) => (file, Some(anchor)),
                None => (link.as_str(), None),
            };
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            count += 1;
            if !target.exists() || anchor.is_some_and(|anchor| !anchors(&read(&target)).contains(anchor)) {
                broken.push(format!("{}: {link}", page.strip_prefix(root()).unwrap().display()));
            }
        }
    }
    assert!(count > 0 && broken.is_empty(), "these lead nowhere:\n{}", broken.join("\n"));
}

#[test]
fn the_readmes_table_lists_every_page() {
    let listed = links(read("README.md").split_once("\n## Manual\n").unwrap().1);
    let listed = listed.iter().map(|link| root().join(link)).collect();
    let missing = &manual_pages() - &listed;
    assert!(missing.is_empty(), "the README's table lacks {missing:?}");
}

/// lev-config's own test covers the rest of the config, which leaves this table to `lev serve`.
#[test]
fn the_reference_has_the_keys_that_the_server_reads() {
    let source = read("crates/lev-config/src/serve.rs");
    let fields = source.lines().filter_map(|line| Some(line.strip_prefix("    pub ")?.split_once(": ")?.0));
    let reference = read("docs/reference/config.md");
    let row = reference.lines().find_map(|line| line.strip_prefix("| `[serve]` |")).unwrap();
    let keys: BTreeSet<_> = fields.filter(|name| !name.contains(' ')).collect();
    assert_eq!(row.split('`').skip(1).step_by(2).collect::<BTreeSet<_>>(), keys);
}

#[test]
fn the_blueprint_in_the_guide_loops_and_hands_in_a_checked_result() {
    let guide = read("docs/guides/writing-an-agent.md");
    let pieces = guide.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let edit = |old: &str, new: &str| vec![call("edit_file", json!({"path": "code", "old_str": old, "new_str": new}))];
    let submit = |content: &str| vec![call("submit_output", json!({"content": content}))];
    let w = World::in_order([
        edit("one", "two"),
        done(),
        vec![shell("grep three code")],
        vec![say("A test fails.")],
        vec![say("fix")],
        edit("two", "three"),
        done(),
        vec![shell("grep three code")],
        vec![say("The tests pass.")],
        vec![say("report")],
        submit("{}"),
        submit(r#"{"passes":true}"#),
        done(),
    ]);
    w.write("fixer/agent.leviath", pieces.collect::<String>());
    w.write("code", "one\n");
    w.ok(&["validate", "./fixer", "--deny-warnings"]);

    let run = w.run(&["./fixer", "--yolo", "--ticket", "It should say three."]);
    w.completes(&run);

    assert_eq!(w.path(&run), "fix test fix test report");
    assert_eq!(w.ok(&["result", &run]).trim(), r#"{"passes":true}"#);
    assert_has(w.model.last().system(), "It should say three.");
}
