//! The names on a hub, and which of them each host's user may use.

use mailbox_core::internal::Host;
use serde_json::{Value, json};

/// The stream that holds [`HOSTS`] and each host's [`clock`].
pub const HUB_STREAM: &str = "ccmail_hub";
/// Its last message lists the hosts.
pub const HOSTS: &str = "ccmail.hosts";
pub const ALL_CLOCKS: &str = "ccmail.clock.*";
pub const CONSUMER: &str = "link";

pub fn stream(host: &Host) -> String {
    format!("ccmail_to_{}", host.token())
}

pub fn between(from: &Host, to: &Host) -> String {
    format!("ccmail.to.{}.{}", to.token(), from.token())
}

pub fn all_to(host: &Host) -> String {
    format!("ccmail.to.{}.*", host.token())
}

/// Whom a record is from, if `subject` is one of those to `host`. The server lets no user publish as another.
pub fn sender(subject: &str, host: &Host) -> Option<Host> {
    Host::from_token(subject.strip_prefix(all_to(host).trim_end_matches('*'))?)
}

/// Where the host's consumer delivers.
pub fn delivery(host: &Host) -> String {
    format!("ccmail.in.{}", host.token())
}

/// A host publishes here to learn the hub's time.
pub fn clock(host: &Host) -> String {
    format!("ccmail.clock.{}", host.token())
}

/// The machine that is connected as `host` answers here with its id.
pub fn presence(host: &Host) -> String {
    format!("ccmail.here.{}", host.token())
}

pub fn inbox_prefix(host: &Host) -> String {
    format!("_INBOX_{}", host.token())
}

/// A user that could make a stream or a consumer could point it at another host's mail, so none can.
pub fn permissions(host: &Host) -> Value {
    let (replies, to_anyone) = (format!("{}.>", inbox_prefix(host)), format!("ccmail.to.*.{}", host.token()));
    let (acknowledge, look_up) =
        (format!("$JS.ACK.{}.>", stream(host)), format!("$JS.API.STREAM.MSG.GET.{HUB_STREAM}"));
    json!({
        "publish": {"allow": [to_anyone, acknowledge, look_up, clock(host), presence(host), replies]},
        "subscribe": {"allow": [delivery(host), HOSTS, presence(host), replies]},
    })
}
