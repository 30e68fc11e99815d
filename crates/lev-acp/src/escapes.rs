//! Removes a terminal's escape sequences from text that comes in pieces. It can keep those for colours.

use anstyle_parse::{Params, Parser, Perform};
use lev_protocol::text::acts_on_terminal;

/// A filter for one stream of output. By default it keeps no colours.
#[derive(Default)]
pub(crate) struct EscapeFilter {
    parser: Parser,
    output: Output,
}

/// Collects what the parser lets through.
#[derive(Default)]
struct Output {
    text: String,
    keeps_colours: bool,
    /// A carriage return has come. Text after it starts a new line, since it may not replace the old one.
    has_returned: bool,
}

/// `text` with no escape sequences or controls.
pub(crate) fn plain(text: &str) -> String {
    EscapeFilter::default().push(text)
}

impl EscapeFilter {
    pub fn keeping_colours() -> Self {
        Self { parser: Parser::default(), output: Output { keeps_colours: true, ..Output::default() } }
    }

    /// Returns what can be shown of `piece`. A sequence may be split between two pieces.
    pub fn push(&mut self, piece: &str) -> String {
        for byte in piece.bytes() {
            if byte == b'\n' {
                // A sequence that is never closed hides the rest of its line, and no more.
                self.parser = Parser::default();
            }
            self.parser.advance(&mut self.output, byte);
        }
        std::mem::take(&mut self.output.text)
    }
}

impl Perform for Output {
    fn print(&mut self, c: char) {
        if acts_on_terminal(c) {
            return;
        }
        if std::mem::take(&mut self.has_returned) {
            self.text.push('\n');
        }
        self.text.push(c);
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\t' => self.print('\t'),
            b'\r' => self.has_returned = true,
            b'\n' => {
                self.has_returned = false;
                self.text.push('\n');
            }
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], is_cut: bool, action: u8) {
        let is_colour = action == b'm' && intermediates.is_empty() && !is_cut;
        if is_colour && self.keeps_colours {
            let spelled = |parts: &[u16]| parts.iter().map(u16::to_string).collect::<Vec<_>>().join(":");
            let params: Vec<String> = params.iter().map(spelled).collect();
            self.text += &format!("\x1b[{}m", params.join(";"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = "\x1b[1;38:5:2mgrün\x1b[m\x1b[2J\x1b]52;c;YQ==\x07\t漢\r\n1%\r2%\u{202e}\x1b]0;open\nend";

    #[test]
    fn only_colours_get_through_wherever_the_text_is_cut() {
        assert_eq!(plain(OUTPUT), "grün\t漢\n1%\n2%\nend");
        for (cut, _) in OUTPUT.char_indices() {
            let mut filter = EscapeFilter::keeping_colours();
            let shown = filter.push(&OUTPUT[..cut]) + &filter.push(&OUTPUT[cut..]);
            assert_eq!(shown, "\x1b[1;38:5:2mgrün\x1b[0m\t漢\n1%\n2%\nend");
        }
    }
}
