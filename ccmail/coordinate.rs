//! `ccmail cancel` and `ccmail name`: withdrawing a message, and taking or releasing a name.

use ccmail::cli::ccmail::Name;
use ccmail::exit::{Exit, report_failure};
use ccmail::outcomes::print_state;
use ccmail::output::{Format, Out, warn};
use ccmail::results::mail::NameLine;
use engine::addressing::actor::Actor;
use engine::addressing::name_book::NameBook;
use engine::addressing::names::{self, OtherHolder};
use engine::addressing::target::parse_name;
use engine::context::Context;
use engine::failure::{FailureKind, Result};
use engine::sending::cancel::{self, Cancellation, IfTooLate};
use engine::wording::count;
use mailbox_core::MessageId;

pub fn cancel(context: &Context, id: &MessageId, if_too_late: IfTooLate, format: Format) -> Result<Exit> {
    let others = cancel::count_other_copies(context, id)?;
    let outcome = report(cancel::cancel(context, id, if_too_late)?, &NameBook::find(context), format);
    if others > 0 {
        warn(format!("note: this broadcast still waits for {}", count(others, "other session")));
        warn(format!("  withdraw it from all with: ccmail cancel {id} --all"));
    }
    outcome.map(|()| Exit::Done)
}

pub fn cancel_all(context: &Context, id: &MessageId, if_too_late: IfTooLate, format: Format) -> Result<Exit> {
    let (context, names, mut exit) = (&context.for_many_sessions(), NameBook::find(context), Exit::Done);
    cancel::cancel_all(context, id, if_too_late, |outcome| {
        if let Err(failure) = outcome.and_then(|cancellation| report(cancellation, &names, format)) {
            report_failure("ccmail", &failure);
            exit =
                if failure.kind == FailureKind::CannotTell && exit != Exit::No { Exit::CannotTell } else { Exit::No };
        }
    })?;
    Ok(exit)
}

fn report((followed, refusal): Cancellation, names: &NameBook, format: Format) -> Result<()> {
    if format.is_json() || refusal.is_none() {
        let _ = print_state(Out::for_verdict(), followed.mailbox(), &followed.message, names, format);
    }
    refusal.map_or(Ok(()), Err)
}

pub fn name(context: &Context, args: &Name, format: Format) -> Result<Exit> {
    let (name, actor) = (parse_name(&args.name)?, Actor::require(context, args.actor.as_ref())?.id);
    let other = if args.force { OtherHolder::Override } else { OtherHolder::Respect };
    if args.release {
        names::release(context, &name, &actor, other)?;
        format.print(&NameLine { name: name.clone(), id: None, moved: 0 }, format!("@{name} is free"))?;
    } else {
        let moved = names::take(context, &name, &actor, other)?;
        let waited = if moved > 0 { format!(". {} waited for it", count(moved, "message")) } else { String::new() };
        format.print(
            &NameLine { name: name.clone(), id: Some(actor.clone()), moved },
            format!("@{name} reaches {}{waited}", actor.short()),
        )?;
    }
    Ok(Exit::Done)
}
