//! The examples in `--help`.

use std::fmt::Write;

use clap::Command;

/// Each example is what it does, and its command line. A command shows the lines in which it is run.
const EXAMPLES: &[(&str, &str)] = &[
    ("Answer a few questions", "lev setup"),
    ("With flags alone", "lev setup --provider anthropic --key @key.txt"),
    ("A server of your own", "lev setup --provider lab --base-url http://localhost:8000/v1"),
    ("Take over Leviath's config", "lev setup --import"),
    ("Work in this folder, and ask before changing it", "lev run -t \"Run the tests and fix what fails\""),
    ("Leave it alone, confined and capped", "lev run --sandbox --worktree --max-cost 5 -d -t task.md"),
    ("Let it install packages", "lev run --sandbox --allow-host registry.example.com -t task.md"),
    ("Give another agent its input", "lev run reviewer --diff @change.patch"),
    ("Have Claude Code do the work", "lev run --via claude -t \"Explain this project\""),
    ("Go on until the tests pass", "lev run --sandbox --until \"cargo test\" -t task.md"),
    ("Let Codex take over at a usage limit", "lev run --via claude,codex --sandbox --yolo -t task.md"),
    ("Only plan, and change nothing", "lev run --mode plan -t \"How would you add a cache?\""),
    ("In CI: exit with 4 rather than wait for a person", "lev run --wait --exit-on-park --max-cost 2 -t task.md"),
    ("For a script: the events, and then the outcome", "lev run --events --sandbox -t task.md > events.jsonl"),
    ("What is at work, waiting or just ended", "lev ps"),
    ("Every run, for a script", "lev ps --all --json"),
    ("Find the runs that have both words", "lev search flaky timeout"),
    ("More of them, for a script", "lev search migration --limit 100 --json"),
    ("Each night", "lev schedule add fix --cron @daily -- --sandbox --max-cost 2 -t task.md"),
    ("Weekdays at 7:30", "lev schedule add ci --cron '30 7 * * 1-5' -- --max-time 10m -t task.md"),
    ("When each fires next", "lev schedule list"),
    ("What became of its firings", "lev schedule list fix"),
    ("Try it now", "lev schedule run fix"),
    ("Hold it over the holidays", "lev schedule pause fix"),
    ("Let it fire again", "lev schedule resume fix"),
    ("Remove it, and keep its runs", "lev schedule rm fix"),
    ("Make a fleet", "lev fleet init postgres://admin@db.example.com/team?sslmode=require"),
    ("Let a machine in", "lev fleet invite box1 > box1.toml"),
    ("Its machines, queues and lag", "lev fleet status"),
    ("Empty a machine before you turn it off", "lev fleet drain box1"),
    ("Have it take work again", "lev fleet undrain box1"),
    ("Shut it out", "lev fleet remove box1"),
    ("The first time", "lev join box1.toml --pool linux --repo git@example.com:team/app.git"),
    ("From now on, as a service", "lev join --install"),
    ("Its machine is gone for good", "lev retry 7f3a"),
    ("Watch and answer every run", "lev dash"),
    ("Confine the runs that you start from it", "lev dash --sandbox --worktree"),
    ("Go through what waits for you", "lev respond"),
    ("Let a call run", "lev respond 5c1e --approve"),
    ("Refuse it, and say why", "lev respond 5c1e --deny --feedback \"Keep that file\""),
    ("Allow calls like it in later runs too", "lev respond 5c1e --approve --always"),
    ("Answer a question", "lev respond 5c1e \"Use the second one\""),
    ("Raise the budget that a run has reached", "lev respond 7f3a --max-cost 5"),
    ("What holds in this folder", "lev rules"),
    ("The same, for a script", "lev rules list --json"),
    ("Which rule decides", "lev rules test 'CI=1 npm test && git push'"),
    ("Whether a file may be read", "lev rules test --read .env"),
    ("Find the questions that come again and again", "lev rules suggest"),
    ("Let the tests run unasked in this project", "lev rules add 'Bash(npm test *)'"),
    ("Never push from it", "lev rules add --deny 'Bash(git push *)'"),
    ("Take one back", "lev rules revoke 3fa85c"),
    ("The present mode, and the choices", "lev mode 7f3a"),
    ("Have it only read and plan", "lev mode 7f3a plan"),
    ("The present model, and the choices", "lev model 7f3a"),
    ("Go on with another", "lev model 7f3a ollama/qwen3-coder"),
    ("Add to the task", "lev msg 7f3a \"Add a test too\""),
    ("Pick a run up again", "lev attach 7f3a"),
    ("Go on in the agent's own interface", "lev takeover 7f3a"),
    ("See its dev server in your browser", "lev open 7f3a 5173"),
    ("End the turn", "lev cancel 7f3a"),
    ("Hold it", "lev pause 7f3a"),
    ("Let it go on", "lev resume 7f3a"),
    ("Raise its budget to ten dollars in all", "lev resume 7f3a --max-cost 10"),
    ("Save the result", "lev result 7f3a --raw > answer.md"),
    ("Copy the files that came with it", "lev result 7f3a --out report"),
    ("Which files changed", "lev diff 7f3a --stat"),
    ("What its second turn did", "lev diff 7f3a --turn 2"),
    ("Take the changes of a run with a worktree", "lev diff 7f3a | git apply"),
    ("List all that it has changed, and ask before taking it back", "lev undo 7f3a"),
    ("Keep only what its first turn did", "lev undo 7f3a --to 1 --yes"),
    ("The last week, by model", "lev usage --days 7 --by model"),
    ("Follow the log until the run ends", "lev logs 7f3a --follow"),
    ("Save the transcript as Markdown", "lev export 7f3a -o run.md"),
    ("With its children, for a script", "lev export 7f3a --tree --json"),
    ("Keep a copy of every run's history", "lev backup lev.db"),
    ("Trust the project in this folder", "lev trust"),
    ("Have it ask again", "lev trust --revoke"),
    ("Where the tokens went", "lev stages 7f3a"),
    ("How full each region is", "lev context 7f3a"),
    ("One region's text", "lev context 7f3a --region conversation"),
    ("Make room in a long conversation", "lev compact 7f3a"),
    ("Try something else from the same history", "lev fork 7f3a -t \"Do it without the cache\""),
    ("Merge a run's worktree into its branch", "lev land 7f3a"),
    ("As one commit, on another branch", "lev land 7f3a --squash --into release"),
    ("Have the run resolve a conflict", "lev land 7f3a --send-back"),
    ("Describe a run for a pull request", "lev report 7f3a > pr.md"),
    ("Delete a run", "lev rm 7f3a"),
    ("With a worktree that has changes", "lev rm --force 7f3a"),
    ("Delete what ended over a month ago", "lev prune --older-than 30d"),
    ("Everything, from now on", "lev events"),
    ("Record a run for replay", "lev events --run 7f3a --no-follow > recording.jsonl"),
    ("Start from four stages that write code", "lev create fixer --template coder"),
    ("Check the agent in this folder", "lev validate"),
    ("Strictly, and show its stages", "lev validate fixer --deny-warnings --graph"),
    ("Every agent, and where it is from", "lev list"),
    ("Install the agent in a folder", "lev add ./fixer"),
    ("Delete it again", "lev remove fixer"),
    ("Watch it work, in the foreground", "LEV_LOG=debug lev daemon"),
    ("Start it in the background", "lev daemon start"),
    ("Stop it", "lev daemon stop"),
    ("Restart it after an upgrade", "lev daemon restart"),
    ("Ask from a script", "lev daemon status --json"),
    ("Have it start when you log in", "lev daemon install"),
    ("The web console too, with its flags", "lev daemon install --web -- --port 8080"),
    ("Only show the file that this would write", "lev daemon install --print"),
    ("Remove the service", "lev daemon uninstall"),
    ("Open the console in your browser", "lev web"),
    ("For a phone, behind a proxy that does TLS", "lev web --behind-proxy --workdir ~/code --max-cost 5"),
    ("Sign in one more device", "lev web link"),
    ("See who is signed in", "lev web devices"),
    ("Sign out a lost phone", "lev web revoke 3fa85f64"),
    ("The command to give an editor", "lev agent-client"),
    ("With another agent, confined", "lev agent-client --agent reviewer --sandbox"),
    ("Serve this folder on port 3000", "lev serve"),
    ("Another agent, on another port", "lev serve --agent researcher --port 8700"),
    ("Add a program", "lev mcp add files -- my-server --root ."),
    ("Add a server on the network", "lev mcp add wiki --url https://example.com/mcp"),
    ("Show them", "lev mcp list"),
    ("See whether one works, and its tools", "lev mcp test files"),
    ("Log in to one in a browser", "lev mcp login wiki"),
    ("Delete that login", "lev mcp logout wiki"),
    ("Remove one", "lev mcp remove wiki"),
    ("Every model, with its window and prices", "lev models"),
    ("Only some", "lev models sonnet"),
    ("Find out why a run does not start", "lev doctor"),
    ("With no model or key", "lev demo --recorded"),
    ("Answer it yourself, in a browser", "lev demo --web"),
    ("In ~/.bashrc", "source <(lev completions bash)"),
    ("In ~/.zshrc, after compinit", "source <(lev completions zsh)"),
    ("Once, for fish", "lev completions fish > ~/.config/fish/completions/lev.fish"),
];

