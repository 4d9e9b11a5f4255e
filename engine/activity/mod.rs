//! What a session is doing, and how its last turn ended.

pub mod far_rest;
pub mod rest;
pub mod status_watcher;
pub mod work;
