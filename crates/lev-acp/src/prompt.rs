//! Turns a prompt's content blocks into one message, or a command, and a stored message back into what the user typed.

use std::collections::BTreeMap;

use agent_client_protocol_schema::v1::{self as acp, ContentBlock, EmbeddedResourceResource as Resource};
use lev_protocol::{Image, Prompt, SlashCommand, UndoTarget};

use crate::wire::{self, INVALID_PARAMS};

/// An embedded file's text follows a heading, which has its URI between these two.
const HEADING_START: &str = "\n\n--- ";
const HEADING_END: &str = " ---\n";
const MAX_URI_BYTES: usize = 4096;
/// Mentions beyond this number are replayed as their URIs.
const MAX_MENTIONS: usize = 100;

/// What a prompt asks for: that the run gets a message, or one of the slash [`commands`].
pub(crate) enum UserInput {
    Message { prompt: Prompt, inputs: BTreeMap<String, String> },
    Compact,
    Detach,
    Undo(UndoTarget),
}

/// The bridge's own commands, and then the user's, which the daemon expands.
pub(crate) fn commands(of_user: Vec<SlashCommand>) -> Vec<acp::AvailableCommand> {
    let mut commands = vec![
        acp::AvailableCommand::new("compact", "Replace the conversation by a summary, to free the context"),
        acp::AvailableCommand::new("detach", "Let the run go on after this session is closed"),
        acp::AvailableCommand::new("undo", "Take back the last turn's changes to files"),
        acp::AvailableCommand::new("redo", "Take back the last /undo"),
    ];
    let own_count = commands.len();
    for SlashCommand { name, description, argument_hint } in of_user {
        if commands[..own_count].iter().all(|own| own.name != name) {
            let input = argument_hint
                .map(|hint| acp::AvailableCommandInput::Unstructured(acp::UnstructuredCommandInput::new(hint)));
            commands.push(acp::AvailableCommand::new(name, description).input(input));
        }
    }
    commands
}

/// Reads a prompt.
///
/// Links stand where the user put them. Embedded files follow the text, so that they do not break up a sentence.
pub(crate) fn read(blocks: Vec<ContentBlock>) -> Result<UserInput, acp::Error> {
    let mut message = MessageBuilder::default();
    for block in blocks {
        message.add_block(block)?;
    }
    match message.text.trim() {
        "/compact" => return Ok(UserInput::Compact),
        "/detach" => return Ok(UserInput::Detach),
        "/undo" => return Ok(UserInput::Undo(UndoTarget::LastTurn)),
        "/redo" => return Ok(UserInput::Undo(UndoTarget::LastUndo)),
        text if let Some(turn) = text.strip_prefix("/undo ") => {
            return UndoTarget::after_slash(turn.trim()).map(UserInput::Undo).map_err(|error| wire::from_lev(&error));
        }
        _ => {}
    }
    // A marker in an embedded file is that file's text, and no more.
    let (task, inputs) = split_inputs(&message.text);
    let prompt = Prompt { text: task + &message.embedded_files, images: message.images };
    Ok(UserInput::Message { prompt, inputs })
}

/// The parts of a message, from the blocks so far.
#[derive(Default)]
struct MessageBuilder {
    text: String,
    /// The text of each embedded file, under its heading.
    embedded_files: String,
    images: Vec<Image>,
}

impl MessageBuilder {
    fn add_block(&mut self, block: ContentBlock) -> Result<(), acp::Error> {
        match block {
            ContentBlock::Text(block) => self.add_text(&block.text),
            ContentBlock::ResourceLink(link) => self.add_text(&format!("[{}]({})", link.name, link.uri)),
            ContentBlock::Image(image) => self.images.push(Image::from_base64(&image.data).map_err(bad_image)?),
            ContentBlock::Resource(embedded) => self.add_resource(embedded.resource)?,
            _ => return Err(unsupported()),
        }
        Ok(())
    }

