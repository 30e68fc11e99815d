//! Turns a command's output into the text that a terminal would end up showing: no colour codes, and only the last
//! state of a progress bar.
//!
//! Invariant: output with no escape, backspace or lone carriage return stays byte for byte as it is.

use anstyle_parse::{Params, Parser, Perform};
use bstr::ByteSlice;

const ESCAPE: u8 = 0x1b;
const BACKSPACE: u8 = 0x08;
/// How much of the newest text can still be drawn over.
const SCREEN_BYTES: usize = 16 << 10;

/// One stream of output. A line that is drawn again is replaced as a whole.
#[derive(Default)]
pub struct TerminalText {
    screen: Screen,
    /// It is there while an escape sequence is being read.
    sequence: Option<Box<Parser>>,
    /// The last byte began that sequence.
    is_after_escape: bool,
}

#[derive(Default)]
struct Screen {
    /// The text up to the end of the cursor's line.
    text: Vec<u8>,
    /// The lines below that, the nearest last.
    below: Vec<Vec<u8>>,
    /// The next text replaces the cursor's line.
    is_at_line_start: bool,
    /// The output has drawn or coloured something. Until then a CRLF is taken for a file's own line end, and kept.
    is_drawn: bool,
    is_sequence_over: bool,
    /// Nothing is drawn over.
    keeps_all: bool,
}

impl TerminalText {
    /// For output that is the text of files. It loses only its colours, so that no file can hide a line of itself.
    pub fn of_files() -> Self {
        Self { screen: Screen { keeps_all: true, ..Screen::default() }, ..Self::default() }
    }

    /// Takes a piece of output, and returns the text that can no longer change.
    pub fn push(&mut self, mut piece: &[u8]) -> Vec<u8> {
        while let Some(first) = piece.first() {
            let plain_bytes = if self.sequence.is_some() { 0 } else { self.screen.plain_start(piece) };
            if plain_bytes > 0 {
                self.screen.print_text(&piece[..plain_bytes]);
            } else {
                self.take_control(*first);
            }
            piece = &piece[plain_bytes.max(1)..];
        }
        let text = &mut self.screen.text;
        if text.len() < 2 * SCREEN_BYTES {
            return Vec::new();
        }
        let kept = text.split_off(text.len() - SCREEN_BYTES);
        std::mem::replace(text, kept)
    }

    /// The rest of the text.
    pub fn finish(mut self) -> Vec<u8> {
        self.screen.move_down(usize::MAX);
        self.screen.text
    }

    fn take_control(&mut self, byte: u8) {
        let follows_escape = std::mem::replace(&mut self.is_after_escape, byte == ESCAPE);
        if self.screen.keeps_all && follows_escape && byte != b'[' {
            self.sequence = None;
            self.is_after_escape = false;
            return self.screen.print_text(&[ESCAPE, byte]);
        }
        // A sequence that is never closed hides the rest of its line, and no more.
        if byte == b'\n' {
            self.sequence = None;
            return self.screen.new_line();
        }
        if byte == ESCAPE {
            self.screen.is_drawn = true;
            self.sequence = Some(Box::default());
        }
        match &mut self.sequence {
            Some(parser) => parser.advance(&mut self.screen, byte),
            None if byte == BACKSPACE => self.screen.erase_character(),
            None => self.screen.is_at_line_start = true,
        }
        if std::mem::take(&mut self.screen.is_sequence_over) {
            self.sequence = None;
        }
    }
}

impl Screen {
    /// How many bytes at the start of `piece` can simply be printed. At the bottom of the screen, line ends can.
    fn plain_start(&self, piece: &[u8]) -> usize {
        if self.keeps_all {
            return piece.find_byte(ESCAPE).unwrap_or(piece.len());
        }
        let is_at_the_end = self.below.is_empty() && !self.is_at_line_start;
        let controls: &[u8] = if is_at_the_end { b"\x1b\x08\r" } else { b"\x1b\x08\r\n" };
        piece.find_byteset(controls).unwrap_or(piece.len())
    }

    fn line_start(&self) -> usize {
        self.text.rfind_byte(b'\n').map_or(0, |end| end + 1)
    }

    fn erase_line(&mut self) {
        self.text.truncate(self.line_start());
    }

    fn erase_character(&mut self) {
        self.is_drawn = true;
        if let Some((start, _, last)) = self.text.char_indices().next_back()
            && last != '\n'
        {
            self.text.truncate(start);
        }
    }

    fn print_text(&mut self, text: &[u8]) {
        if std::mem::take(&mut self.is_at_line_start) {
            self.is_drawn = true;
            self.erase_line();
        }
        self.text.extend_from_slice(text);
    }