/// `lev --help` shows the first example of each of these.
const FIRST_STEPS: [&str; 4] = ["setup", "run", "respond", "dash"];
const CHAT_EXAMPLES: [(&str, &str); 2] = [("Chat with an agent in this folder", "lev"), ("Go on with it", "lev -c")];

/// The part of a line from `lev` to where the shell takes over.
fn invocation(line: &str) -> &str {
    let (before, from_lev) = line.split_at(line.find("lev ").unwrap_or(0));
    let ends: &[char] = if before.ends_with('(') { &[')'] } else { &['|', '>'] };
    from_lev.split(ends).next().unwrap_or_default().trim_end()
}

/// The examples of one command. `path` is such as `lev mcp add`.
fn of(path: &str) -> Vec<&'static (&'static str, &'static str)> {
    if path == "lev" {
        let first_steps = FIRST_STEPS.iter().filter_map(|name| of(&format!("lev {name}")).first().copied());
        return CHAT_EXAMPLES.iter().chain(first_steps).collect();
    }
    let runs_it =
        |line| invocation(line).strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    EXAMPLES.iter().filter(|(_, line)| runs_it(line)).collect()
}

/// Ends the help of this command, and of those below it, with their examples.
pub fn added(command: Command, above: &str) -> Command {
    let path = format!("{above}{}", command.get_name());
    let mut help = command.get_after_help().map(|text| format!("{}\n\n", text.ansi())).unwrap_or_default();
    let heading = *command.get_styles().get_header();
    let _ = write!(help, "{heading}Examples:{heading:#}");
    for (what, line) in of(&path) {
        let _ = write!(help, "\n  # {what}\n  {line}");
    }
    command.after_help(help).mut_subcommands(|inner| added(inner, &format!("{path} ")))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn every_example_parses_and_fits_a_terminal() {
        let fault = |(_, line): &(&str, &str)| {
            let words = shlex::split(invocation(line)).unwrap().into_iter().map(Into::into);
            let parsed = crate::Arguments::try_parse_from(crate::run::spell_out_inputs(words, false));
            match parsed {
                Err(error) => Some(format!("{line}: {}", error.kind())),
                Ok(_) if line.len() > 76 => Some(format!("{line}: it is too long")),
                Ok(_) => None,
            }
        };
        assert_eq!(EXAMPLES.iter().filter_map(fault).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn every_command_has_an_example() {
        let paths = crate::reference::commands().into_iter().map(|(path, _)| path);
        assert_eq!(paths.filter(|path| of(path).is_empty()).collect::<Vec<_>>(), [""; 0]);
    }
}
