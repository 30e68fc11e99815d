//! Gives each key and each paste to the dialog, the menu or the editor, and acts on what is entered.
//!
//! Invariant: a paste is only ever text. It sends nothing and chooses nothing.

use std::time::Instant;

use lev_dash::text::DIM;
use lev_protocol::{Answer, Error, UndoTarget};
use ratatui::crossterm::event::{KeyCode, KeyEvent};

use super::dialog::{Effect, Focus};
use super::editor::{Edit, MAX_TEXT_BYTES};
use super::screen::is_control;
use super::slash::{self, BuiltIn, Entered};
use super::state::{Chat, MenuSource};
use super::worker::Action;
use crate::commands::usage;

fn too_long() -> String {
    format!("a message can have {} KiB; put the text in a file, and name that", MAX_TEXT_BYTES >> 10)
}

/// Takes a key that was read at the time `at`.
pub fn press(chat: &mut Chat, key: KeyEvent, at: Instant) {
    chat.hint = None;
    let was_interrupted = std::mem::take(&mut chat.is_interrupted);
    let is_typing_answer = chat.dialog.as_ref().is_some_and(|dialog| dialog.typed.is_some() && dialog.takes_keys(at));
    if is_control(key, 'c') {
        interrupt(chat, was_interrupted);
    } else if is_control(key, 'd') && chat.editor.is_empty() && !has_typed_answer(chat) {
        chat.should_leave = true;
    } else if key.code == KeyCode::BackTab {
        chat.act(Action::NextMode);
    } else if key.code == KeyCode::Tab && chat.menu.is_none() && chat.dialog.is_some() {
        switch_focus(chat);
    } else if is_typing_answer {
        press_in_answer(chat, key);
    } else if !press_in_dialog(chat, key, at) {
        press_in_message(chat, key);
        refocus_after_typing(chat);
    }
    chat.update_dialog();
}

pub fn paste(chat: &mut Chat, text: &str, at: Instant) {
    chat.hint = None;
    chat.is_interrupted = false;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let edit = if let Some(dialog) = &mut chat.dialog
        && dialog.takes_keys(at)
        && let Some(typed) = &mut dialog.typed
    {
        typed.editor.insert(&text)
    } else {
        let edit = chat.editor.insert(&text);
        close_menu(chat);
        refocus_after_typing(chat);
        edit
    };
    if edit == Edit::TooLong {
        chat.hint = Some(too_long());
    }
}

fn has_typed_answer(chat: &Chat) -> bool {
    let typed = chat.dialog.as_ref().and_then(|dialog| dialog.typed.as_ref());
    typed.is_some_and(|typed| !typed.editor.is_empty())
}

fn interrupt(chat: &mut Chat, was_interrupted: bool) {
    if was_interrupted {
        chat.should_leave = true;
        return;
    }
    if let Some(dialog) = chat.dialog.as_mut().filter(|dialog| dialog.focus == Focus::Dialog)
        && dialog.typed.take().is_some()
    {
        return;
    }
    chat.is_interrupted = true;
    chat.editor.set("");
    chat.history.rewind();
    close_menu(chat);
    refocus_after_typing(chat);
    let more = if chat.is_busy() { ", and the agent goes on; Esc stops it" } else { "" };
    chat.hint = Some(format!("Ctrl-C again leaves{more}"));
}

fn switch_focus(chat: &mut Chat) {
    let Some(dialog) = &mut chat.dialog else { return };
    match dialog.focus {
        Focus::Dialog => dialog.refocus(Focus::Message),
        Focus::Message => dialog.refocus(Focus::Dialog),
    }
}

/// Whatever goes to the message makes the dialog wait again.
fn refocus_after_typing(chat: &mut Chat) {
    if let Some(dialog) = &mut chat.dialog {
        dialog.was_typed_past(chat.editor.text());
    }
}

/// Returns whether the key was for the dialog's choices.
fn press_in_dialog(chat: &mut Chat, key: KeyEvent, at: Instant) -> bool {
    let Some(dialog) = &mut chat.dialog else { return false };
    if dialog.focus == Focus::Message || dialog.is_answered || !key.modifiers.is_empty() {
        return false;
    }
    let takes_keys = dialog.takes_keys(at);
    let effect = match key.code {
        KeyCode::Up => {
            dialog.select_previous();
            return true;
        }
        KeyCode::Down => {
            dialog.select_next();
            return true;
        }
        KeyCode::Enter if takes_keys => Some(dialog.selected_effect()),
        // It must not send a message that has been set aside either.
        KeyCode::Enter => {
            dialog.refocus(Focus::Dialog);
            return true;
        }
        KeyCode::Char(letter) if takes_keys => dialog.effect_of(letter),
        _ => None,
    };
    match effect {
        Some(Effect::Answer(answer)) => send_answer(chat, answer),
        Some(Effect::Write(purpose)) => dialog.start_typing(purpose),
        Some(Effect::UseSandbox(sandbox)) => choose_sandbox(chat, sandbox),
        None => return false,
    }
    true
}

