//! `ccmail setup` and `ccmail doctor`: installs, removes and checks each agent's integration.

pub mod changes;
pub mod doctor;
mod drift;
pub mod edit;
pub mod installer;
pub mod link_checks;
mod mail_checks;
pub mod record;
pub mod self_test;
