//! What a session is doing, and how its last turn ended.

pub mod far_rest;
pub mod lookout;
pub mod rest;
pub mod work;
