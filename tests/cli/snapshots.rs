//! Every command's standard output, standard error and exit code, as text and as JSON.
//!
//! After a deliberate change, run these with `INSTA_UPDATE=always`, and read the difference in `snapshots/`.

use std::cell::RefCell;
use std::process::Command;

use regex::{Captures, Regex};
use serde_json::json;

use crate::claude::Claude;
use crate::links::Pair;
use crate::scenes::set_policy;
use crate::util::*;

/// What differs from run to run, and what stands for it.
const VARYING: [(&str, &str); 9] = [
    (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME"),
    (r"(\d{4}-)?\d\d-\d\d \d\d:\d\d(:\d\d)?|\d{4}-\d\d-\d\d|\b\d\d:\d\d\b", "TIME"),
    (r" +\d+s\b *", " AGE "),
    (r"(pid|process) \d+", "$1 PID"),
    (r"\b[0-9a-f]{40}\b|\b[0-9a-f]{10}\b|\b[0-9a-f]{7}\b", "COMMIT"),
    (r"\b\d+\.\d+\.\d+\b", "VERSION"),
    (
        r"\b[0-9a-f]{8}-([0-9a-f]{3}[1-9a-f]|[0-9a-f]{2}[1-9a-f]0|[0-9a-f][1-9a-f]00|[1-9a-f]000)-[0-9a-f-]{22}",
        "NEW-ID",
    ),
    (r#"(\(|"bytes":)\d{3,}( bytes\)|,)"#, "${1}N$2"),
    (r"-[\w-]*-tmp[0-9A-Za-z]{6}-", "-HOME-"),
];

/// The commands of one snapshot, each with what it printed.
struct Script<'a> {
    homes: Vec<&'a Home>,
    text: RefCell<String>,
}

impl<'a> Script<'a> {
    fn new(homes: &[&'a Home]) -> Script<'a> {
        Script { homes: homes.to_vec(), text: RefCell::default() }
    }

    fn add(&self, command: &mut Command) -> Ran {
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let ran = command.run();
        let tagged = |tag: &str, text: &str| text.lines().map(|line| format!("{tag}|{line}\n")).collect::<String>();
        *self.text.borrow_mut() +=
            &format!("$ {line}\n{}{}exit {}\n\n", tagged("out", &ran.out), tagged("err", &ran.err), ran.code);
        ran
    }

    /// Runs each of `lines` as text and then as JSON.
    fn both(&self, command: impl Fn(&str) -> Command, lines: &[&str]) {
        for line in lines {
            self.add(&mut command(line));
            self.add(command(line).arg("--json"));
        }
    }

    #[track_caller]
    fn matches(self, name: &str) {
        let mut text = self.text.into_inner().replace(bin_dir().to_str().unwrap(), "BIN");
        for home in self.homes {
            text = text.replace(home.path("").to_str().unwrap(), "HOME");
        }
        for (pattern, stand_in) in VARYING {
            text = Regex::new(pattern).unwrap().replace_all(&text, stand_in).into_owned();
        }
        let mut ids = Vec::new();
        let number = |found: &Captures<'_>| {
            if !ids.contains(&found[2].to_owned()) {
                ids.push(found[2].to_owned());
            }
            format!("{}ID{}", &found[1], ids.iter().position(|id| *id == found[2]).unwrap() + 1)
        };
        let text = Regex::new(r#"([ "/]|shell-)([0-9a-hjkmnp-tv-z]{12})\b"#).unwrap().replace_all(&text, number);
        insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(name, text);
        });
    }
}

/// Makes the next record the newer one, so that sessions are listed in a fixed order.
fn await_later_time() {
    let started = mailbox_core::time::now();
    until("a later time", || mailbox_core::time::now() > started + 20);
}

#[test]
fn sending() {
    let home = Home::new();
    let (script, shell) = (Script::new(&[&home]), |line: &str| home.cmd(line));
    let (lead, api, gone) = (Claude::running(&home, 1), Claude::running(&home, 2), Claude::stopped(&home, 3));
    lead.title("Plan TOR-55").human("plan");
    api.title("api").human("build");
    gone.title("old api work").human("rest");
    script.both(|line| lead.cmd(line), &["ccsend --self", "ccsend --ping", "ccsend api --arm", "ccsend api hello"]);
    let (_lead, _api, _bot) = (lead.watch(), api.watch(), home.watch("bot --json"));
    home.write("notes.txt", "a note\n");
    home.write("long.txt", "a long line\n".repeat(400));
    script.both(
        |line| lead.cmd(line),
        &[
            "ccmail name lead",
            "ccmail whoami",
            "ccsend --self",
            "ccsend --ping",
            "ccsend api hello",
            "ccsend api --file long.txt",
            "ccsend api --attach notes.txt",
            "ccsend api --no-wake later",
            "ccsend a0000003 --force --key k later",
            "ccsend a0000003 --also bot both",
            "ccsend bot --wait now",
            "ccsend a0000003 --force --ask --timeout 0 why",
            "ccsend @human look",
            "ccsend @all everyone",
            "ccsend api --notify-idle",
            "ccmail watch api",
            "ccmail watch --stop",
        ],
    );
    script.both(shell, &["ccsend TOR-55 hello", "ccsend @lead --from ci hello", "ccmail name lead --as bot"]);
    script.both(|line| lead.cmd(line), &["ccmail name lead --release"]);
    script.matches("sending");
}

#[test]
fn refusals() {
    let home = Home::new();
    let script = Script::new(&[&home]);
    let (one, two) = (Claude::stopped(&home, 1), Claude::stopped(&home, 2));
    one.title("api one").human("go");
    await_later_time();
    two.title("api two").human("go");
    let id = home.send("a0000001 --force --key k first");
    script.both(
        |line| home.cmd(&line.replace("MESSAGE", &id)),
        &[
            "ccsend api hello",
            "ccsend nobody hello",
            "ccsend @humen hello",
            "ccsend @all hello",
            "ccsend @repo hello",
            "ccsend @api@nowhere hello",
            "ccsend link---x hello",
            "ccsend a0000001",
            "ccsend a0000001 --wait 30 hello",
            "ccsend a0000001 --force --key k second",
            "ccsend a0000001 --also a0000002 --ask --timeout 0 why",
            "ccsend MESSAGE hello",
            "ccsend --re MESSAGE hello",
            "ccsend --self",
            "ccarm",
            "ccarm bot --once --timeout 0",
            "ccmail whoami",
            "ccmail send a b",
            "ccmail status nosuchid",
            "ccmail status MESSAGE --answer",
            "ccmail show MESSAGE --part 9",
            "ccmail name all --as bot",
            "ccmail name human --as bot",
            "ccmail name ../x --as bot",
            "ccmail wait nobody",
            "ccmail watch",
            "ccmail top",
            "ccmail hook claude start",
            "ccmail link add nowhere --as here --program ccmail -- false",
            "ccmail link allow nowhere send",
            "ccmail link join missing.invite",
            "ccmail link run",
            "ccmail link serve",
            "ccread nobody",
            "ccread --grep x",
            "ccread --pr 7",
        ],
    );
    script.matches("refusals");
}

#[test]
fn receiving() {
    let home = Home::new();
    let (script, api) = (Script::new(&[&home]), Claude::running(&home, 2));
    api.title("api").human("build").reply("built");
    home.write("notes.txt", "a note\n");
    home.watch("bot --json").kill();
    home.run("ccmail name build --as bot").ok();
    for format in ["", " --json"] {
        let run = |line: String| script.add(&mut home.cmd(&(line + format)));
        let question = home.send("@build --as asker --force --attach notes.txt -- why");
        run(format!("ccmail status {question}"));
        run("ccarm bot --once".to_owned());
        run(format!("ccsend --as bot --re {question} because"));
        run(format!("ccmail status {question} --answer"));
        run(format!("ccmail show {question}"));
        run(format!("ccmail cancel {question}"));
        let withdrawn = home.send("bot --force never");
        run(format!("ccmail cancel {withdrawn}"));
        run(format!("ccmail status {withdrawn} --wait"));
        home.send("@human look");
        run("ccmail inbox".to_owned());
        run("ccmail inbox".to_owned());
    }
    let id = home.send("api --force --as bot first");
    script.add(&mut home.cmd(&format!("ccmail show {id} --raw")));
    set_policy(&home, "hold");
    script.both(|line| api.cmd(line), &["ccmail inbox", &format!("ccmail show {id}")]);
    script.both(
        |line| home.cmd(line),
        &[&format!("ccmail status {id}"), "ccsend --list", "ccmail log", "ccmail wait api", "ccmail gc --dry-run"],
    );
    script.matches("receiving");
}

/// Makes `proj` a repository with one commit, and returns what git printed.
fn commit(home: &Home) -> String {
    home.sh("mkdir -p proj && cd proj && git init -q -b main && git config user.name a && git config user.email a@b")
        .ok();
    home.sh("cd proj && git commit --allow-empty -m start").ok().out
}

#[test]
fn reading() {
    let home = Home::new();
    let (script, made) = (Script::new(&[&home]), commit(&home));
    let (lead, api) = (Claude::running(&home, 1), Claude::running(&home, 2));
    let edit = json!({"file_path": home.path("proj/a.rs"), "old_string": "a", "new_string": "b"});
    lead.title("Plan TOR-55").human("plan the parser").tool("Edit", edit.clone(), "done");
    lead.tool("Bash", json!({"command": "git commit --allow-empty -m start"}), &made);
    lead.tool("Bash", json!({"command": "gh pr create"}), "https://github.com/a/b/pull/7").reply("planned");
    await_later_time();
    api.title("api").human("build it").tool("Edit", edit, "done").ask("Which parser?");
    script.both(
        |line| {
            let mut command = home.cmd(line);
            command.current_dir(home.path("proj"));
            command
        },
        &[
            "ccread",
            "ccread --doing",
            "ccread TOR-55",
            "ccread TOR-55 --tools --last 2",
            "ccread TOR-55 --grep planned --context 1",
            "ccread TOR-55 --subagent",
            "ccread api --new",
            "ccread --all --grep parser",
            "ccread --file a.rs",
            "ccread --overlap",
            "ccmail checkpoint TOR-55",
            "ccread --commit HEAD",
            "ccread --pr https://github.com/a/b/pull/7",
            "ccmail wait TOR-55 api",
        ],
    );
    script.matches("reading");
}

#[test]
fn looking_after_sessions() {
    let home = Home::new();
    let (script, _) = (Script::new(&[&home]), commit(&home));
    let (old, lost) = (Claude::stopped(&home, 1), Claude::stopped_in(&home, 2, ".claude", home.path("deleted")));
    old.title("old").human("go").reply("went");
    lost.title("lost").human("go").reply("went");
    let running = Claude::running(&home, 3);
    running.title("running").human("go").reply("went");
    crate::care::script(
        &home,
        "claude",
        r#"echo '{"result": "done", "session_id": "a0000001-0000-4000-8000-000000000001"}'"#,
    );
    script.both(
        |line| {
            let mut command = home.cmd(line);
            command.current_dir(home.path("proj"));
            command
        },
        &[
            "ccmail resume old --dry-run",
            "ccmail resume running",
            "ccmail new --dry-run",
            "ccmail open old --print",
            "ccmail rename old older",
            "ccmail recover lost --dry-run",
            "ccmail converge",
            "ccmail converge --undo",
            "ccmail adopt running",
        ],
    );
    script.matches("looking_after_sessions");
}

#[test]
fn setting_up() {
    let home = Home::new();
    let script = Script::new(&[&home]);
    script.both(
        |line| home.cmd(line),
        &[
            "ccmail setup",
            "ccmail setup pi --dry-run",
            "ccmail setup pi --yes",
            "ccmail doctor",
            "ccmail setup --remove --yes",
        ],
    );
    script.matches("setting_up");
}

#[test]
fn across_a_link() {
    let Pair { laptop, devbox } = &Pair::new("reply");
    let (script, api, lead) = (Script::new(&[laptop, devbox]), Claude::running(devbox, 2), Claude::running(laptop, 1));
    api.title("api").human("build").reply("built");
    lead.title("Plan TOR-55").human("plan").reply("planned");
    api.run("ccmail name api").ok();
    let (_api, _lead) = (api.watch(), lead.watch());
    laptop.sees_up("devbox");
    script.both(
        |line| laptop.cmd(line),
        &[
            "ccmail link",
            "ccsend --list --hosts",
            "ccread --hosts",
            "ccread api@devbox",
            "ccmail wait @api@devbox",
            "ccsend @api@devbox --as bot hello",
            "ccsend @all@devbox --as bot hello",
            "ccsend @human@devbox --as bot hello",
            "ccsend @repo@devbox hello",
            "ccsend nobody@devbox hello",
            "ccsend api@devbox --arm",
            "ccmail rename api@devbox other",
        ],
    );
    script.both(
        |line| devbox.cmd(line),
        &["ccsend plan@laptop --as bot hello", "ccsend TOR-55@laptop --as bot hello", "ccread plan@laptop"],
    );
    script
        .both(|line| laptop.cmd(line), &["ccmail link allow devbox read", "ccmail link allow devbox send --sandboxed"]);
    let other = Home::new();
    script.add(&mut laptop.cmd("ccmail link remove devbox"));
    laptop.add(&other, "other --as laptop").ok();
    script.add(&mut laptop.cmd("ccmail link remove other --json"));
    script.matches("across_a_link");
}
