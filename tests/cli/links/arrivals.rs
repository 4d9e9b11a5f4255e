//! A message whose link process was killed after it noted the arrival, and before it stored the message.

use links::records::Record;
use serde_json::{Value, json};

use super::Site;
use super::stranger::{Stranger, offer};
use crate::scenes::drain;
use crate::util::*;

const ID: &str = "cccccccccccc";

fn after_a_crash_that_noted(note: &str) -> Site {
    let site = Site::new();
    drain(&site, "lead");
    Stranger::dial(&site, "send").catch_up();
    site.write(&format!(".claude/mailbox/links/stranger.host/{ID}.open"), note);
    site
}

/// Says `record` on a new connection, and gives the state that is reported, and whether it is final.
fn report_on(site: &Site, record: &Value, bytes: &[u8]) -> (String, bool) {
    let mut stranger = Stranger::dial(site, "send");
    stranger.say(record, bytes);
    let heard = stranger.catch_up();
    assert!(!heard.iter().any(|record| matches!(record, Record::Lost { .. })), "it is reported lost");
    // A new connection also reports its stored mail unasked, which may come before the answer.
    let latest = heard.into_iter().rfind(|record| matches!(record, Record::Report { .. }));
    let Some(Record::Report { report, .. }) = latest else { panic!("nothing is reported") };
    (report.state.to_string(), report.is_final)
}

#[test]
fn it_is_sought_where_the_latest_try_put_it() {
    // The first try was for the holder that its name had then, and its note may be torn.
    for note in ["!\nto former\n", "!\nto for"] {
        let site = after_a_crash_that_noted(note);
        let waiting = ("queued".to_owned(), false);
        assert_eq!(report_on(&site, &offer(ID, "lead", "hello"), b"hello"), waiting);
        assert_eq!(report_on(&site, &json!({"record": "query", "id": ID, "to": "former"}), b""), waiting);
        assert_eq!(column(&drain(&site, "lead"), "body"), ["hello"]);
    }
}

#[test]
fn it_is_withdrawn_with_no_claim_that_it_was_never_shown() {
    let recall = json!({"record": "recall", "id": ID, "to": "lead", "recall": "if_unshown", "maybe_shown": false});
    for is_offered_again in [false, true] {
        let site = after_a_crash_that_noted("!\nto lead\n");
        if is_offered_again {
            report_on(&site, &offer(ID, "lead", "hello"), b"hello");
        }
        assert_eq!(report_on(&site, &recall, b""), ("unconfirmed".to_owned(), true));
        assert_eq!(drain(&site, "lead").len(), 0);
    }
}
