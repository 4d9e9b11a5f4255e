//! `ccmail cancel` and `name`.

use ccmail::cli::ccmail::Name;
use ccmail::exit::{Exit, report_failure};
use ccmail::outcomes::print_state;
use ccmail::output::{Format, Out, warn};
use engine::addressing::actor::Actor;
use engine::addressing::address;
use engine::addressing::name_book::NameBook;
use engine::addressing::names::{self, OtherHolder};
use engine::context::Context;
use engine::failure::{FailureKind, Result};
use engine::sending::cancel::{IfTooLate, other_copies};
use engine::wording::count;
use mailbox_core::MessageId;
use serde_json::json;

pub fn cancel(context: &Context, id: &MessageId, if_too_late: IfTooLate, format: Format) -> Result<Exit> {
    let (others, outcome) = (other_copies(context, id)?.len(), cancel_one(context, id, if_too_late, format));
    if others > 0 {
        warn(format!("note: this broadcast still waits for {}", count(others, "other session")));
        warn(format!("  withdraw it from all with: ccmail cancel {id} --all"));
    }
    outcome
}

pub fn cancel_all(context: &Context, id: &MessageId, if_too_late: IfTooLate, format: Format) -> Result<Exit> {
    let mut exit = Exit::Done;
    for id in std::iter::once(id).chain(&other_copies(context, id)?) {
        if let Err(failure) = cancel_one(context, id, if_too_late, format) {
            report_failure("ccmail", &failure);
            exit = if failure.kind == FailureKind::CannotTell { Exit::CannotTell } else { Exit::No };
        }
    }
    Ok(exit)
}

fn cancel_one(context: &Context, id: &MessageId, if_too_late: IfTooLate, format: Format) -> Result<Exit> {
    let (followed, refusal) = engine::sending::cancel::cancel(context, id, if_too_late)?;
    if format.is_json() || refusal.is_none() {
        let _ =
            print_state(Out::for_verdict(), followed.mailbox(), &followed.message, &NameBook::find(context), format);
    }
    refusal.map_or(Ok(Exit::Done), Err)
}

pub fn name(context: &Context, args: &Name, format: Format) -> Result<Exit> {
    let (name, actor) = (address::parse_name(&args.name)?, Actor::require(context, args.actor.as_ref())?.id);
    let other = if args.force { OtherHolder::Override } else { OtherHolder::Respect };
    if args.release {
        names::release(context, &name, &actor, other)?;
        format.print(&json!({"name": name, "id": null, "moved": 0}), format!("@{name} is free"))?;
    } else {
        let moved = names::take(context, &name, &actor, other)?;
        let waited = if moved > 0 { format!(". {} waited for it", count(moved, "message")) } else { String::new() };
        format.print(
            &json!({"name": name, "id": actor, "moved": moved}),
            format!("@{name} reaches {}{waited}", actor.short()),
        )?;
    }
    Ok(Exit::Done)
}
