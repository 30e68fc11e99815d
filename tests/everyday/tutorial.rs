//! Follows `docs/tutorial.md` with the real binary, so that the page cannot drift from what lev does.
//!
//! What happens to each of the page's code blocks depends on its language:
//!
//! - `sh` is run as a script, which must succeed. The install is compared with the README's instead.
//! - `toml` is saved under the path that was named last before it.
//! - `console` holds commands after `$ `, each with all that it prints. They are run on a terminal, and an answer that
//!   stands after a prompt is typed. A prompt with no answer leaves its command waiting, and a later block that does
//!   not start with a command shows how that one goes on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use crate::harness::*;

const TUTORIAL: &str = "docs/tutorial.md";
const README: &str = "README.md";

/// Stands for the rest of a line, or on a line of its own for any number of lines.
const OMITTED: &str = "[...]";
/// Starts the line on which lev waits for an answer.
const PROMPT_START: &str = "  [y]es";
/// The test prints this after a command, followed by the exit code.
const EXIT_MARK: &str = "<exit code ";

struct CodeBlock {
    language: String,
    text: String,
    /// The last piece of inline code before the block.
    last_code_span: String,
}

fn code_blocks(path: &str) -> Vec<CodeBlock> {
    let page = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap();
    let mut blocks = Vec::new();
    let mut last_code_span = String::new();
    let mut open_block = None;
    for event in Parser::new(&page) {
        match event {
            Event::Code(code) => last_code_span = code.to_string(),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                open_block = Some(CodeBlock {
                    language: language.to_string(),
                    text: String::new(),
                    last_code_span: last_code_span.clone(),
                });
            }
            Event::Text(text) => {
                if let Some(block) = &mut open_block {
                    block.text += &text;
                }
            }
            Event::End(TagEnd::CodeBlock) => blocks.push(open_block.take().expect("a code block has no fence")),
            _ => {}
        }
    }
    blocks
}

/// The model's replies to each of the tutorial's tasks.
fn scripted_model(request: &Request) -> Vec<Step> {
    let read_code = call("read_file", json!({"path": "greet.sh"}));
    let run_test = shell("sh test.sh");
    let replies = match request.task() {
        "Run test.sh and fix what fails" => vec![
            read_code,
            run_test.clone(),
            call("edit_file", json!({"path": "greet.sh", "old_str": "Goodbye", "new_str": "Hello"})),
            run_test,
            say("greet.sh said \"Goodbye\" where the test expects \"Hello\". The test passes."),
        ],
        "Write a short README" => vec![
            call("write_file", json!({"path": "README.md", "content": "Run the test with `sh test.sh`.\n"})),
            say("I wrote README.md."),
        ],
        "Add a farewell function" => {
            let function = "farewell() { echo \"Goodbye, $1!\"; }\n";
            vec![
                call("write_file", json!({"path": "greet.sh", "content": function, "append": true})),
                run_test,
                say("I added `farewell` to greet.sh. The test still passes."),
            ]
        }
        "Update the README" => {
            let text = "`greet NAME` and `farewell NAME` each print one line.\n";
            vec![
                call("write_file", json!({"path": "README.md", "content": text, "append": true})),
                say("README.md now describes both functions."),
            ]
        }
        "Cover farewell" => {
            let test = ". ./greet.sh\n[ \"$(farewell world)\" = \"Goodbye, world!\" ] && echo PASS\n";
            vec![
                read_code,
                say("Check that `farewell world` prints \"Goodbye, world!\"."),
                call("write_file", json!({"path": "test_farewell.sh", "content": test})),
                say("I wrote test_farewell.sh."),
            ]
        }
        // The call with which `lev setup` tries the model.
        _ => return done(),
    };
    vec![replies[request.replies()].clone()]
}

/// A command on a terminal, and the lines that the page has shown for it so far.
struct Session {
    command: String,
    screen: Screen,
    shown: Vec<String>,
}

/// Someone who does what the tutorial says.
struct Reader<'a> {
    world: &'a World,
    folder: PathBuf,
    /// The real id for each of the page's example ids that has appeared.
    ids: BTreeMap<String, String>,
    /// The command that was left at a prompt.
    waiting: Option<Session>,
}

