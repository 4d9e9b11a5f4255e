//! Drawing `top`. All untrusted text goes through `cell` or `wrap`, which remove control characters.

use ccmail::output::{cell, local, wants_colour};
use engine::reachability::Reach;
use engine::wording::count;
use mailbox_core::internal::Endpoint;
use mailbox_core::text::{one_line, visible};
use mailbox_core::{State, frame};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span, Text};
use session_core::Status;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::top::app::{App, OpenText, Pane, TypedMessage};
use crate::top::snapshot::{Alert, Exchange, Lane, Screenful, label};

const DETAIL_LINES: usize = 3;

fn colour(colour: Color) -> Style {
    if wants_colour() { Style::new().fg(colour) } else { Style::new() }
}

/// A column, with the space after it.
fn column(text: &str, width: usize, style: Style) -> Span<'static> {
    Span::styled(cell(text, width) + " ", style)
}

pub fn draw(frame: &mut Frame<'_>, app: &mut App<'_>) {
    let detail = app.lane().map(|lane| detail(lane, frame.area().width.into())).unwrap_or_default();
    let [head, body, below, foot] = Layout::vertical([
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(detail.len() as u16),
        Constraint::Length(1 + u16::from(app.draft.is_some())),
    ])
    .areas(frame.area());
    let Some(snapshot) = &app.snapshot else { return frame.render_widget("reading sessions…", head) };
    let number = |wanted: fn(&&Lane) -> bool| snapshot.lanes.iter().filter(wanted).count();
    let (running, alerts) = (number(|lane| lane.row.status().is_running()), number(|lane| lane.alert.is_some()));
    let unseen: usize = snapshot.lanes.iter().map(|lane| lane.row.waiting).sum();
    let summary = format!("  {}, {running} running, {unseen} unseen", count(snapshot.lanes.len(), "session"));
    let attention = Span::styled(
        if alerts > 0 { format!(", {alerts} to look at") } else { String::new() },
        colour(Color::Yellow).bold(),
    );
    frame.render_widget(Line::from(vec!["ccmail top".bold(), summary.into(), attention]), head);

    frame.render_widget(Text::from(detail), below);
    let write = if app.answerable().is_some() { "w answer" } else { "w write" };

    match &mut app.reader {
        Some(reader) => read(frame, body, reader),
        None => {
            let spare = usize::from(body.height).saturating_sub(snapshot.mail.len().max(3) + 1) as u16;
            let most = spare.max(body.height.saturating_mul(3) / 5);
            let for_lanes = (snapshot.lanes.len().max(1) as u16).saturating_add(2).min(most);
            let [upper, lower] = Layout::vertical([Constraint::Length(for_lanes), Constraint::Fill(1)]).areas(body);
            let width = usize::from(body.width);
            let mut list = |pane: Pane,
                            area: Rect,
                            heading: Line<'static>,
                            rows: usize,
                            row: &dyn Fn(usize) -> Line<'static>| {
                let (selected, first) = (app.selected[pane as usize], &mut app.first[pane as usize]);
                let height = usize::from(area.height).saturating_sub(if pane == Pane::Sessions { 2 } else { 1 });
                *first = (*first)
                    .min(rows.saturating_sub(height))
                    .min(selected)
                    .max((selected + 1).saturating_sub(height.max(1)));
                let shown = (*first..rows).take(height).map(|at| {
                    if at == selected && app.pane == pane {
                        Line::from(row(at).to_string()).reversed()
                    } else {
                        row(at)
                    }
                });
                let more = (rows > height && pane == Pane::Sessions)
                    .then(|| Line::from(format!("  {}–{} of {rows}", *first + 1, *first + height)).dim());
                frame.render_widget([heading.bold()].into_iter().chain(shown).chain(more).collect::<Text<'_>>(), area);
            };
            let headings = lane_line(
                ["", "SESSION", "AGENT", "STATUS", "REACH", "MAIL", "LAST WORDS"]
                    .map(|text| (text.to_owned(), Style::new())),
                width,
            );
            list(Pane::Sessions, upper, headings, snapshot.lanes.len(), &|at| lane(&snapshot.lanes[at], width));
            let headings = mail_line(
                ["TIME", "FROM", "TO", "STATE", "MESSAGE"].map(|text| (text.to_owned(), Style::new())),
                width,
            );
            list(Pane::Traffic, lower, headings, snapshot.mail.len(), &|at| mail(snapshot, &snapshot.mail[at], width));
        }
    }

    let keys = match (&app.draft, &app.reader) {
        (Some(_), _) => "Enter send   Esc discard".to_owned(),
        (None, Some(_)) => format!("↑↓ scroll   {write}   Esc back"),
        (None, None) => format!("↑↓ select   Tab other pane   Enter open   {write}   q quit"),
    };
    let said = app
        .notice
        .as_ref()
        .or(snapshot.fault.as_ref())
        .map(|notice| Line::styled(cell(notice, foot.width.into()), colour(Color::Yellow)));
    let prompt = app.draft.as_ref().map(|draft| prompt(draft, foot.width.into()));
    if let Some(prompt) = &prompt {
        frame.set_cursor_position((prompt.width() as u16, foot.y));
    }
    frame.render_widget(
        prompt.into_iter().chain([said.unwrap_or_else(|| keys.dim().into())]).collect::<Text<'_>>(),
        foot,
    );
}

