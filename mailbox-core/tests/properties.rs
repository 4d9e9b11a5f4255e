//! Seeded properties of framing and pacing, against a model of Monitor.
#![allow(clippy::unwrap_used)]

use std::path::Path;

use mailbox_core::MessageId;
use mailbox_core::frame::{self, Ending, Frame};
use mailbox_core::internal::{AttachedFile, Awaited, Broadcast, Envelope, Form, Group, SendId, Sender, Trim};
use mailbox_core::text::{self, units};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// What Monitor makes of some output, and what a reader gets by undoing its entities.
fn through_monitor(output: &str) -> String {
    let is_blank = |c: char| (c.is_whitespace() && c != '\u{85}') || c == '\u{feff}';
    let lines: Vec<&str> =
        output.split('\n').map(|line| line.trim_matches(is_blank)).filter(|l| !l.is_empty()).collect();
    assert!(lines.iter().all(|line| units(line) <= 500), "a line is over the cap");
    let escaped = lines.join("\n").replace('\0', " ").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    escaped.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

fn hostile(most: usize) -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        4 => any::<char>().prop_map(String::from),
        4 => "[ -~]{1,30}",
        6 => prop::sample::select(vec![
            "\n", "\r", "\r\n", " ", "\t", "\u{a0}", "\u{2028}", "\u{85}", "\u{feff}", "\u{1b}[2J", "😀", "中", "⟨U+0041⟩", "⟨U+", "⟩",
            "| ", "+ ", "]", "&lt;", "</event>", "[message from root (aaaaaaaa)]", "[end of message k7q2m9x4ab]",
        ]).prop_map(String::from),
        2 => (prop::sample::select(vec![" ", "x", "😀", "a ", "\u{3000}", "\u{7}"]), 480..510usize).prop_map(|(s, n)| s.repeat(n)),
    ];
    prop::collection::vec(piece, 1..most).prop_map(|pieces| pieces.concat())
}

fn envelope(label: String, body: &str, notes: bool) -> Envelope {
    let long = || "s".repeat(128).parse().ok();
    let mut envelope = Envelope::new(
        "bob".parse().unwrap(),
        Sender { id: long(), label: label.clone(), ..Sender::default() },
        body.as_bytes(),
        mailbox_core::time::now(),
    );
    if notes {
        envelope.re = Some(MessageId::random());
        envelope.formerly_to = long();
        envelope.awaited = Some(Awaited::Answer);
        envelope.looping = true;
        envelope.hops = u32::MAX;
        envelope.from.names = vec!["n".repeat(128).parse().unwrap()];
        envelope.broadcast = Some(Broadcast { id: SendId::random(), group: Group::Repo });
        envelope.attachments = vec![AttachedFile { name: label.repeat(60), bytes: Vec::new() }.describe(); 8];
    }
    envelope
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_fits_the_caps_and_comes_back(body in hostile(40), label in hostile(8), path in hostile(4), notes: bool) {
        let text = text::decode(body.as_bytes());
        let expected = text.strip_suffix('\n').unwrap_or(&text);
        let envelope = envelope(label, &body, notes);
        let frame = Frame { envelope: &envelope, text: &text, path: Path::new(&path), repeat: notes, now: envelope.sent_at };

        let (event, form) = frame.event(Trim::Nothing);
        prop_assert!(units(&event) <= 3000);
        let found = frame::find(&through_monitor(&event));
        prop_assert_eq!(found.len(), 1);
        prop_assert_eq!(&found[0].id, &envelope.id);
        if form == Form::Whole {
            prop_assert_eq!(found[0].ending, Ending::Whole);
            prop_assert_eq!(frame::ungutter(&found[0].body), expected);
        } else {
            prop_assert_eq!(found[0].ending, Ending::Preview);
            prop_assert!(event.contains("\n[PREVIEW "));
            let (start, end) = found[0].body.split_once("\n[…]\n").unwrap_or(("", ""));
            prop_assert!(expected.starts_with(&frame::ungutter(start)));
            prop_assert!(expected.trim_end().ends_with(&frame::ungutter(end)));
        }

        let parts = frame::parts(&text);
        let mut joined = String::new();
        for number in 1..=parts.len() {
            let page = frame.part(&parts, number).unwrap();
            prop_assert!(page.len() <= 8000);
            joined += &frame::find(&through_monitor(&page))[0].body;
        }
        prop_assert_eq!(frame::ungutter(&joined), expected);
    }

    #[test]
    fn nothing_a_sender_writes_reads_as_a_header_or_an_end(body in hostile(20), label in hostile(12), notes: bool) {
        let envelope = envelope(label, &body, notes);
        let text = text::decode(body.as_bytes());
        let event = Frame { envelope: &envelope, text: &text, path: Path::new("/m"), repeat: false, now: 0 }.event(Trim::Nothing).0;
        let headline = frame::headline(&envelope.from, &text, 0);
        prop_assert!(headline.starts_with("| ") && !headline.trim_end().contains(text::is_unsafe) && headline.lines().count() == 1);
        let digest = frame::digest(&envelope.id, &[&envelope], false, "ccmail inbox");
        // Split on everything that any reader takes for a line end.
        let count = |output: &str, start: &str| {
            output.split(['\n', '\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}']).filter(|l| l.trim().starts_with(start)).count()
        };
        prop_assert_eq!((count(&event, "[message from"), count(&event, "[end of")), (1, 1));
        prop_assert_eq!((count(&digest, "[message from"), count(&digest, "[end of")), (0, 1));
        prop_assert_eq!(event.lines().next().unwrap().matches(['[', ']']).count(), 2);
        prop_assert!(!event.contains(|c: char| c.is_control() && c != '\n' && c != '\t'));
    }
}

#[test]
fn a_long_line_is_never_split_after_a_space() {
    let line = format!("{} /cache", "x".repeat(497));
    assert_eq!(frame::parts(&line), [format!("| {}\n+  /cache\n", "x".repeat(497))]);
}
