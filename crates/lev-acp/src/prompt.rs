//! Turns a prompt's content blocks into one message.

use agent_client_protocol_schema::v1::{self as acp, ContentBlock, EmbeddedResourceResource as Resource};
use lev_protocol::{Image, Prompt};

use crate::wire::{self, INVALID_PARAMS};

/// Links stand where the user put them. Embedded files follow the text, so that they do not break up a sentence.
pub(crate) fn read(blocks: Vec<ContentBlock>) -> Result<Prompt, acp::Error> {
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
                    attached += &format!("\n\n--- {} ---\n{}", file.uri, file.text);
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
    prompt.text += &attached;
    Ok(prompt)
}

fn unsupported() -> acp::Error {
    wire::error(INVALID_PARAMS, "a prompt can hold text, images, resource links and embedded resources")
}
