//! `ccmail open` and `ccmail new --desktop`: links for Claude Desktop.

use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use ccmail::address::Purpose;
use ccmail::cli::ccmail::{New, Open};
use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::warn;
use ccmail::world::{World, address_of};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::json;

use super::{claude_session, report, transcript};
use crate::setup::recipes::on_path;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const MAX_LINK_BYTES: usize = 30_000;
const OPENERS: &[&str] = if cfg!(target_os = "macos") { &["open"] } else { &["wslview", "xdg-open"] };

pub fn open(world: &World, args: &Open, json: bool) -> Result<Exit> {
    let session = claude_session(world, &args.session, Purpose::Change, "open")?;
    transcript(&session)?;
    if !address_of(&session.id)?.is_uuid() {
        return Err(Failure::no(format!(
            "Claude Desktop opens only sessions whose id is a UUID, and {} is none",
            session.id
        )));
    }
    warn("warning: if Claude Desktop lists this session already, it gets a second row");
    if session.status.is_running() {
        warn("warning: it is running elsewhere, and two clients would write one transcript");
    }
    hand_over(&format!("claude://resume?session={}", session.id), args.print, json)
}

pub fn new(args: &New, json: bool) -> Result<Exit> {
    let prompt = args
        .prompt
        .as_ref()
        .map_or(String::new(), |prompt| format!("q={}&", percent_encode(prompt.as_bytes(), RESERVED)));
    let link = format!(
        "claude://code/new?{prompt}folder={}",
        percent_encode(std::env::current_dir()?.as_os_str().as_bytes(), RESERVED)
    );
    if link.len() > MAX_LINK_BYTES {
        return Err(Failure::no("the link would be over 30,000 bytes")
            .hint("save the prompt in a file, and give its path as the prompt"));
    }
    hand_over(&link, args.print || args.dry_run, json)
}

fn hand_over(link: &str, only_print: bool, json: bool) -> Result<Exit> {
    if only_print {
        return report(json, &json!({"link": link, "handed": false}), link);
    }
    let by_hand = format!("open this yourself: {link}");
    let opener = OPENERS
        .iter()
        .find_map(|name| on_path(name))
        .ok_or_else(|| Failure::no(format!("{} is not on PATH", OPENERS.join(" or "))).hint(&by_hand))?;
    let mut child = Command::new(&opener)
        .arg(link)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .map_err(Failure::at(&opener))?;
    // Some openers stay for as long as the application does.
    ccmail::awaiting::poll(Duration::from_secs(5), || Ok(!matches!(child.try_wait(), Ok(None))))?;
    if let Some(status) = child.try_wait()?.filter(|status| !status.success()) {
        return Err(
            Failure::no(format!("{} failed ({status}). Is Claude Desktop installed?", opener.display())).hint(by_hand)
        );
    }
    report(
        json,
        &json!({"link": link, "handed": true}),
        &format!("handed to {}, which does not say whether Desktop opened it: {link}", opener.display()),
    )
}
