//! Checks that a session id is safe to use in a path, and hashes ids for fast comparison.

/// Whether `id` is a valid session id, and so is safe as part of a path.
pub fn is_valid_id(id: &str) -> bool {
    id.len() <= 128
        && id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

pub fn hash(bytes: impl AsRef<[u8]>) -> u64 {
    xxhash_rust::xxh64::xxh64(bytes.as_ref(), 0)
}
