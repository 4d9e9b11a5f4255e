//! `ccmail top`: a live view of every session and the mail between them, for the person who supervises the sessions.

mod app;
mod draw;
mod far;
mod snapshot;

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::time::Duration;

use ccmail::cli::ccmail::Top;
use ccmail::exit::Exit;
use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::platform::reader_gone;
use ratatui::crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event, KeyEventKind};
use ratatui::crossterm::execute;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::top::app::App;
use crate::top::far::FarRows;

const KEY_WAIT: Duration = Duration::from_millis(100);

pub fn run(context: &Context, args: &Top) -> Result<Exit> {
    if !std::io::stdout().is_terminal() || !std::io::stdin().is_terminal() {
        return Err(Failure::no("top needs a terminal")
            .hint("for plain text: ccsend --list, ccread --doing, ccmail log --follow"));
    }
    let signal = Arc::new(AtomicUsize::new(0));
    for number in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register_usize(number, Arc::clone(&signal), number as usize)?;
    }
    // This panic hook restores only the paste mode and the cursor. `try_init` adds ratatui's hook for the rest.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore_modes();
        report(panic);
    }));
    let outcome = ratatui::try_init().map_err(Failure::from).and_then(|mut terminal| {
        execute!(std::io::stdout(), EnableBracketedPaste)?;
        let outcome = interact(context, args, &mut terminal, &signal);
        // The terminal's destructor would print, and the terminal may already be closed.
        std::mem::forget(terminal);
        outcome
    });
    restore_modes();
    let _ = ratatui::try_restore();
    outcome
}

fn restore_modes() {
    let _ = execute!(std::io::stdout(), DisableBracketedPaste, ratatui::crossterm::cursor::Show);
}

/// The terminal's input events. A separate thread reads them, because crossterm's read never returns once the terminal
/// has closed.
fn input() -> Receiver<std::io::Result<Event>> {
    let (sender, events) = sync_channel(64);
    std::thread::spawn(move || while sender.send(event::read()).is_ok() {});
    events
}

fn interact(
    context: &Context,
    args: &Top,
    terminal: &mut ratatui::DefaultTerminal,
    signal: &AtomicUsize,
) -> Result<Exit> {
    let (mut app, snapshots, mut changed) =
        (App::new(context), snapshot::stream(context.clone(), args.hosts.then(|| FarRows::follow(context))), true);
    let events = input();
    loop {
        if std::mem::take(&mut changed) {
            terminal.draw(|frame| draw::draw(frame, &mut app))?;
            assert!(!mailbox_core::fault::is_planned("panic:top"), "a planned fault");
        }
        match signal.load(Ordering::Relaxed) as i32 {
            0 if reader_gone(Duration::ZERO) => return Ok(Exit::Done),
            0 => {}
            SIGINT => return Ok(Exit::Interrupted),
            _ => return Ok(Exit::Terminated),
        }
        match snapshots.try_recv() {
            Ok(snapshot) => {
                app.update(snapshot);
                changed = true;
            }
            Err(TryRecvError::Disconnected) => return Err(Failure::no("top's reader has stopped")),
            Err(TryRecvError::Empty) => {}
        }
        if let Ok(event) = events.recv_timeout(KEY_WAIT) {
            changed = true;
            match event? {
                Event::Key(key) if key.kind == KeyEventKind::Press && !app.press(key) => return Ok(Exit::Done),
                Event::Paste(text) => app.write(&text),
                _ => {}
            }
        }
    }
}
