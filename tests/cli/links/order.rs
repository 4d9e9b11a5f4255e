//! One sender's order, where a carrier has dropped the first of three offers and the second is never taken.

use serde_json::{Value, json};

use super::Site;
use super::stranger::{Stranger, offer};
use crate::scenes::drain;
use crate::util::*;

const FIRST: &str = "cccccccccccc";
const SECOND: &str = "dddddddddddd";
const THIRD: &str = "eeeeeeeeeeee";

fn offer_after(earlier: &str, id: &str, body: &str) -> Value {
    let mut record = offer(id, "lead", body);
    record["after"] = json!(earlier);
    record
}

fn expired_second() -> Value {
    let mut record = offer_after(FIRST, SECOND, "second");
    record["ttl_ms"] = json!(0);
    record
}

#[test]
fn a_message_that_is_never_taken_lets_no_later_one_overtake() {
    let recall = json!({"record": "recall", "id": SECOND, "to": "lead", "recall": "if_unshown", "maybe_shown": false});
    for (second, bytes) in [(expired_second(), "second"), (recall, "")] {
        let site = Site::new();
        drain(&site, "lead");
        let mut stranger = Stranger::dial(&site, "send");
        stranger.say(&second, bytes.as_bytes());
        stranger.say(&offer_after(SECOND, THIRD, "third"), b"third");
        stranger.say(&offer(FIRST, "lead", "first"), b"first");
        stranger.say(&offer_after(FIRST, THIRD, "third"), b"third");
        stranger.catch_up();
        assert_eq!(column(&drain(&site, "lead"), "body"), ["first", "third"], "{second}");
    }
}

/// A hub may hand these over while their sender is away, and so cannot offer the third again.
#[test]
fn a_message_that_expires_in_its_turn_keeps_none_back() {
    let site = Site::new();
    drain(&site, "lead");
    let mut stranger = Stranger::dial(&site, "send");
    stranger.say(&offer(FIRST, "lead", "first"), b"first");
    stranger.say(&expired_second(), b"second");
    stranger.say(&offer_after(SECOND, THIRD, "third"), b"third");
    stranger.catch_up();
    assert_eq!(column(&drain(&site, "lead"), "body"), ["first", "third"]);
}
