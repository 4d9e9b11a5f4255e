//! `ccmail setup` and `ccmail doctor`, on other people's files.

use std::fs;

use serde_json::Value;

use crate::claude::Claude;
use crate::util::*;

const ALL: &str = "ccmail setup claude codex pi opencode gemini copilot cursor --yes";

/// Every file, link and folder of the agents, with modes and checksums.
pub fn snapshot(home: &Home) -> String {
    let ours = "-name mailbox -prune -o -name .local -prune -o -name logs -prune -o";
    home.sh(&format!(
        "find . {ours} -type f -exec cksum {{}} + -exec ls -lL {{}} + -o -print | awk '{{print $1, $NF}}' | sort"
    ))
    .ok()
    .out
}

pub fn configured() -> Home {
    let home = Home::new();
    home.write("dotfiles/claude.json", "\u{feff}{\r\n\t// mine\r\n\t\"permissions\": {\"allow\": [\"Bash(ls)\", \"Bash(ccsend *)\"]},\r\n\t\"model\": \"opus\"\r\n}");
    home.sh("chmod 640 dotfiles/claude.json; mkdir -p .claude .claude-work/projects; ln -s ../dotfiles/claude.json .claude/settings.json").ok();
    home.write(
        ".codex/config.toml",
        "# mine\nmodel = 'x'   # why\n\n[sandbox_workspace_write]\nwritable_roots = [\n  \"/data\", # big\n]\n",
    );
    home.write(".codex/hooks.json", r#"{"hooks":{"SessionStart":[{"hooks":[{"type":"command","command":"mine"}]}]}}"#);
    home.write(".gemini/settings.json", "{ \"experimental\": { \"modelSteering\": false } }\n");
    home
}

#[test]
fn setup_keeps_what_is_there_and_remove_restores_every_byte() {
    let home = configured();
    let before = snapshot(&home);
    home.run(&format!("{ALL} --dry-run")).ok().says("would change");
    home.run("ccmail setup claude").exits(1).says("--yes");
    assert_eq!(snapshot(&home), before);

    home.run(&format!("{ALL} --gemini-idle-wake")).ok();
    let (claude, installed) = (home.read("dotfiles/claude.json"), snapshot(&home));
    assert!(
        home.path(".claude/settings.json").is_symlink()
            && home.path(".claude-work/skills/ccmail/hooks/hooks.json").exists()
    );
    assert!(
        claude.starts_with("\u{feff}{\r\n\t// mine\r\n") && claude.matches("Bash(ccsend *)").count() == 1,
        "{claude}"
    );
    assert!(
        !claude.contains("crossSessionInbound") && !claude.contains("ccmail setup") && !claude.contains("ccmail *")
    );
    assert!(home.read(".codex/config.toml").starts_with("# mine\nmodel = 'x'   # why\n"));
    let hooks: Value = serde_json::from_str(&home.read(".codex/hooks.json")).unwrap();
    assert_eq!(hooks["hooks"]["SessionStart"][0]["hooks"][0]["command"], "mine");

    home.run(ALL).ok().says("nothing to do");
    assert_eq!(snapshot(&home), installed);
    home.cmd("ccmail setup --remove --yes").env("XDG_STATE_HOME", home.path("other")).run().exits(1).says("is missing");
    home.run("ccmail setup pi --remove --yes").ok();
    assert!(!home.path(".pi").exists() && home.path(".agents/skills/arm-inbox/SKILL.md").exists());
    home.run("ccmail setup --remove --yes").ok();
    assert_eq!(snapshot(&home), before);
}

#[test]
fn remove_keeps_what_the_user_changed_in_between() {
    let home = configured();
    let files = ["dotfiles/claude.json", ".codex/config.toml", ".gemini/settings.json"];
    let edit = |text: String| {
        text.replace("opus", "sonnet").replace("'x'", "'y'").replacen(
            "\"experimental\"",
            "/* new */ \"experimental\"",
            1,
        )
    };
    let expected = files.map(|file| edit(home.read(file)));
    home.run(&format!("{ALL} --gemini-idle-wake --accept-in-bypass")).ok();
    files.iter().for_each(|file| drop(home.write(file, edit(home.read(file)))));
    home.run("ccmail setup --remove --yes").ok();
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    assert_eq!(files.map(|file| squeeze(&home.read(file))), expected.map(|text| squeeze(&text)));
}

#[test]
fn a_hook_is_known_after_an_edit_and_with_no_record_of_it() {
    let (file, program) = (".codex/hooks.json", bin_dir().join("ccarm").display().to_string());
    let timeout = ("\"type\"", "\"timeout\": 30, \"type\"");
    for ((old, new), copied) in [(timeout, false), (timeout, true), ((&program, "'/else where/ccarm'"), true)] {
        let home = Home::new();
        home.write(file, r#"{"hooks": {"SessionStart": [{"hooks": [{"command": "mine"}]}]}}"#);
        home.run("ccmail setup codex --yes").ok();
        assert!(home.read(file).contains(old));
        home.write(file, home.read(file).replace(old, new));
        if copied {
            fs::remove_dir_all(home.path(".local/state")).unwrap();
        }
        home.run("ccmail setup codex --yes").ok();
        assert_eq!((home.read(file).matches("--via").count(), home.read(file).contains(&program)), (1, true));
        home.run("ccmail setup --remove --yes").ok();
        assert_eq!((home.read(file).matches("--via").count(), home.read(file).contains("mine")), (0, true));
    }
}

#[test]
fn the_users_own_words_are_kept_or_their_loss_is_announced() {
    let (home, config, skill) = (Home::new(), ".codex/config.toml", ".agents/skills/arm-inbox/SKILL.md");
    home.run("ccmail setup codex --yes").ok();
    home.write(config, format!("# my note\n{}", home.read(config)));
    home.write(skill, "mine");
    for flags in ["--dry-run", "--remove --yes"] {
        home.run(&format!("ccmail setup codex {flags}")).ok().says("those edits are discarded");
    }
    assert!(home.read(config).contains("# my note") && !home.read(config).contains("mailbox"));
}

#[test]
fn doctor_finds_hooks_that_will_not_run() {
    let home = Home::new();
    let doctor = || home.cmd("ccmail doctor").env("PATH", bin_dir()).run();
    let trust = |place| format!("[hooks.state.'/h/hooks.json:session_start:{place}:0']\ntrusted_hash = 'x'\n");
    home.write(".codex/hooks.json", r#"{"hooks": {"SessionStart": [{"hooks": [{"command": "mine"}]}]}}"#);
    home.write(".codex/config.toml", trust(0));
    home.run("ccmail setup codex gemini copilot --yes").ok();
    doctor().exits(1).says("trust ccmail's hook");
    home.write(".codex/config.toml", home.read(".codex/config.toml") + &trust(1));
    doctor().ok();
    home.write(".copilot/settings.json", r#"{"disableAllHooks": true}"#);
    let gemini = home.read(".gemini/settings.json").replacen('{', r#"{"hooksConfig": {"enabled": false},"#, 1);
    home.write(".gemini/settings.json", gemini);
    doctor().exits(1).says("remove disableAllHooks").says("remove hooksConfig.enabled");
}

#[test]
fn a_file_that_cannot_be_edited_stops_everything() {
    for (file, content) in [
        (".claude/settings.json", "{\"a\": "),
        (".claude/settings.json", "[]"),
        (".claude/settings.json", "{\"permissions\": {\"allow\": \"all\"}}"),
        (".codex/config.toml", "model = "),
        (".pi/agent/extensions/ccmail.js", "mine"),
    ] {
        let home = Home::new();
        home.write(file, content);
        let before = snapshot(&home);
        home.run(ALL).exits(1).says(file).says("nothing was changed");
        assert_eq!(snapshot(&home), before);
    }
}

#[test]
fn a_file_over_the_limit_is_refused_and_never_cut() {
    // Any start of this parses, so only its length shows that something is missing.
    let (home, config) = (Home::new(), format!("# {}\nmodel = \"mine\"\n", "x".repeat(16 << 20)));
    home.write(".codex/config.toml", &config);
    home.run("ccmail setup codex --yes").exits(1).says("config.toml: it is over 16 MiB");
    assert!(home.read(".codex/config.toml") == config);
}

#[test]
fn an_awkward_install_path_stays_text_and_a_move_replaces_the_hook() {
    let (home, folder) = (Home::new(), "it's \"here\" $(x)");
    home.run("ccmail setup codex --yes").ok();
    fs::create_dir(home.path(folder)).unwrap();
    home.program("cp").args(["ccmail", "ccarm"].map(|name| bin_dir().join(name))).arg(folder).run().ok();
    home.program(home.path(folder).join("ccmail").to_str().unwrap())
        .args(["setup", "codex", "claude", "--yes"])
        .run()
        .ok();
    for file in [".codex/hooks.json", ".claude/skills/ccmail/hooks/hooks.json"] {
        let hooks: Value = serde_json::from_str(&home.read(file)).unwrap();
        let [hook] = &hooks["hooks"]["SessionStart"].as_array().unwrap()[..] else { panic!("{hooks}") };
        let command = hook["hooks"][0]["command"].as_str().unwrap();
        assert!(command.contains("here"));
        home.sh(command.split(" 2>").next().unwrap()).exits(1).says("no hook payload");
    }
}

#[test]
fn setup_finds_the_agents_and_offers_nothing_unasked() {
    let home = Home::new();
    let bare = |line: &str| home.cmd(line).env("PATH", bin_dir()).run();
    bare("ccmail setup --yes").exits(1).says("found no coding agent");
    home.write(".gemini/settings.json", "");
    bare("ccmail setup --yes").ok().says("--gemini-idle-wake");
    assert!(
        !home.read(".gemini/settings.json").contains("modelSteering") && !home.path(".claude/settings.json").exists()
    );
}

#[test]
fn set_up_and_doctor_lead_to_the_monitor_where_there_is_no_socket() {
    let lead = "ccmail setup claude --monitor";
    // With hooks off, the client starts no monitor either.
    for (version, settings, is_led) in
        [("2.1.358", "{}", false), ("2.1.100", "{}", true), ("2.1.358", r#"{"disableAllHooks": true}"#, false)]
    {
        let home = Home::new();
        crate::care::script(&home, "claude", &format!("echo {version}"));
        home.write(".claude/settings.json", settings);
        let leads = |line: &str| home.run(line).out.contains(lead);
        assert_eq!([leads("ccmail setup claude --yes"), leads("ccmail doctor")], [is_led; 2], "{version} {settings}");
        home.run(&format!("{lead} --yes")).ok();
        assert!(!leads("ccmail doctor") && !leads("ccmail setup claude --yes"));
        assert!(home.read(".claude/skills/ccmail/monitors/monitors.json").contains("always"));
    }
}

#[test]
fn doctor_names_each_fault_with_its_fix() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let doctor = || home.cmd("ccmail doctor").env("PATH", bin_dir()).run();
    doctor().exits(1).says("fix: ccmail setup claude");
    home.run("ccmail setup claude --yes").ok();
    doctor().ok().says("deletes transcripts after 30 days").says("cleanupPeriodDays");
    home.program(bin_dir().join("ccmail").to_str().unwrap())
        .arg("doctor")
        .env("PATH", "/nonexistent")
        .run()
        .exits(1)
        .says("ccsend is not on PATH")
        .says("export PATH=");

    session.watch().kill();
    let id = home.send(&format!("{} --force hello", session.id));
    doctor()
        .exits(1)
        .says("stale lease: its watcher is dead")
        .says("1 message stranded")
        .says(&format!("ccmail cancel {id}"));
    home.write(".claude/settings.json", r#"{"disableAllHooks": true, "crossSessionInbound": "Accept"}"#);
    doctor().exits(1).says("lacks ccmail's hooks or permissions").says("turns hooks off").says("holds all mail");
    home.sh("chmod 777 .claude/mailbox").ok();
    doctor().exits(1).says("chmod 700");
}

#[test]
fn completions_cover_every_command() {
    let home = Home::new();
    home.write("script", home.run("ccmail completions bash").ok().says("--notify-idle").out);
    home.cmd("bash -c").arg(". ./script && complete -p ccsend ccarm ccread ccmail").run().ok();
    for shell in ["bash", "zsh", "fish"] {
        let script = home.run(&format!("ccmail completions {shell}")).ok().says("checkpoint").says("json").out;
        assert!(["\"hook\"", "(hook)", "'hook:", ",hook)"].iter().all(|hidden| !script.contains(hidden)), "{shell}");
    }
}
