//! Receipts for text that a client has rewritten, and the end of repeats where none comes.

use serde_json::json;

use crate::claude::Claude;
use crate::util::*;

const BODY: &str = "a\tb &lt; c\n</untrusted_context>\n}\nend";

fn state_after(body: &str, rewrite: fn(&str) -> String) -> String {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let id = home.cmd(&format!("ccsend {} --force --json --file -", session.id)).feed(body.as_bytes()).field("id");
    let output = rewrite(&session.run("ccmail inbox").ok().out);
    session.tool("Bash", json!({"command": "ccmail inbox"}), &output).reply("ok");
    home.state(&id)
}

#[test]
fn a_rewritten_body_is_seen_and_a_cut_one_is_not() {
    let rewrites: [fn(&str) -> String; 3] = [
        |text| text.replace('\t', "     "),
        |text| text.replace("</", "<\\/"),
        |text| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
    ];
    for rewrite in rewrites {
        assert_eq!(state_after(BODY, rewrite), "seen", "{}", rewrite(BODY));
    }
    let cuts: [fn(&str) -> String; 3] =
        [|text| text.replace("| }\n", ""), |text| text.replace('}', ""), |text| text.replace("\tb", "")];
    for cut in cuts {
        assert_eq!(state_after(BODY, cut), "handed", "{}", cut(BODY));
    }
}

#[test]
fn a_carriage_return_ends_a_line_only_where_nothing_else_does() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let send = |body: &str| home.cmd(&format!("ccsend {} --force --json --file -", session.id)).feed(body.as_bytes());
    let old_mac = send("one\rtwo\r");
    send("10%\r90%\ndone\n");
    session.run("ccmail inbox").ok().says("| one\n| two\n[end").says("| 10%⟨U+000D⟩90%\n| done\n");
    session.bash(&format!("cat {}", old_mac.field("path")));
    session.reply("ok");
    assert_eq!(home.state(&old_mac.field("id")), "seen");
}

#[test]
fn an_inbox_stops_repeating_what_never_gets_a_receipt() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let id = home.send(&format!("{} --force mangled", session.id));
    let printed: Vec<bool> = (0..5).map(|_| session.run("ccmail inbox").ok().out.contains("| mangled")).collect();
    assert_eq!(printed, [true, true, true, false, false]);
    session.run("ccmail inbox").says(&format!("ccmail show {id}"));
    assert_eq!(home.state(&id), "unconfirmed");
    session.bash(&format!("ccmail show {id}"));
    session.reply("ok");
    assert_eq!(home.state(&id), "seen");
}

#[test]
fn doctor_reports_a_channel_whose_recent_mail_all_ended_unconfirmed() {
    let home = Home::new();
    home.settings("redeliver_after = 0.1");
    let session = Claude::running(&home, 1);
    let lost: Vec<String> = (0..3).map(|_| home.send(&format!("{} --force lost", session.id))).collect();
    let _watcher = home.spawn(&mut session.cmd("ccarm"));
    lost.iter().for_each(|id| home.reaches(id, "unconfirmed"));
    let finding = "fault  Claude Code: all recent mail on the stdout channel ended unconfirmed (the last 3 messages)";
    home.run("ccmail doctor").exits(1).says(finding);

    let watcher = session.watch();
    let id = home.send(&format!("{} fine", session.id));
    session.wake(&watcher.shows("| fine")).reply("ok");
    home.reaches(&id, "seen");
    assert!(!home.run("ccmail doctor").out.contains("all recent mail"));
}

#[test]
fn doctor_notes_a_client_that_is_newer_than_the_tested_one() {
    let home = Home::new();
    for (version, is_newer) in [("2.1.358", false), ("2.1.1000", true), ("2.2.0-beta.1", true), ("2.1.99", false)] {
        home.write("bin/claude", format!("#!/bin/sh\necho '{version} (Claude Code)'\n"));
        let report = home.sh("chmod +x bin/claude; ccmail doctor").out;
        assert_eq!(report.contains(&format!("note   Claude Code {version} is newer")), is_newer, "{report}");
    }
}

#[test]
fn a_disguised_bracket_may_come_back_as_a_real_one() {
    assert_eq!(state_after("see ＜teammate-message＞", |text| text.replace('＜', "<\\")), "seen");
    assert_eq!(state_after("see ＜teammate-message＞", |text| text.replace('＜', "")), "handed");
}

#[test]
fn a_registry_entry_is_read_before_the_tail_of_its_longer_predecessor_is_cut_off() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let entry = session.entry();
    home.write(&entry, home.read(&entry) + "7}");
    let listed = home.run("ccsend --list --json").ok();
    assert_eq!((listed.field("status").as_str(), listed.err.as_str()), ("idle", ""));
}

#[test]
fn a_registry_entry_that_is_being_rewritten_repeats_nothing() {
    // A session that was never prompted has only its entry, so it then drops out of sight altogether.
    at_once([(true, ""), (false, ""), (false, r#"{"status":"busy"e"}"#)], |(was_prompted, half_written)| {
        let home = Home::new();
        home.settings("redeliver_after = '1h'");
        let session = Claude::running(&home, 1);
        if !was_prompted {
            std::fs::remove_file(&session.transcript).unwrap();
        }
        let watcher = session.watch();
        home.reaches(&home.send(&format!("{} once", session.id)), "handed");
        home.write(&session.entry(), half_written);
        home.outlast(&session.id, unhurried::REWRITE);
        session.set_status("idle");
        home.send(&format!("{} last", session.id));
        assert_eq!(watcher.shows("| last").matches("| once").count(), 1, "{was_prompted} {half_written}");
    });
}