/// The lines below the panes that say what the selected session needs, in more detail than fits in its row.
fn detail(lane: &Lane, width: usize) -> Vec<Line<'static>> {
    let (advice, words) = match (lane.alert, &lane.overlap) {
        (Some(Alert::Dialog), _) => ("Go to its terminal, since mail cannot answer a dialog", &lane.words),
        (Some(Alert::Asks), _) => ("It asks you", &lane.words),
        (Some(Alert::Unread), _) => ("Mail for you", &lane.words),
        (Some(Alert::Failed), _) => ("Its last turn failed", &lane.words),
        (_, Some(overlap)) => ("Edited by others too (edits made through a shell are not seen)", overlap),
        _ => return Vec::new(),
    };
    let lines = wrap(&format!("{advice}: {words}"), width).into_iter().take(DETAIL_LINES);
    lines.map(|line| Line::styled(line, colour(Color::Yellow))).collect()
}

/// Lays `cells` out in `widths`, and gives the last cell what is left.
fn line<const N: usize>(cells: [(String, Style); N], widths: &[usize], total: usize) -> Line<'static> {
    let rest = total.saturating_sub(widths.iter().map(|width| width + 1).sum());
    cells
        .iter()
        .zip(widths.iter().copied().chain([rest]))
        .map(|((text, style), width)| column(text, width, *style))
        .collect()
}

fn lane_line(cells: [(String, Style); 7], width: usize) -> Line<'static> {
    line(cells, &[1, (width / 4).clamp(8, 40), 8, 7, 9, 4], width)
}

fn mail_line(cells: [(String, Style); 5], width: usize) -> Line<'static> {
    let party = (width / 6).clamp(8, 28);
    line(cells, &[8, party, party, 11], width)
}

fn lane(Lane { row, alert, words, .. }: &Lane, width: usize) -> Line<'static> {
    let status = match row.status() {
        Status::Waiting => colour(Color::Yellow).bold(),
        Status::Busy => colour(Color::Cyan),
        Status::Idle => colour(Color::Green),
        Status::Stopped | Status::Unknown => Style::new().dim(),
    };
    let (plain, alarm) = (Style::new(), colour(Color::Yellow).bold());
    let cells = [
        (alert.map_or("", |_| "!").to_owned(), alarm),
        (label(row), plain),
        (row.agent().unwrap_or_else(|| "-".to_owned()), plain),
        (row.status().to_string(), status),
        (row.reach.to_string(), if row.reach == Reach::None { plain.dim() } else { plain }),
        (if row.waiting > 0 { row.waiting.to_string() } else { String::new() }, alarm),
        alert.map_or((words.clone(), plain), |alert| (format!("[{}] {words}", alert.text()), colour(Color::Yellow))),
    ];
    lane_line(cells, width)
}