fn press_in_answer(chat: &mut Chat, key: KeyEvent) {
    let Some(dialog) = &mut chat.dialog else { return };
    let Some(typed) = &mut dialog.typed else { return };
    match key.code {
        KeyCode::Esc => dialog.typed = None,
        KeyCode::Enter => {
            if !typed.editor.breaks_line(key)
                && let Some(answer) = typed.answer()
            {
                send_answer(chat, answer);
            }
        }
        _ => {
            if typed.editor.edit(key, chat.conversation.scrollback.width) == Edit::TooLong {
                chat.hint = Some(too_long());
            }
        }
    }
}

fn send_answer(chat: &mut Chat, answer: Answer) {
    let Some(dialog) = &mut chat.dialog else { return };
    let Some(request) = dialog.request.clone() else { return };
    dialog.is_answered = true;
    chat.act(Action::Answer(request.id.clone(), answer));
}

fn choose_sandbox(chat: &mut Chat, sandbox: bool) {
    chat.dialog = None;
    let scrollback = &mut chat.conversation.scrollback;
    let chats = if chat.conversation.last_message.is_some() { "New chats" } else { "Chats" };
    let way = if sandbox { "work in the sandbox" } else { "ask each time" };
    scrollback.line("  ", &format!("{chats} in this project {way}. /sandbox changes that."), DIM);
    if let Err(error) = chat.project.remember_sandbox(sandbox) {
        scrollback.report(&error);
    }
    chat.act(Action::UseSandbox(sandbox));
}

fn close_menu(chat: &mut Chat) {
    chat.menu_source = MenuSource::Closed;
    chat.menu = None;
}

fn press_in_message(chat: &mut Chat, key: KeyEvent) {
    if press_in_menu(chat, key) {
        return;
    }
    match key.code {
        KeyCode::Esc if chat.menu_source == MenuSource::History => close_menu(chat),
        KeyCode::Esc if chat.is_asking_about_sandbox() => {
            chat.dialog = None;
            chat.conversation.scrollback.line("  ", "Nothing has changed. /sandbox asks again.", DIM);
        }
        KeyCode::Esc if chat.is_busy() => chat.act(Action::StopTurn),
        KeyCode::Esc => {}
        KeyCode::Enter => {
            close_menu(chat);
            if !chat.editor.breaks_line(key) {
                enter(chat);
            }
        }
        KeyCode::Tab => open_menu(chat, MenuSource::Completion),
        _ if is_control(key, 'r') => open_menu(chat, MenuSource::History),
        _ => edit_message(chat, key),
    }
}

fn open_menu(chat: &mut Chat, source: MenuSource) {
    chat.menu_source = source;
    chat.update_menu();
}

/// Returns whether the key was for the menu.
fn press_in_menu(chat: &mut Chat, key: KeyEvent) -> bool {
    let Some(menu) = &mut chat.menu else { return false };
    if key.code == KeyCode::Up || is_control(key, 'p') {
        menu.select_previous();
    } else if key.code == KeyCode::Down || is_control(key, 'n') || is_control(key, 'r') {
        menu.select_next();
    } else if key.code == KeyCode::Esc {
        close_menu(chat);
    } else if key.code == KeyCode::Tab || (key.code == KeyCode::Enter && key.modifiers.is_empty()) {
        let offer = menu.selected();
        let should_enter = key.code == KeyCode::Enter && offer.finishes_line;
        chat.editor.replace(menu.range.clone(), &offer.text);
        if should_enter || chat.menu_source == MenuSource::History {
            close_menu(chat);
        }
        if should_enter {
            enter(chat);
        }
        chat.update_menu();
    } else {
        return false;
    }
    true
}

