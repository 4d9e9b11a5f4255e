//! Limits on how much a command prints at once, because agents truncate long output.

/// The most that one page of output holds. The limit is in bytes, because the strictest agent counts bytes.
pub const MAX_PAGE_BYTES: usize = 8000;
/// The most bytes of one text that a page holds.
/// The rest of the page is for the header, and for the command that prints the next part.
pub const PART_BYTES: usize = 6400;

/// Joins `pieces` into parts of at most `PART_BYTES`. No piece may be longer than that.
/// The same pieces always give the same parts.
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

/// Whether `bytes` more fit on a page that already holds `printed` bytes and has to keep `reserved` bytes free.
/// Anything fits on an empty page.
pub fn fits(printed: usize, bytes: usize, reserved: usize) -> bool {
    printed == 0 || printed + bytes + reserved <= MAX_PAGE_BYTES
}