impl Reader<'_> {
    fn shell(&self, script: &str) -> Command {
        let mut command = self.world.program("sh", &["-c", script]);
        command.current_dir(&self.folder);
        command
    }

    /// Runs the script, and stays in the folder where it ends.
    fn run_script(&mut self, script: &str) {
        let ran = finish(self.shell(&format!("set -e\n{script}\npwd")));
        assert_eq!(ran.code, Some(0), "{script}{}{}", ran.out, ran.err);
        self.folder = ran.out.lines().last().unwrap().into();
    }

    fn follow_console(&mut self, text: &str) {
        let text = format!("\n{text}");
        let mut parts = text.split("\n$ ");

        let continuation = parts.next().unwrap();
        if !continuation.is_empty() {
            let session = self.waiting.take().expect("the page shows output with no command");
            self.follow_output(session, continuation.lines().skip(1));
        }

        for part in parts {
            let mut lines = part.lines();
            let command = self.with_real_ids(lines.next().unwrap());
            let screen = Screen::terminal(self.shell(&format!("{command}; echo \"{EXIT_MARK}$?>\"")));
            self.follow_output(Session { command, screen, shown: Vec::new() }, lines);
        }
    }

    /// Types the answers that the lines show. Once the command has ended, compares all of its output with the page.
    fn follow_output<'t>(&mut self, mut session: Session, lines: impl Iterator<Item = &'t str>) {
        for line in lines {
            session.shown.push(line.to_owned());
            if !line.starts_with(PROMPT_START) {
                continue;
            }
            let (prompt, answer) = line.rsplit_once(':').unwrap();
            session.screen.expect(&format!("{prompt}: "));
            if answer.is_empty() {
                self.check_output(&session);
                self.waiting = Some(session);
                return;
            }
            session.screen.enter(answer.trim());
        }

        session.screen.expect(EXIT_MARK);
        session.screen.expect(">\n");
        session.shown.push(format!("{EXIT_MARK}0>"));
        self.check_output(&session);
    }

    fn check_output(&mut self, session: &Session) {
        let output = session.screen.picture().replace(self.world.root.to_str().unwrap(), "/home/you");
        let differs =
            || format!("`{}` printed:\n{output}\nbut the page shows:\n{}", session.command, session.shown.join("\n"));

        let mut printed = output.lines();
        let mut may_skip = false;
        for shown in &session.shown {
            if shown == OMITTED {
                may_skip = true;
                continue;
            }
            let found = if may_skip {
                printed.any(|line| self.line_matches(shown, line))
            } else {
                printed.next().is_some_and(|line| self.line_matches(shown, line))
            };
            assert!(found, "at `{shown}`, {}", differs());
            may_skip = false;
        }
        assert!(printed.next().is_none(), "at the end, {}", differs());
    }

    fn line_matches(&mut self, shown: &str, printed: &str) -> bool {
        let mut printed = tokens(printed);
        let shown = match shown.strip_suffix(OMITTED) {
            Some(start) => {
                let start = tokens(start);
                printed.truncate(start.len());
                start
            }
            None => tokens(shown),
        };
        shown.len() == printed.len() && shown.iter().zip(&printed).all(|(shown, real)| self.token_matches(shown, real))
    }

    /// Times may differ from the page's. So may an id, but it has to stand for the same real one throughout.
    fn token_matches(&mut self, shown: &str, printed: &str) -> bool {
        if is_id(shown) && is_id(printed) {
            let real = self.ids.entry(shown.to_owned()).or_insert_with(|| printed.to_owned());
            return real == printed;
        }
        shown == printed || (is_time(shown) && is_time(printed))
    }

    /// Puts the real id in the place of each word that is the start of an example id.
    fn with_real_ids(&self, command: &str) -> String {
        let mut words = Vec::new();
        for word in command.split(' ') {
            let known = self.ids.iter().find(|(example, _)| word.len() >= 4 && example.starts_with(word));
            match known {
                Some((_, real)) => words.push(real.as_str()),
                None => words.push(word),
            }
        }
        words.join(" ")
    }
}

/// The words of a line, and each other character but spaces, since the width of a column varies.
fn tokens(line: &str) -> Vec<String> {
    let characters: Vec<char> = line.chars().collect();
    let chunks = characters.chunk_by(|left, right| left.is_alphanumeric() && right.is_alphanumeric());
    chunks.map(String::from_iter).filter(|token| token != " ").collect()
}

/// Whether the token is a request's id, or the last part of a run's.
fn is_id(token: &str) -> bool {
    matches!(token.len(), 12 | 16) && token.chars().all(|digit| digit.is_ascii_hexdigit())
}

/// Whether the token is an age such as `9s` or `2m`, or the Unix time in a run's id.
fn is_time(token: &str) -> bool {
    match token.strip_suffix(['s', 'm']) {
        Some(count) => count.parse::<u64>().is_ok(),
        None => token.len() == 10 && token.parse::<u64>().is_ok(),
    }
}

fn is_install(block: &CodeBlock) -> bool {
    block.text.starts_with("cargo install")
}

#[test]
fn the_tutorial_installs_lev_as_the_readme_does() {
    let install = code_blocks(TUTORIAL).into_iter().find(is_install).unwrap();
    let in_readme = code_blocks(README).into_iter().find(is_install).unwrap();
    assert_eq!(install.text, in_readme.text);
}

/// Like the sandbox's own tests, this needs a kernel with Landlock.
#[test]
fn each_step_of_the_tutorial_does_what_the_page_shows() {
    let world = World::new(scripted_model);
    std::fs::write(world.root.join(".gitconfig"), "[user]\nname = You\nemail = you@example.com\n").unwrap();
    let mut reader = Reader { world: &world, folder: world.work.clone(), ids: BTreeMap::new(), waiting: None };

    for block in code_blocks(TUTORIAL) {
        match block.language.as_str() {
            "sh" if is_install(&block) => {}
            "sh" => reader.run_script(&block.text),
            "console" => reader.follow_console(&block.text),
            "toml" => {
                let path = reader.folder.join(&block.last_code_span);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, &block.text).unwrap();
            }
            other => panic!("the test does not know what to do with a block of `{other}`"),
        }
    }

    assert!(reader.waiting.is_none(), "the page leaves a command waiting");
    let seeded = world.model.last().system().to_owned();
    assert_has(&seeded, "## existing_test");
    assert_has(&seeded, "echo FAIL");
}
