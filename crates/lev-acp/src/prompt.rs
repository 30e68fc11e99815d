//! Turns a prompt's content blocks into one message, or a command, and a stored message back into what the user typed.

use std::collections::BTreeMap;

use agent_client_protocol_schema::v1::{self as acp, ContentBlock, EmbeddedResourceResource as Resource};
use lev_protocol::{Image, Prompt};

use crate::wire::{self, INVALID_PARAMS};

/// An embedded file's text follows a heading, which has its URI between these two.
const HEADING_START: &str = "\n\n--- ";
const HEADING_END: &str = " ---\n";
const MAX_URI_BYTES: usize = 4096;
/// Those beyond it are replayed as their URIs.
const MAX_MENTIONS: usize = 100;

pub(crate) enum Said {
    Message { prompt: Prompt, inputs: BTreeMap<String, String> },
    Compact,
    Detach,
}

pub(crate) fn commands() -> Vec<acp::AvailableCommand> {
    vec![
        acp::AvailableCommand::new("compact", "Replace the conversation by a summary, to free the context"),
        acp::AvailableCommand::new("detach", "Let the run go on after this session is closed"),
    ]
}

/// Links stand where the user put them. Embedded files follow the text, so that they do not break up a sentence.
pub(crate) fn read(blocks: Vec<ContentBlock>) -> Result<Said, acp::Error> {
    let (mut prompt, mut attached) = (Prompt::default(), String::new());
    for block in blocks {
        let said = match block {
            ContentBlock::Text(block) => block.text,
            ContentBlock::ResourceLink(link) => format!("[{}]({})", link.name, link.uri),
            ContentBlock::Image(image) => {
                prompt.images.push(Image { media_type: image.mime_type, data: image.data });
                continue;
            }
            ContentBlock::Resource(embedded) => match embedded.resource {
                Resource::TextResourceContents(file) => {
                    attached += &format!("{HEADING_START}{}{HEADING_END}{}", file.uri, file.text);
                    file.uri
                }
                Resource::BlobResourceContents(blob) => {
                    match blob.mime_type.filter(|kind| kind.starts_with("image/")) {
                        Some(media_type) => {
                            prompt.images.push(Image { media_type, data: blob.blob });
                            blob.uri
                        }
                        None => format!("{} (binary, not shown)", blob.uri),
                    }
                }
                _ => return Err(unsupported()),
            },
            _ => return Err(unsupported()),
        };
        let touches = !prompt.text.is_empty()
            && !prompt.text.ends_with(char::is_whitespace)
            && !said.starts_with(char::is_whitespace);
        prompt.text += if touches { "\n" } else { "" };
        prompt.text += &said;
    }
    match prompt.text.trim() {
        "/compact" => return Ok(Said::Compact),
        "/detach" => return Ok(Said::Detach),
        _ => {}
    }
    // A marker in an embedded file is that file's text, and no more.
    let (task, inputs) = split_inputs(&prompt.text);
    prompt.text = task + &attached;
    Ok(Said::Message { prompt, inputs })
}

/// A piece of a message as the user typed it.
#[derive(Debug, PartialEq)]
pub(crate) enum Typed<'a> {
    Text(&'a str),
    /// The URI of a file that was embedded.
    Mention(&'a str),
}

/// Undoes [`read`] for a replay: the embedded files' text is left out, and their mentions are found.
pub(crate) fn as_typed(message: &str) -> Vec<Typed<'_>> {
    let headings = message.match_indices(HEADING_START).filter_map(|(at, _)| {
        let rest = &message[at + HEADING_START.len()..];
        let uri = rest.split_inclusive('\n').next()?.strip_suffix(HEADING_END)?;
        let is_an_editors = uri.starts_with("file://") || uri.starts_with("zed://");
        (is_an_editors && uri.len() <= MAX_URI_BYTES).then_some((at, uri))
    });
    let mut headings = headings.take(MAX_MENTIONS).skip_while(|(at, uri)| !message[..*at].contains(uri)).peekable();
    let mut typed = headings.peek().map_or(message, |(at, _)| &message[..*at]);
    let mut pieces = Vec::new();
    // Files follow in the order of their mentions. A heading with no mention is a line of some file.
    for (_, uri) in headings {
        if let Some((before, after)) = typed.split_once(uri) {
            pieces.extend([Typed::Text(before), Typed::Mention(uri)]);
            typed = after;
        }
    }
    pieces.push(Typed::Text(typed));
    pieces
}

/// The task, and the value after each `---region:NAME---` line. What follows `---end-regions---` is dropped.
fn split_inputs(text: &str) -> (String, BTreeMap<String, String>) {
    let (mut task, mut inputs, mut current) = (String::new(), BTreeMap::<String, String>::new(), None);
    for line in text.split_inclusive('\n') {
        match (line.trim().strip_prefix("---region:").and_then(|rest| rest.strip_suffix("---")), current) {
            (Some(name), _) => current = Some(name.trim()),
            (None, Some(_)) if line.trim() == "---end-regions---" => break,
            (None, None | Some("task")) => task += line,
            (None, Some(name)) => *inputs.entry(name.to_owned()).or_default() += line,
        }
    }
    (if current.is_none() { task } else { task.trim().into() }, inputs)
}

fn unsupported() -> acp::Error {
    wire::error(INVALID_PARAMS, "a prompt can hold text, images, resource links and embedded resources")
}