fn edit_message(chat: &mut Chat, key: KeyEvent) {
    let length = chat.editor.text().len();
    let recalled = match chat.editor.edit(key, chat.conversation.scrollback.width) {
        Edit::Done => None,
        Edit::TooLong => {
            chat.hint = Some(too_long());
            None
        }
        Edit::AtTop => chat.history.older(chat.editor.text()),
        Edit::AtBottom => chat.history.newer(),
    };
    if let Some(text) = recalled {
        chat.editor.set(text);
        close_menu(chat);
        return;
    }
    if chat.editor.text().len() == length {
        // The cursor has left the word that was being completed.
        close_menu(chat);
        return;
    }
    // Files and commands may have been added since they were last listed.
    if key.code == KeyCode::Char('@') || (chat.editor.text().contains('@') && !chat.files.is_listed()) {
        chat.files.refresh();
    } else if chat.editor.text() == "/" {
        chat.act(Action::ListCommands);
    }
    if chat.menu_source == MenuSource::Closed {
        chat.menu_source = MenuSource::Completion;
    }
    chat.update_menu();
}

/// Sends the editor's text or carries it out. What cannot be used stays in the editor.
fn enter(chat: &mut Chat) {
    let text = chat.editor.text().trim_end().to_owned();
    if text.is_empty() {
        chat.editor.set("");
        return;
    }
    let outcome = match slash::read(&text, &chat.commands) {
        Entered::Message => send(chat, &text, false),
        Entered::UsersCommand => send(chat, &text, true),
        // Another agent has commands of its own.
        Entered::Unknown(_) if chat.is_hosted => send(chat, &text, true),
        // With no argument these two offer their choices.
        Entered::Command(BuiltIn::Mode | BuiltIn::Model, "") => {
            chat.editor.set(&format!("{text} "));
            open_menu(chat, MenuSource::Completion);
            return;
        }
        Entered::Command(command, arguments) => {
            chat.editor.set("");
            run_command(chat, command, arguments)
        }
        Entered::Unknown(name) => Err(usage(format!("no such command: /{name}")).with_hint("/help lists them")),
    };
    if let Err(error) = outcome {
        chat.editor.set(&text);
        chat.hint = Some(error.sentence());
    } else if let Err(error) = chat.history.add(&text) {
        chat.hint = Some(format!("cannot write {}: {error}", chat.history.file().display()));
    }
}

fn send(chat: &mut Chat, text: &str, is_command: bool) -> Result<(), Error> {
    if chat.is_asking_about_sandbox() {
        return Err(usage("answer the question first").with_hint("Tab goes to it"));
    }
    chat.editor.set("");
    chat.act(Action::Send { text: text.to_owned(), is_command });
    Ok(())
}

fn run_command(chat: &mut Chat, command: BuiltIn, arguments: &str) -> Result<(), Error> {
    match command {
        BuiltIn::Model => chat.act(Action::SetModel(arguments.into())),
        BuiltIn::Mode => chat.act(Action::SetMode(slash::parse_mode(arguments)?)),
        BuiltIn::Resume => {
            let reached = chat.conversation.transcript.waiting_on().and_then(|waiting| waiting.limit);
            chat.act(Action::Resume(slash::parse_budget(arguments, reached)?));
        }
        BuiltIn::Undo => chat.act(Action::Undo(UndoTarget::after_slash(arguments)?)),
        _ if !arguments.is_empty() => return Err(usage("this command takes nothing after its name")),
        BuiltIn::Compact if chat.conversation.last_message.is_none() => {
            return Err(usage("there is nothing to compact yet"));
        }
        BuiltIn::Compact => {
            if chat.is_busy() {
                chat.hint = Some("the conversation is compacted before the next model call".into());
            }
            chat.act(Action::Compact);
        }
        BuiltIn::Diff => chat.act(Action::Diff),
        BuiltIn::Redo => chat.act(Action::Undo(UndoTarget::LastUndo)),
        BuiltIn::New => chat.act(Action::NewChat),
        BuiltIn::Sandbox if chat.project.config_decides() => {
            return Err(usage("`sandbox.enabled` in the config decides that").with_hint("change it there"));
        }
        BuiltIn::Sandbox if chat.dialog.is_some() => return Err(usage("answer the open question first")),
        BuiltIn::Sandbox => {
            chat.project.check_sandbox().map_err(|why| usage(format!("there can be no sandbox here: {why}")))?;
            chat.ask_about_sandbox();
        }
        BuiltIn::Help => slash::print_help(&chat.commands, &mut chat.conversation.scrollback),
        BuiltIn::Exit => chat.should_leave = true,
    }
    Ok(())
}