fn mail(snapshot: &Screenful, Exchange { message, text, spread, .. }: &Exchange, width: usize) -> Line<'static> {
    let label = |id: &Endpoint| {
        snapshot
            .lanes
            .iter()
            .find(|lane| lane.row.id == *id)
            .map(|lane| lane.row.label())
            .filter(|label| !label.is_empty())
    };
    let state = match message.status.state {
        State::Seen | State::Answered => colour(Color::Green),
        State::Queued | State::Handed | State::Previewed => colour(Color::Cyan),
        _ => colour(Color::Yellow),
    };
    let (envelope, plain) = (&message.envelope, Style::new());
    let (to, progress) = match envelope.broadcast.as_ref().zip(spread.as_ref()) {
        Some((broadcast, spread)) => {
            (format!("@{}", broadcast.group), format!("{}/{} seen", spread.seen(), spread.total()))
        }
        None if envelope.to.is_person() => ("@human".to_owned(), message.status.state.to_string()),
        None => {
            let to = message.recipient();
            (label(&to).unwrap_or_else(|| to.short().into_owned()), message.status.state.to_string())
        }
    };
    let cells = [
        (local(envelope.sent_at, "%H:%M:%S"), plain.dim()),
        (envelope.from.id.as_ref().and_then(label).unwrap_or_else(|| frame::sender(&envelope.from)), plain),
        (to, plain),
        (progress, state),
        (format!("{}{text}", if envelope.re.is_some() { "↳ " } else { "" }), plain),
    ];
    mail_line(cells, width)
}

/// The input line: the draft's recipient, and as much of the end of the draft as fits.
fn prompt(draft: &TypedMessage, width: usize) -> Line<'static> {
    let verb = if draft.re.is_some() { "Answer" } else { "To" };
    let to = format!("{verb} {}: ", cell(&draft.to.to_string(), width / 2).trim_end());
    let mut room = width.saturating_sub(to.width() + 1);
    let shown = visible(&draft.text).replace('\n', "↵").replace('\t', " ");
    let mut end = Vec::new();
    for character in shown.chars().rev() {
        let Some(left) = room.checked_sub(character.width().unwrap_or(0)) else { break };
        room = left;
        end.push(character);
    }
    Line::from(vec![to.bold(), end.into_iter().rev().collect::<String>().into()])
}

fn read(frame: &mut Frame<'_>, area: Rect, reader: &mut OpenText) {
    let (width, height) = (usize::from(area.width), usize::from(area.height).saturating_sub(1));
    let mut lines: Vec<Line<'_>> = Vec::new();
    for (heading, text) in &reader.passages {
        lines.push(Line::styled(one_line(heading, width), colour(Color::Cyan).bold()));
        lines.extend(wrap(text, width.saturating_sub(2)).into_iter().map(|line| Line::from(format!("  {line}"))));
    }
    if lines.is_empty() {
        lines.push("nothing has been said".dim().into());
    }
    reader.back = reader.back.min(lines.len().saturating_sub(height));
    let first = lines.len().saturating_sub(height + reader.back);
    frame.render_widget(
        [cell(&reader.title, width).reversed().into()]
            .into_iter()
            .chain(lines.into_iter().skip(first))
            .collect::<Text<'_>>(),
        area,
    );
}

/// Wraps `text` into lines of at most `width` cells, breaking at spaces where possible.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let shown = visible(&text.replace("\r\n", "\n")).replace('\t', "    ");
    textwrap::wrap(shown.trim_end(), width).into_iter().map(String::from).collect()
}
