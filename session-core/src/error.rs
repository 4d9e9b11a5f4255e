//! This crate's only error: a file could not be read.

/// A file that could not be read.
#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
pub struct ReadError {
    pub path: std::path::PathBuf,
    pub source: std::io::Error,
}

impl ReadError {
    /// Whether the file was read but could not be parsed, as happens while a client rewrites the file in place.
    pub fn is_torn(&self) -> bool {
        matches!(self.source.kind(), std::io::ErrorKind::UnexpectedEof | std::io::ErrorKind::InvalidData)
    }
}

pub type Result<T> = std::result::Result<T, ReadError>;