    fn new_line(&mut self) {
        if !self.below.is_empty() {
            return self.move_down(1);
        }
        if std::mem::take(&mut self.is_at_line_start) && !self.is_drawn {
            self.text.push(b'\r');
        }
        self.text.push(b'\n');
    }

    fn move_up(&mut self, lines: usize) {
        for _ in 0..lines {
            let start = self.line_start();
            if start == 0 {
                break;
            }
            self.below.push(self.text.split_off(start));
            self.text.pop();
        }
        self.is_at_line_start = true;
    }

    fn move_down(&mut self, lines: usize) {
        for _ in 0..lines {
            let Some(line) = self.below.pop() else { break };
            self.text.push(b'\n');
            self.text.extend(line);
        }
        self.is_at_line_start = true;
    }
}

impl Perform for Screen {
    fn csi_dispatch(&mut self, params: &Params, _intermediates: &[u8], _is_cut: bool, action: u8) {
        let number = params.iter().flatten().next().map_or(0, |number| usize::from(*number));
        match action {
            _ if self.keeps_all => {}
            b'A' | b'F' => self.move_up(number.max(1)),
            b'B' | b'E' if !self.below.is_empty() => self.move_down(number.max(1)),
            b'G' if number <= 1 => self.is_at_line_start = true,
            b'D' if number >= self.text.len() - self.line_start() => self.is_at_line_start = true,
            b'D' => (0..number.max(1)).for_each(|_| self.erase_character()),
            b'K' if number > 0 || self.is_at_line_start => self.erase_line(),
            // A screen that is cleared as a whole is not, since its text may be an earlier command's result.
            b'J' if number == 0 => {
                self.below.clear();
                if self.is_at_line_start {
                    self.erase_line();
                }
            }
            _ => {}
        }
        self.is_sequence_over = true;
    }

    fn esc_dispatch(&mut self, _intermediates: &[u8], _is_cut: bool, _byte: u8) {
        self.is_sequence_over = true;
    }

    fn osc_dispatch(&mut self, _params: &[&[u8]], _ends_with_bell: bool) {
        self.is_sequence_over = true;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn shown(pieces: &[&[u8]]) -> Vec<u8> {
        let mut terminal = TerminalText::default();
        let mut text: Vec<u8> = pieces.iter().flat_map(|piece| terminal.push(piece)).collect();
        text.extend(terminal.finish());
        text
    }

    #[test]
    fn colours_go_and_bars_collapse_wherever_the_output_is_cut() {
        let cases = [
            ("\x1b[1;31mfehlgeschlägen\x1b[0m\x1b[K\n", "fehlgeschlägen\n"),
            ("start\n 1%\r50%\r100%\r\ndone\r", "start\n100%\ndone"),
            ("wait |\x08/\x08é\x08ok\n", "wait ok\n"),
            ("a 1%\nb 1%\n\x1b[2Aa 9%\nb 9%\nend\n", "a 9%\nb 9%\nend\n"),
            ("a\nb\nc\n\x1b[2A\x1b[2K\rB\r\x1b[2Bend", "a\nB\nc\nend"),
            ("one\x1b[2K\x1b[1Gtwo\x1b[1000Dthree\n", "three\n"),
            ("\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\ \x1b]0;title\x07x\x1b(B\x1b[m", "link x"),
            ("failed\n\x1b[H\x1b[2Jagain\x1b]0;open\nend", "failed\nagain\nend"),
            ("at  10%\x1b[4D100%\n", "at 100%\n"),
            ("a\r\nb\n\r\n", "a\r\nb\n\r\n"),
        ];
        for (output, expected) in cases {
            for cut in 0..output.len() {
                let (head, tail) = output.as_bytes().split_at(cut);
                assert_eq!(shown(&[head, tail]).as_bstr(), expected, "{output:?} at {cut}");
            }
        }
    }

    #[test]
    fn an_endless_bar_or_line_takes_bounded_memory() {
        let mut terminal = TerminalText::default();
        for piece in ["\r[=====>    ] 50%", "x"] {
            for _ in 0..200 {
                terminal.push(piece.repeat(1000).as_bytes());
                assert!(terminal.screen.text.len() < 2 * SCREEN_BYTES);
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(17), ..ProptestConfig::default() })]

        #[test]
        fn plain_bytes_stay_and_no_escape_is_left(bytes: Vec<u8>) {
            prop_assert!(!shown(&[&bytes]).contains(&ESCAPE));
            let plain: Vec<u8> = bytes.into_iter().filter(|byte| !b"\x1b\x08\r".contains(byte)).collect();
            prop_assert_eq!(shown(&[&plain]), plain);
        }
    }
}
