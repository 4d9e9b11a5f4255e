//! How much a command prints at once for an agent, which cuts long output.

/// It is in bytes, which is what the tightest agent counts.
pub const MAX_PAGE_BYTES: usize = 8000;
/// The most of one text that a page holds. The rest is room for what names the text, and the next command.
pub const PART_BYTES: usize = 6400;

/// Joins `pieces`, none of which is longer than a part, into parts. The cuts depend on the pieces alone.
pub fn parts<S: AsRef<str> + Into<String>>(pieces: impl IntoIterator<Item = S>) -> Vec<String> {
    let mut parts: Vec<String> = Vec::new();
    for piece in pieces {
        match parts.last_mut() {
            Some(part) if part.len() + piece.as_ref().len() <= PART_BYTES => *part += piece.as_ref(),
            _ => parts.push(piece.into()),
        }
    }
    parts
}

/// Whether `bytes` more go on a page that has `printed`, and has to keep `reserved`. The first always do.
pub fn fits(printed: usize, bytes: usize, reserved: usize) -> bool {
    printed == 0 || printed + bytes + reserved <= MAX_PAGE_BYTES
}
