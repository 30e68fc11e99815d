//! Reasoning that a server leaves in the reply's text, between `<think>` tags.
//!
//! Invariant: only reasoning that leads the reply counts, so an answer can speak of the tags.

use lev_core::{Part, Reply};
use serde_json::json;

use crate::formats::WireFormat;
use crate::stream::{ReplyDelta, Sink};

const TAGS: [(&str, &str); 3] = [("<think>", "</think>"), ("<thinking>", "</thinking>"), ("[THINK]", "[/THINK]")];
/// The key of the sealed part that marks a reply whose reasoning came this way.
const MARK: &str = "think_tags";

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Start,
    Thinking {
        closing_tag: &'static str,
    },
    Answer,
}

/// Tells reasoning from the answer while the text comes in.
#[derive(Default)]
pub(crate) struct Splitter {
    state: State,
    has_thought: bool,
    /// Text that has not been passed on yet, because it may be the start of a tag.
    held_back: String,
}

impl Splitter {
    pub fn push(&mut self, text: &str, sink: Sink<'_>) {
        self.held_back.push_str(text);
        while self.step(sink) {}
    }

    /// Passes on what can be told by now. Returns whether the state has changed.
    fn step(&mut self, sink: Sink<'_>) -> bool {
        let text = std::mem::take(&mut self.held_back);
        let trimmed = text.trim_start();
        match self.state {
            State::Start => {
                if let Some((opening_tag, closing_tag)) = TAGS.iter().find(|(tag, _)| trimmed.starts_with(tag)) {
                    self.held_back = trimmed[opening_tag.len()..].to_owned();
                    self.state = State::Thinking { closing_tag };
                    return true;
                }
                let may_be_tag = TAGS.iter().any(|(tag, _)| tag.starts_with(trimmed));
                self.state = if may_be_tag { State::Start } else { State::Answer };
                self.held_back = if self.has_thought { trimmed.to_owned() } else { text };
                !may_be_tag
            }
            State::Thinking { closing_tag } => {
                if let Some((thinking, rest)) = text.split_once(closing_tag) {
                    sink(ReplyDelta::Thinking(thinking));
                    self.held_back = rest.to_owned();
                    self.state = State::Start;
                    self.has_thought = true;
                    return true;
                }
                // The text may end in the first bytes of the tag.
                let tag_bytes = (1..closing_tag.len()).rfind(|length| text.ends_with(&closing_tag[..*length]));
                let (thinking, rest) = text.split_at(text.len() - tag_bytes.unwrap_or(0));
                sink(ReplyDelta::Thinking(thinking));
                self.held_back = rest.to_owned();
                false
            }
            State::Answer => {
                sink(ReplyDelta::Text(&text));
                false
            }
        }
    }
}

/// The reasoning in the leading blocks of a whole text, and the answer after them.
fn split_blocks(text: &str) -> Option<(String, &str)> {
    let mut thinking = None;
    let mut answer = text.trim_start();
    while let Some((opening_tag, closing_tag)) = TAGS.iter().find(|(tag, _)| answer.starts_with(tag)) {
        let block = &answer[opening_tag.len()..];
        let (thought, rest) = block.split_once(closing_tag).unwrap_or((block, ""));
        thinking.get_or_insert_with(String::new).push_str(thought);
        answer = rest.trim_start();
    }
    Some((thinking?, answer))
}

/// Splits at a closing tag that follows a whole sentence or line. Some templates put the opening one in the prompt.
fn split_at_lone_tag(text: &str) -> Option<(String, &str)> {
    let (thinking, answer) = text.split_once("</think>")?;
    let is_quoted = thinking.contains("<think>") || thinking.matches('`').count() % 2 == 1;
    let is_apart = thinking.is_empty() || thinking.ends_with(['\n', '.', '!', '?']);
    if is_quoted || !is_apart {
        return None;
    }
    Some((thinking.to_owned(), answer.trim_start()))
}

/// Moves such reasoning out of the reply's text.
pub(crate) fn separate(reply: &mut Reply, format: WireFormat) {
    let Some(position) = reply.parts.iter().position(|part| matches!(part, Part::Text(_))) else { return };
    let Part::Text(text) = &reply.parts[position] else { return };

    let mut found = split_blocks(text);
    // A server that sets reasoning apart by itself leaves none in the text.
    if found.is_none() && matches!(format, WireFormat::Chat | WireFormat::Ollama) && reply.thinking().is_empty() {
        found = split_at_lone_tag(text);
    }
    let Some((thinking, answer)) = found else { return };

    let parts = [Part::Thinking { text: thinking, signature: None }, Part::Text(answer.to_owned())];
    reply.parts.splice(position..=position, parts);
    if format == WireFormat::Chat {
        reply.parts.push(Part::Sealed(json!({ MARK: true })));
    }
}

/// Whether the reply's reasoning came between tags. Its server then has no field in which to take it back.
pub(crate) fn were_used(reply: &Reply) -> bool {
    reply.parts.iter().any(|part| matches!(part, Part::Sealed(sealed) if sealed[MARK] == true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stream_and_the_whole_text_agree_wherever_the_text_is_parted() {
        let cases = [
            ("\n<think>ship? no</think>\n\nrepair", "ship? no", "repair"),
            ("[THINK]a < b[/THINK]ok", "a < b", "ok"),
            ("<think>a</think> <thinking>b</thinking> ok", "ab", "ok"),
            ("Do not merge. It splits on </think>\nalone.", "", "Do not merge. It splits on </think>\nalone."),
            ("<think>cut short", "cut short", ""),
            ("Write <think>a</think>\nthere.", "", "Write <think>a</think>\nthere."),
            ("<table>", "", "<table>"),
        ];
        for (text, thinking, answer) in cases {
            for size in 1..=text.len() {
                let mut shown = (String::new(), String::new());
                let mut splitter = Splitter::default();
                for piece in text.as_bytes().chunks(size) {
                    splitter.push(str::from_utf8(piece).unwrap(), &mut |piece| match piece {
                        ReplyDelta::Thinking(text) => shown.0.push_str(text),
                        ReplyDelta::Text(text) => shown.1.push_str(text),
                    });
                }
                assert_eq!((&*shown.0, &*shown.1), (thinking, answer));
            }
            let mut reply = Reply { parts: vec![Part::Text(text.into())], stop: lev_core::Stop::Finished };
            separate(&mut reply, WireFormat::Chat);
            assert_eq!((&*reply.thinking(), &*reply.text()), (thinking, answer));
        }
    }

    #[test]
    fn a_closing_tag_alone_ends_reasoning_that_the_prompt_began() {
        assert_eq!(split_at_lone_tag("Ship? No.</think>\r\nrepair"), Some(("Ship? No.".into(), "repair")));
        assert_eq!(split_at_lone_tag("```\n</think>\n```"), None);
    }
}
