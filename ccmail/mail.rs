//! `ccmail status`, `show` and `inbox`.

use ccmail::cli::ccmail::{InboxArgs, Show, StatusArgs};
use ccmail::exit::{Exit, report_failure};
use ccmail::outcomes::{OutcomeStyle, conclude, print_state};
use ccmail::output::{Format, Out, mail_writer};
use engine::addressing::actor::Actor;
use engine::addressing::name_book::NameBook;
use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::sending::awaiting::{Followed, follow_all};
use engine::showing::inbox::InboxRequest;
use engine::showing::show::Showing;
use engine::wording::count;
use mailbox_core::internal::Awaited;

pub fn status(context: &Context, args: &StatusArgs, format: Format) -> Result<Exit> {
    let context = &context.for_many_sessions();
    let (mut followed, mut missing) = (Vec::new(), false);
    for found in follow_all(context, &args.messages)? {
        match found {
            Ok(one) => followed.push(one),
            Err(failure) => {
                report_failure("ccmail", &failure);
                missing = true;
            }
        }
    }
    if let Some(mute) = followed.iter().find(|one| args.answer && one.message.envelope.from.id.is_none()) {
        return Err(Failure::no(format!(
            "{} was sent with no reply address, so no answer can come",
            mute.message.id()
        ))
        .hint("send questions with: ccsend SESSION --ask"));
    }
    let style = match args.messages.len() {
        _ if format.is_json() => OutcomeStyle::Json,
        1 => OutcomeStyle::Bare,
        _ => OutcomeStyle::Headed,
    };
    let exit = if args.answer {
        followed.iter_mut().try_for_each(Followed::claim_answer)?;
        conclude(context, followed, Awaited::Answer, args.timeout, style)?
    } else if args.wait {
        conclude(context, followed, Awaited::Seen, args.timeout, style)?
    } else {
        let names = NameBook::find(context);
        for one in &mut followed {
            one.update()?;
            print_state(Out::default(), one.mailbox(), &one.message, &names, format)?;
        }
        Exit::Done
    };
    Ok(if missing { Exit::No } else { exit })
}

pub fn show(context: &Context, args: &Show, format: Format) -> Result<Exit> {
    let showing = match (args.attachment, format) {
        (Some(number), _) => Showing::Attachment(number),
        _ if args.raw => Showing::Raw,
        (_, Format::Json) => Showing::Json,
        (_, Format::Text) => Showing::Framed(args.part),
    };
    engine::showing::show::print(context, &args.message, showing, &mut mail_writer()?).map(|()| Exit::Done)
}

pub fn inbox(context: &Context, args: &InboxArgs, format: Format) -> Result<Exit> {
    let actor = &Actor::find(context, args.actor.as_ref())?.unwrap_or_else(Actor::human);
    let request = InboxRequest { actor, after: args.after.as_ref(), json: format.is_json() };
    let page = engine::showing::inbox::print(context, &request, &mut mail_writer()?)?;
    if let Some(first) = page.left_out.first() {
        let messages = count(page.left_out.len(), "message");
        Out::default().line(format!("[not repeated: {messages} printed before, with no receipt. To read again: ccmail show {first}. To list: ccmail log]"))?;
    }
    if let Some((left, last)) = page.rest {
        let actor = args.actor.as_ref().map_or(String::new(), |actor| format!(" --as {actor}"));
        Out::default().line(format!("[{left} more. Next: ccmail inbox --after {last}{actor}]"))?;
    } else if page.bytes == 0 && page.left_out.is_empty() && format == Format::Text {
        Out::default().line("no unseen mail")?;
    }
    Ok(Exit::Done)
}