    fn add_resource(&mut self, resource: Resource) -> Result<(), acp::Error> {
        match resource {
            Resource::TextResourceContents(file) => {
                self.embedded_files += &format!("{HEADING_START}{}{HEADING_END}{}", file.uri, file.text);
                self.add_text(&file.uri);
            }
            Resource::BlobResourceContents(blob) => match blob.mime_type {
                Some(media_type) if media_type.starts_with("image/") => match Image::from_base64(&blob.blob) {
                    Ok(image) => {
                        self.images.push(image);
                        self.add_text(&blob.uri);
                    }
                    // The agent can still work with the file that was mentioned.
                    Err(why) => self.add_text(&format!("{} (not shown: {why})", blob.uri)),
                },
                Some(_) | None => self.add_text(&format!("{} (binary, not shown)", blob.uri)),
            },
            _ => return Err(unsupported()),
        }
        Ok(())
    }

    fn add_text(&mut self, text: &str) {
        let would_run_together = !self.text.is_empty()
            && !self.text.ends_with(char::is_whitespace)
            && !text.starts_with(char::is_whitespace);
        if would_run_together {
            self.text.push('\n');
        }
        self.text += text;
    }
}

/// A piece of a message as the user typed it.
#[derive(Debug, PartialEq)]
pub(crate) enum MessagePart<'a> {
    Text(&'a str),
    /// The URI of a file that was embedded.
    Mention(&'a str),
}

/// Undoes [`read`] for a replay: the embedded files' text is left out, and their mentions are found.
pub(crate) fn as_typed(message: &str) -> Vec<MessagePart<'_>> {
    let headings = message.match_indices(HEADING_START).filter_map(|(at, _)| Some((at, heading_uri(&message[at..])?)));
    let headings: Vec<_> = headings.take(MAX_MENTIONS).collect();
    // What the user typed ends at the first heading whose file is mentioned before it.
    let Some(first) = headings.iter().position(|(at, uri)| message[..*at].contains(uri)) else {
        return vec![MessagePart::Text(message)];
    };
    let (typed_end, _) = headings[first];

    let mut typed = &message[..typed_end];
    let mut pieces = Vec::new();
    // Files follow in the order of their mentions. A heading with no mention is a line of some file.
    for &(_, uri) in &headings[first..] {
        if let Some((before, after)) = typed.split_once(uri) {
            pieces.extend([MessagePart::Text(before), MessagePart::Mention(uri)]);
            typed = after;
        }
    }
    pieces.push(MessagePart::Text(typed));
    pieces
}

/// The URI in the heading with which `text` starts, if it is one that an editor gives a file.
fn heading_uri(text: &str) -> Option<&str> {
    let line = text.strip_prefix(HEADING_START)?.split_inclusive('\n').next()?;
    let uri = line.strip_suffix(HEADING_END)?;
    let is_from_editor = uri.starts_with("file://") || uri.starts_with("zed://");
    if is_from_editor && uri.len() <= MAX_URI_BYTES { Some(uri) } else { None }
}

/// The task, and the value after each `---region:NAME---` line. What follows `---end-regions---` is dropped.
fn split_inputs(text: &str) -> (String, BTreeMap<String, String>) {
    let mut task = String::new();
    let mut inputs = BTreeMap::<String, String>::new();
    let mut region = None;
    for line in text.split_inclusive('\n') {
        if let Some(name) = line.trim().strip_prefix("---region:").and_then(|rest| rest.strip_suffix("---")) {
            region = Some(name.trim());
            continue;
        }
        match region {
            Some(_) if line.trim() == "---end-regions---" => break,
            None | Some("task") => task += line,
            Some(name) => *inputs.entry(name.to_owned()).or_default() += line,
        }
    }
    if region.is_some() {
        task = task.trim().into();
    }
    (task, inputs)
}

fn unsupported() -> acp::Error {
    wire::error(INVALID_PARAMS, "a prompt can hold text, images, resource links and embedded resources")
}

fn bad_image(why: String) -> acp::Error {
    wire::error(INVALID_PARAMS, &format!("cannot take an image of this prompt: {why}"))
}
