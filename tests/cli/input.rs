//! Bad input gets a clear error, and nothing is half sent.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::util::*;

#[test]
fn bad_bodies_and_ids_send_nothing() {
    let home = Home::new();
    let watcher = home.watch("bob --json");
    home.write("image.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR");
    for (script, code, cause) in [
        ("ccsend bob", 2, "no message"),
        ("ccsend bob ''", 1, "empty"),
        ("echo ' ' | ccsend bob --file -", 1, "empty"),
        ("ccsend bob --file missing", 1, "No such file"),
        ("ccsend bob --file .", 1, "directory"),
        ("ccsend bob words --file -", 2, "cannot be used with"),
        ("ccsend bob --file image.png", 1, "binary"),
        ("yes | ccsend bob --file -", 1, "16 MiB"),
        ("ccsend ../x --force hi", 1, "no session matches"),
        ("ccsend bob --as ../x hi", 2, "not a valid session id"),
        ("ccarm ../x", 2, "not a valid session id"),
        ("ccmail show ../../x", 2, "not a valid message id"),
        ("ccsend bob --wait --timeout soon hi", 2, "give seconds"),
        ("ccsend --list --self", 2, "cannot be used with"),
        ("ccsend --list bob hi", 2, "cannot be used with"),
        ("ccsend --ping --force", 2, "cannot be used with"),
    ] {
        home.sh(script).exits(code).says(cause);
    }
    home.run("ccsend bob --wait -- --fine").ok();
    assert_eq!(column(&watcher.json(), "body"), ["--fine"]);
    assert_eq!(home.sh("ls .claude/mailbox/msgs/*/*.md").out.lines().count(), 1);
}

#[test]
fn the_size_limit_is_exact() {
    let (home, line) = (Home::new(), format!("ccsend {} --force --file -", uuid(1)));
    home.cmd(&line).feed(&vec![b'x'; 16 << 20]).ok();
    home.cmd(&line).feed(&vec![b'x'; (16 << 20) + 1]).exits(1).says("16 MiB");
}

#[test]
fn text_arrives_clean_however_it_was_saved_and_the_spool_keeps_the_bytes() {
    let home = Home::new();
    let (watcher, clean) = (home.watch("bob --json"), "é 中 😀\n  two\n");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let saved = [
        (windows.clone().into_bytes(), clean),
        (utf16(u16::to_le_bytes), clean),
        (utf16(u16::to_be_bytes), clean),
        (b"caf\xe9".to_vec(), "caf\u{fffd}"),
    ];
    for (bytes, expected) in saved {
        let sent = home.cmd("ccsend bob --file - --wait --json").feed(&bytes).ok();
        assert_eq!(sent.err.contains("not valid UTF-8"), expected != clean);
        assert_eq!(fs::read(sent.field("path")).unwrap(), bytes);
        assert_eq!(watcher.json().last().unwrap()["body"], expected);
    }
}

#[test]
fn a_damaged_line_is_set_aside_and_spoils_no_other() {
    let (home, to) = (Home::new(), uuid(1));
    home.send(&format!("{to} --force one"));
    let line = fs::read(home.mailbox(&format!("{to}.inbox"))).unwrap();
    let mut flipped = line.clone();
    flipped[100] = if flipped[100] == b'A' { b'B' } else { b'A' };
    home.append(&to, [b"not base64!\nabcd\n".as_slice(), &flipped, plain_line("two").as_bytes(), &line[..80]].concat());
    home.send(&format!("{to} --force three"));
    // Torn where it is still valid base64 of a shorter text.
    home.append(&to, &plain_line("do not deploy")[..8]);
    home.send(&format!("{to} --force four"));
    let ran = home.run(&format!("ccarm {to} --json --once")).ok();
    assert_eq!(column(&ran.json(), "body"), ["one", "two", "three", "four"]);
    assert_eq!(ran.json()[1]["from"]["label"], "an unidentified sender");
    assert_eq!(ran.err.matches("set aside").count(), 5);
    home.sh("cat .claude/mailbox/msgs/*/*.damaged").ok().says("not base64!");
}

#[test]
fn identical_plain_lines_are_separate_messages() {
    let home = Home::new();
    let watcher = home.watch("bob --json");
    for count in 1..=3 {
        home.append("bob", plain_line("again"));
        until("the line", || watcher.json().len() == count);
    }
}

#[test]
fn at_most_ten_thousand_messages_wait() {
    let home = Home::new();
    home.append("bob", plain_line("x").repeat(9_999));
    home.send("bob --force last");
    home.run("ccsend bob --force more").exits(1).says("10,000 messages");
}

