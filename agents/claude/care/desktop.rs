//! The `claude://` URLs that open a session in Claude Desktop.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::claude_session;
use engine::addressing::address::Purpose;
use engine::care::checks::transcript;
use engine::context::{Context, address_of};
use engine::failure::{Failure, Result};
use engine::observer::Warning;
use engine::platform::on_path;
use engine::waiting::has_exited;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const MAX_LINK_BYTES: usize = 30_000;
const OPENERS: &[&str] = if cfg!(target_os = "macos") { &["open"] } else { &["wslview", "xdg-open"] };

/// The link that opens the session that `query` names.
pub fn link_to_session(context: &Context, query: &str) -> Result<String> {
    let session = claude_session(context, query, Purpose::Change, "open")?;
    transcript(&session)?;
    if !address_of(&session.id)?.is_uuid() {
        return Err(Failure::no(format!(
            "Claude Desktop opens only sessions whose id is a UUID, and {} is none",
            session.id
        )));
    }
    context.warn(Warning::Problem("if Claude Desktop lists this session already, it gets a second row".to_owned()));
    if !session.clients.is_empty() {
        let is = if session.status.is_running() { "is" } else { "may be" };
        context
            .warn(Warning::Problem(format!("it {is} running elsewhere, and two clients would write one transcript")));
    }
    Ok(format!("claude://resume?session={}", session.id))
}

/// The link that starts a session in the current directory, with `prompt` filled in and unsent.
pub fn link_to_new(prompt: Option<&str>) -> Result<String> {
    let prompt = prompt.map_or(String::new(), |prompt| format!("q={}&", percent_encode(prompt.as_bytes(), RESERVED)));
    let link = format!(
        "claude://code/new?{prompt}folder={}",
        percent_encode(std::env::current_dir()?.as_os_str().as_bytes(), RESERVED)
    );
    if link.len() > MAX_LINK_BYTES {
        return Err(Failure::no("the link would be over 30,000 bytes")
            .hint("save the prompt in a file, and give its path as the prompt"));
    }
    Ok(link)
}

/// Opens `link` with the system's URL opener, such as `xdg-open`, and returns the opener's path.
pub fn open_link(link: &str) -> Result<PathBuf> {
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
    // Some openers keep running for as long as the application does, so limit the wait.
    has_exited(&mut child, Duration::from_secs(5));
    if let Some(status) = child.try_wait()?.filter(|status| !status.success()) {
        return Err(
            Failure::no(format!("{} failed ({status}). Is Claude Desktop installed?", opener.display())).hint(by_hand)
        );
    }
    Ok(opener)
}
