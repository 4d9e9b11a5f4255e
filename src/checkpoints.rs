//! A checkpoint as `ccmail checkpoint` and `ccread --commit` print it.

use engine::care::notes::Snapshot;
use mailbox_core::text::one_line;

pub fn checkpoint_line(snapshot: &Snapshot) -> String {
    let short = |commit: &str| commit.chars().take(10).collect::<String>();
    let since = snapshot.base.as_ref().map_or("full".to_owned(), |base| {
        format!("{} new since {}", snapshot.turns.len().saturating_sub(snapshot.base_turns), short(base))
    });
    let tokens = snapshot
        .usage
        .map_or(String::new(), |usage| format!(", {} tokens in and {} out", usage.input_tokens, usage.output_tokens));
    let title = snapshot.title.as_ref().map_or(String::new(), |title| format!(" ({})", one_line(title, 60)));
    format!(
        "of {}{title} on {}: turns 1–{}, {since}{tokens}",
        snapshot.session,
        short(&snapshot.commit),
        snapshot.turns.len()
    )
}
