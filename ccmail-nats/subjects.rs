//! The NATS subjects and stream names of a hub, and which of them each host may use.

use mailbox_core::internal::Host;
use serde_json::{Value, json};

/// The stream that holds [`HOSTS`] and each host's [`clock`].
pub const HUB_STREAM: &str = "ccmail_hub";
/// The subject whose last message lists the hub's hosts.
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

/// The sender of a record on `subject`, if the subject is addressed to `host`. The result can be trusted, because the
/// server lets no host publish under another host's name.
pub fn sender(subject: &str, host: &Host) -> Option<Host> {
    Host::from_token(subject.strip_prefix(all_to(host).trim_end_matches('*'))?)
}

/// The subject on which the host's consumer delivers records.
pub fn delivery(host: &Host) -> String {
    format!("ccmail.in.{}", host.token())
}

/// The subject on which a host publishes to learn the hub's time.
pub fn clock(host: &Host) -> String {
    format!("ccmail.clock.{}", host.token())
}

/// The subject on which the machine that is connected as `host` answers requests with its machine id.
pub fn presence(host: &Host) -> String {
    format!("ccmail.here.{}", host.token())
}

pub fn inbox_prefix(host: &Host) -> String {
    format!("_INBOX_{}", host.token())
}

/// The NATS permissions of the user for `host`. No host may create a stream or a consumer, because either could be
/// pointed at another host's mail.
pub fn permissions(host: &Host) -> Value {
    let (replies, to_anyone) = (format!("{}.>", inbox_prefix(host)), format!("ccmail.to.*.{}", host.token()));
    let (acknowledge, look_up) =
        (format!("$JS.ACK.{}.>", stream(host)), format!("$JS.API.STREAM.MSG.GET.{HUB_STREAM}"));
    json!({
        "publish": {"allow": [to_anyone, acknowledge, look_up, clock(host), presence(host), replies]},
        "subscribe": {"allow": [delivery(host), HOSTS, presence(host), replies]},
    })
}
