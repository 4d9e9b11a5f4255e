//! Who may speak for the person at this machine. The name `human` is reserved: no session sends as `human`, or takes
//! mail to `human`.

use session_core::Identity;

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::next_step::NextStep;

/// Whether a reader would mistake `name`, as an address or a label, for the person's name.
pub fn is_persons_name(name: &str) -> bool {
    name.trim().trim_start_matches('@').eq_ignore_ascii_case("human")
}

/// Fails if the caller is, or may be, an agent's session.
pub fn require_person(context: &Context) -> Result<()> {
    match session_core::identify(&context.finder) {
        Identity::Nobody => Ok(()),
        Identity::Session(_) | Identity::CannotTell { .. } => {
            Err(not_the_person("this runs inside an agent's session"))
        }
    }
}

pub fn not_the_person(why: &str) -> Failure {
    Failure::no(format!("only the person at this machine acts as human, and {why}"))
        .next("the person runs this in a terminal of their own. To reach them", NextStep::send_to("@human"))
}