#[test]
fn at_most_a_gibibyte_waits() {
    use mailbox_core::Mailbox;
    use mailbox_core::internal::{Draft, Envelope, Sender};
    let home = Home::new();
    // The limit goes by the sizes in the envelopes, which spares this test a gibibyte of disk.
    let envelope = Envelope {
        size: (1 << 30) - 3,
        ..Envelope::new("bob".parse().unwrap(), Sender::default(), b"x", mailbox_core::time::now())
    };
    Mailbox::open(home.mailbox(""))
        .unwrap()
        .for_session(&envelope.to.clone())
        .intake()
        .send(Draft::new(envelope, b"x"))
        .unwrap();
    home.run("ccsend bob --force four").exits(1).says("1 GiB");
    home.send("bob --force two");
}

#[test]
fn a_full_disk_and_a_read_only_mailbox_are_clear_errors() {
    let (home, to) = (Home::new(), uuid(1));
    if home.has_namespaces() {
        let inside = |script: &str| {
            let mount = "mkdir -p box && mount -t tmpfs -o size=64k,mode=700 none box";
            home.cmd("unshare -Urm sh -c")
                .arg(format!("{mount} && ccsend {to} --force first >/dev/null && {script}"))
                .env("CCREAD_MAILBOX", "box")
                .env("CLAUDECODE", "1")
                .env("CLAUDE_CODE_SESSION_ID", "me")
                .run()
        };
        // Room for the body and not for its line, then room for neither.
        for spare in [8, 0] {
            let fill =
                format!("head -c {spare}k /dev/zero >box/spare; cat /dev/zero >box/fill 2>/dev/null; rm box/spare");
            let ran = inside(&format!(
                "{fill}; ccsend {to} --force {}; echo $? >&2; rm box/fill; ccarm {to} --json --once",
                "x".repeat(7000)
            ));
            assert!(ran.err.contains("No space left") && ran.err.ends_with("\n1\n"), "{ran:?}");
            assert_eq!(column(&ran.json(), "body"), ["first"]);
        }
        inside(&format!("mount -o remount,ro box && ccsend {to} --force hi"))
            .exits(1)
            .says("Read-only")
            .says("sandbox.filesystem.allowWrite");
    }
}

#[test]
fn a_mailbox_is_private_and_a_shared_one_is_refused() {
    let (home, to) = (Home::new(), uuid(1));
    home.sh(&format!("umask 0; ccsend {to} --force --key k hi && ccarm {to} --once")).ok();
    assert_eq!(home.sh("find .claude/mailbox ! -perm 600 ! -perm 700").ok().out, "");
    fs::set_permissions(home.mailbox(""), fs::Permissions::from_mode(0o770)).unwrap();
    home.run(&format!("ccsend {to} hi")).exits(1).says("other users").says("chmod 700");
    home.run(&format!("ccarm {to}")).exits(1).says("other users");

    // Root can give a folder away. Anyone else does not own `/`.
    let theirs = if std::os::unix::fs::chown(home.mailbox(""), Some(65534), None).is_ok() {
        home.mailbox("")
    } else {
        "/".into()
    };
    home.cmd(&format!("ccsend {to} --force hi")).env("CCREAD_MAILBOX", theirs).run().exits(1).says("another user");
}

#[test]
fn no_planted_link_is_followed() {
    let to = uuid(1);
    for planted in ["{}.inbox", "{}.armed", "{}.forward", "msgs", "msgs/{}", "msgs/{}/tally"] {
        let home = Home::new();
        home.send(&format!("{to} --force first"));
        let (secret, path) = (home.write("outside/secret", "secret"), home.mailbox(&planted.replace("{}", &to)));
        let target = if path.is_dir() { home.path("outside") } else { secret };
        let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
        symlink(target, &path).unwrap();
        home.run(&format!("ccsend {to} --force hi")).exits(1).says("is a symlink");
        assert_eq!(home.sh("ls outside; cat outside/*").out, "secret\nsecret", "{planted}");
    }
}

#[test]
fn a_body_swapped_for_a_link_is_not_shown_and_blocks_nothing() {
    let (home, to) = (Home::new(), uuid(1));
    let sent = home.run(&format!("ccsend {to} --force --json public")).ok();
    fs::remove_file(sent.field("path")).unwrap();
    symlink(home.write("secret", "hunter"), sent.field("path")).unwrap();
    home.send(&format!("{to} --force next"));
    assert_eq!(
        column(&home.run(&format!("ccarm {to} --json --once")).ok().says("is a symlink").json(), "body"),
        ["next"]
    );
    assert_eq!(home.run(&format!("ccmail show {} --raw", sent.field("id"))).exits(1).out, "");
}

#[test]
fn a_mistake_in_the_settings_is_named() {
    let home = Home::new();
    for (toml, cause) in [
        ("keep_fro = 1", "keep_fro is not a setting"),
        ("keep_for = 'long'", "give seconds"),
        ("rate_messages = 0", "whole number"),
        ("=", "config.toml"),
    ] {
        home.settings(toml);
        home.run("ccmail gc").exits(1).says(cause);
    }
}
