//! What callers guess is forgiven or refused, and never becomes part of a message.

use serde_json::json;

use crate::claude::Claude;
use crate::scenes::drain;
use crate::util::*;

/// A home in which the scripts `one` and `two` hold the names `api` and `web`.
fn lanes() -> Home {
    let home = Home::new();
    for (id, name) in [("one", "api"), ("two", "web")] {
        drain(&home, id);
        home.run(&format!("ccmail name {name} --as {id}")).ok();
    }
    home
}

#[test]
fn a_slip_that_would_garble_the_body_sends_nothing() {
    let home = lanes();
    for (line, hint) in [
        ("ccsend @web run git push --force please", "ccsend @web 'run git push --force please'"),
        ("ccsend @web use --from CI here", "'use --from CI here'"),
        ("ccsend @web run ls -h now", "'run ls -h now'"),
        ("ccsend @web try cargo --version please", "'try cargo --version please'"),
        ("ccsend @web git checkout -- file.rs", "'git checkout -- file.rs'"),
        ("touch a.log b.log; ccsend @web --attach *.log", "--attach b.log"),
        ("ccsend @web 'see these' --attach *.log", "--attach b.log"),
        ("ccsend @web --wait 1 --timeout 1 --attach a.log", "--timeout 1"),
        ("ccsend @api 'rebase now' @web", "--also @web"),
        ("ccsend @api 'see this' -", "--attach -"),
        ("ccsend @api @web rebase", "ccsend @api --also @web"),
        ("ccsend @api two 'rebase now'", "--also two"),
        ("ccsend @api --wait 30 rebase", "--timeout 30"),
        ("ccsend @api --ask 2m 'ship it?'", "--timeout 2m"),
    ] {
        home.sh(line).exits(2).says(hint);
    }
    home.run("ccsend @wbe hello").exits(1).says("@web");
    assert_eq!(drain(&home, "one").len() + drain(&home, "two").len(), 0);
}

#[test]
fn what_is_plainly_a_body_arrives_whole() {
    let home = lanes();
    for (line, body) in [
        ("ccsend --force @web rebase on main", "rebase on main"),
        ("ccsend @web --force rebase on main --from CI", "rebase on main"),
        ("echo piped | ccsend @web -", "piped\n"),
        ("ccsend @web '- first\n- second'", "- first\n- second"),
        ("ccsend @web '--force is dangerous'", "--force is dangerous"),
        ("ccsend @web '@api has the schema'", "@api has the schema"),
        ("ccsend @web -- @api --force it", "@api --force it"),
        ("ccsend @web '-Dfoo=bar breaks it'", "-Dfoo=bar breaks it"),
        ("ccsend @web '--force=true is needed'", "--force=true is needed"),
        ("ccsend @web '--from=the CI' hello", "hello"),
        ("ccsend @web -- -", "-"),
        ("ccsend @web @override", "@override"),
    ] {
        home.sh(line).ok();
        assert_eq!(column(&drain(&home, "two"), "body"), [body], "{line}");
    }
}

#[test]
fn as_takes_a_name_and_makes_no_phantom() {
    let home = lanes();
    for actor in ["api", "@api"] {
        home.run(&format!("ccsend @web --as {actor} hello")).ok();
        let from = drain(&home, "two").remove(0)["from"].take();
        assert_eq!((&from["id"], &from["names"]), (&json!("one"), &json!(["api"])));
    }
    home.run("ccsend @web --as @nobody hello").exits(1);
}

#[test]
fn re_alone_goes_to_the_sender() {
    let home = lanes();
    let question = home.send("@web --as @api ready?");
    drain(&home, "two");
    home.write("answer.md", "from a file");
    for (rest, body) in [("'yes, it is'", "yes, it is"), ("yes", "yes"), ("--file answer.md", "from a file")] {
        home.sh(&format!("ccsend --as @web --re {question} {rest}")).ok();
        assert_eq!(column(&drain(&home, "one"), "body"), [body]);
    }
    home.run(&format!("ccsend --as @web --re {question} @api")).exits(2).says("no message");
    home.run(&format!("ccsend --as @api --re {question} myself")).exits(1);
    let anonymous = home.send("@web hello");
    home.run(&format!("ccsend --as @web --re {anonymous} hi")).exits(1).says("address");
    home.run(&format!("ccsend {question} --as @web yes")).exits(1).says(&format!("--re {question}"));
}

#[test]
fn the_first_word_of_a_reply_is_not_taken_for_a_strangers_title() {
    let home = lanes();
    let stranger = Claude::running(&home, 1);
    let _watcher = stranger.title("Looks and feel").watch();
    let question = home.send("@web --as @api ready?");
    home.run(&format!("ccsend --as @web --re {question} looks good to me")).exits(1);
    assert_eq!(home.run("ccmail log --json").ok().json().len(), 1);
}

#[test]
fn a_guessed_subcommand_names_the_real_one() {
    let home = Home::new();
    for (line, hint) in [
        ("send @web hello", "ccsend @web hello"),
        ("list", "ccsend --list"),
        ("read @web", "ccread @web"),
        ("ask", "ccsend --ask"),
        ("reply", "ccsend --re"),
    ] {
        home.run(&format!("ccmail {line}")).exits(2).says(hint);
    }
}

#[test]
fn a_send_that_leaves_an_asker_waiting_or_reuses_a_key_is_warned_of() {
    let home = lanes();
    let web = home.watch("two --json");
    let mut ask = home.spawn(&mut home.cmd("ccsend @web --as @api --ask ready?"));
    web.shows("ready?");
    let question = column(&web.json(), "id").remove(0);
    home.run("ccsend @api --as @web yes").ok().says(&format!("ccsend --re {question}"));
    assert_eq!(home.run(&format!("ccsend --as @web --re {question} yes")).ok().err, "");
    assert_eq!(ask.wait(), 0);
    assert_eq!(home.run("ccsend @api --as @web thanks").ok().err, "");

    home.send("@web --key k one");
    assert_eq!(home.run("ccsend @web --key k one").ok().err, "");
    home.run("ccsend @web --key k two").exits(1).says("used for a different message");
}

#[test]
fn a_name_is_shown_wherever_its_holder_is() {
    let home = lanes();
    let web = home.watch("two");
    let id = home.send("two --as one hello");
    web.shows("[message from @api (one)]");
    home.run("ccsend two hello").ok().says("@web");
    home.run(&format!("ccmail status {id}")).ok().says("@web");
    assert_eq!(home.run(&format!("ccmail status {id} --json")).ok().json()[0]["names"], json!(["web"]));
    home.run("ccmail log").ok().says("@api").says("@web");
}

#[test]
fn ccread_shows_a_name_in_every_listing() {
    let home = Home::new();
    Claude::running(&home, 1).human("hello").run("ccmail name api").ok();
    let session = Claude::running(&home, 2);
    session.human("hello").run("ccmail name web").ok();
    home.run("ccread --doing").ok().says("@web");
    home.run("ccread --all --grep hello").ok().says("@api");
}
