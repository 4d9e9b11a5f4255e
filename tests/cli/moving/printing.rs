//! What a command prints to an agent stays owed until its transcript shows it.

use serde_json::json;

use crate::claude::Claude;
use crate::scenes::*;
use crate::util::*;

fn impatient_home() -> Home {
    let home = Home::new();
    home.settings("redeliver_after = 0.1");
    home
}

#[test]
fn what_was_printed_to_nobody_comes_by_the_watcher() {
    for command in ["status QUESTION --answer", "status QUESTION --answer --json", "inbox", "show ANSWER --raw"] {
        let home = impatient_home();
        let asker = Claude::running(&home, 1);
        let (question, answer) = answered(&asker);
        // The turn ends before the command prints.
        asker.human("ask").reply("I have asked, and will wait");
        asker
            .run(&format!("ccmail {}", command.replace("QUESTION", &question).replace("ANSWER", &answer)))
            .says("because");
        assert!(!is_final(&home, &answer), "{command}");
        asker.watch().shows("[redelivered: you may have seen this already]\n[answers");
    }
}

#[cfg(debug_assertions)]
#[test]
fn what_a_one_shot_watcher_printed_comes_again_if_its_end_woke_nobody() {
    let home = impatient_home();
    let lane = Claude::running(&home, 1);
    home.send(&format!("{} --force hello", lane.id));
    lane.run("ccarm --once").ok().says("| hello");
    // Its client has then been idle for longer than the end of a command takes to wake it.
    let clock = home.write("clock", "31000");
    home.spawn(lane.cmd("ccarm").env("CCMAIL_FAULT_CLOCK", clock)).shows("| hello");
}

#[test]
fn a_programs_watcher_takes_over_what_was_printed_to_nobody() {
    let home = impatient_home();
    let asker = Claude::running(&home, 1);
    answered(&asker);
    asker.run("ccmail inbox").says("because");
    home.spawn(&mut asker.cmd("ccarm --json")).shows("because");
}

#[test]
fn an_ask_that_is_stopped_holds_up_no_mail() {
    let home = Home::new();
    let (asker, oracle) = (Claude::running(&home, 1), home.watch("oracle --json"));
    let (watcher, ask) = (asker.watch(), home.spawn(&mut asker.cmd("ccsend oracle --ask why")));
    let question = until_some("the question", || column(&oracle.json(), "id").pop());
    ask.signal(Signal::SIGSTOP);
    until("the stop", || ask.is_stopped());
    home.send(&format!("--as oracle --re {question} because"));
    home.send(&format!("{} --as oracle later", asker.id));
    // Its claim on the answer lapses after 15 s.
    home.age(&format!("msgs/{}/{question}.asking", asker.id), std::time::Duration::from_secs(15));
    assert!(watcher.shows("| later").contains("| because"));
}

#[test]
fn an_answer_is_seen_once_a_tool_result_has_it_whole() {
    let ask = "ccsend oracle --ask why";
    for (command, result, state) in [
        (ask, "LABEL\nbecause", "seen"),
        (&format!("{ask} 2>/dev/null"), "because", "seen"),
        ("write_stdin 4711", "Output:\nLABEL\nbecause\n", "seen"),
        ("cat -n task.output", "     1\tLABEL\n     2\tbecause", "seen"),
        (&format!("{ask} >log"), "LABEL", "handed"),
        (&format!("{ask} >log 2>&1; echo because"), "because", "handed"),
        (&format!("{ask} | cut -c1-3"), "LABEL\nbec", "handed"),
        ("cat notes", "because", "handed"),
        (&format!("{ask} >log; {ask}"), "LABEL\n[the answer is message 0123456789ab]\nbecause", "handed"),
    ] {
        let home = Home::new();
        let asker = Claude::running(&home, 1);
        let (question, answer) = answered(&asker);
        let printed = asker.run(&format!("ccmail status {question} --answer")).ok();
        assert_eq!(printed.out, "because\n");
        asker.tool("Bash", json!({"command": command}), &result.replace("LABEL", printed.err.trim())).reply("I see");
        assert_eq!(home.state(&answer), state, "{command}");
    }
}

#[test]
fn an_echoed_exit_status_is_no_answer() {
    for (rest, result, state) in [
        (">log; echo $?", "LABEL\n0", "handed"),
        (">log; echo \"${?}\"", "LABEL\n0", "handed"),
        ("; echo $?", "LABEL\n0\n0", "seen"),
    ] {
        let home = Home::new();
        let (asker, _oracle) = (Claude::running(&home, 1), home.watch("oracle --json"));
        let question = asker.run("ccsend oracle --json 'how many failed'").ok().field("id");
        let answer = home.send(&format!("--as oracle --re {question} 0"));
        let command = format!("ccmail status {question} --answer");
        let result = result.replace("LABEL", asker.run(&command).ok().err.trim());
        asker.tool("Bash", json!({"command": format!("{command} {rest}")}), &result).reply("I see");
        assert_eq!(home.state(&answer), state, "{rest}");
    }
}

#[test]
fn each_of_several_answers_gets_its_receipt() {
    let home = Home::new();
    let asker = Claude::running(&home, 1);
    let [(first, one), (second, other)] = [answered(&asker), answered(&asker)];
    asker.bash(&format!("ccmail status {first} {second} --answer"));
    asker.reply("I see");
    assert_eq!([home.state(&one), home.state(&other)], ["seen", "seen"]);
}

#[test]
fn a_shell_that_discards_its_answer_or_has_gone_leaves_no_fault() {
    let home = Home::new();
    let oracle = home.watch("oracle --json");
    let mut ask = home.spawn(&mut home.shell("ccsend oracle --ask ready >/dev/null"));
    let question = until_some("the question", || column(&oracle.json(), "id").pop());
    let answer = home.send(&format!("--as oracle --re {question} yes"));
    assert_eq!(ask.wait(), 0);
    assert!(is_final(&home, &answer));

    let question = home.run("ccsend oracle --ask --json --timeout 0 again").exits(4).field("id");
    home.send(&format!("--as oracle --re {question} late"));
    let findings = home.run("ccmail doctor --json").json();
    let about_shell = findings.iter().filter(|line| line.to_string().contains("shell-"));
    assert_eq!(Vec::from_iter(about_shell.map(|line| &line["level"])), ["note"]);
}

#[test]
fn a_watcher_in_a_background_shell_displaces_nothing() {
    let home = Home::new();
    let lane = Claude::running(&home, 1);
    let in_shell = || {
        let output = std::fs::File::create(home.write("tmp/tasks/b1.output", "")).unwrap();
        let mut watcher = home.spawn_to(&mut lane.cmd("ccarm --timeout 5"), Some(output.into()));
        assert_eq!(watcher.wait(), 1);
        watcher.err()
    };
    assert!(in_shell().contains("Monitor tool"));
    let mut working = lane.watch();
    assert!(in_shell().contains("nothing is needed"));
    assert_eq!(working.ended(), None);
}
