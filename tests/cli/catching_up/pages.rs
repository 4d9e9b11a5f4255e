//! A read says what it is, and fits its reader.

use serde_json::json;

use crate::claude::Claude;
use crate::util::*;

/// Runs `first` as `reader`, and then each next command that is printed. `between` runs after each page.
fn pages(reader: &Claude<'_>, first: &str, mut between: impl FnMut()) -> Vec<String> {
    let (mut command, mut pages) = (Some(first.to_owned()), Vec::new());
    while let Some(line) = command {
        let ran = reader.cmd("sh -c").arg(&line).run().ok();
        assert!(ran.out.len() + ran.err.len() <= 8000 && pages.len() < 100, "{line}: {} bytes", ran.out.len());
        let last = ran.out.lines().last().and_then(|last| last.strip_prefix('[')?.strip_suffix(']'));
        command = last.and_then(|last| last.split_once(" more. Next: ")).map(|(_, next)| next.to_owned());
        pages.push(ran.out);
        between();
    }
    pages
}

fn findings(pages: &[String]) -> Vec<usize> {
    let pattern = regex::Regex::new(r"FINDING-(\d+)").unwrap();
    pattern.captures_iter(&pages.concat()).map(|found| found[1].parse().unwrap()).collect()
}

fn reply_at_length(session: &Claude<'_>, numbers: std::ops::Range<usize>) {
    for number in numbers {
        session.human("go on").reply(&format!("FINDING-{number} {}", "the ingest path is fine. ".repeat(24)));
    }
}

#[test]
fn a_read_first_names_its_session() {
    let home = Home::new();
    let session = Claude::stopped(&home, 1);
    session
        .title("TOR-551: drop tables")
        .record(json!({"type": "user", "gitBranch": "drop", "message": {"content": "go"}}));
    for flags in ["", " --json", " --grep go"] {
        let ran = home.run(&format!("ccread TOR-55{flags}")).ok();
        let (start, end) = ran.err.split_once(" ago  ").unwrap();
        assert!(start.starts_with(&format!("reading {}  claude  stopped  ", session.id)), "{start}");
        assert_eq!(end, "TOR-551: drop tables  on drop  in ~/proj\n");
    }
    assert_eq!(home.run(&format!("ccread {} --json", session.id)).ok().err, "");
}

#[test]
fn an_agent_is_shown_each_turn_once_while_the_session_goes_on() {
    for (flags, first) in [
        ("", 0),
        ("--new", 0),
        ("--last 100", 100),
        ("--new --last 40", 130),
        ("--grep FINDING --last 50 --since 1h", 100),
    ] {
        let home = Home::new();
        let (lane, reader) = (Claude::stopped(&home, 1), Claude::running(&home, 2));
        reply_at_length(lane.title("Long"), 0..150);
        let mut count = 150;
        let pages = pages(&reader, &format!("ccread Long {flags}"), || {
            reply_at_length(&lane, count..count + 1);
            count += 1;
        });
        assert!(pages.len() > 1, "{flags}");
        assert_eq!(findings(&pages), Vec::from_iter(first..count - 1), "{flags}");
    }
}

#[test]
fn a_person_and_a_program_get_everything() {
    let home = Home::new();
    let (lane, reader) = (Claude::stopped(&home, 1), Claude::running(&home, 2));
    reply_at_length(&lane, 0..150);
    for ran in [home.run("ccread a0000001"), reader.run("ccread a0000001 --json")] {
        assert_eq!(findings(&[ran.ok().out]).len(), 150);
    }
    reader.run("ccread a0000001").ok().says("note: that was one page");
}

#[test]
fn a_turn_that_is_longer_than_a_page_comes_in_parts() {
    for flags in ["", " --new"] {
        let home = Home::new();
        let (lane, reader) = (Claude::stopped(&home, 1), Claude::running(&home, 2));
        let words: String = (0..3000).map(|number| format!("FINDING-{number} \u{1b}é ")).collect();
        lane.human("go").reply(&words).reply(&"界".repeat(9000)).reply("FINDING-3000");
        let pages = pages(&reader, &format!("ccread a0000001{flags}"), || {});
        assert_eq!(findings(&pages), Vec::from_iter(0..=3000));
        assert_eq!(pages.concat().matches('界').count(), 9000);
        assert!(pages[0].contains("[continues]") && pages[1].contains("assistant: [continued]"));
    }
}

#[test]
fn a_search_is_paged_though_its_sessions_go_on() {
    let home = Home::new();
    let (lanes, reader) = ([1, 2, 3].map(|number| Claude::stopped(&home, number)), Claude::running(&home, 9));
    for (at, lane) in lanes.iter().enumerate() {
        reply_at_length(lane, at * 50..at * 50 + 50);
    }
    let mut speakers = lanes.iter().cycle();
    let pages =
        pages(&reader, "ccread --all --grep \"finding-|it's\"", || _ = speakers.next().unwrap().reply("it's later"));
    assert!(pages.len() > 3 && pages.iter().all(|page| page.starts_with("a000000")));
    assert_eq!(findings(&pages), Vec::from_iter((100..150).chain(50..100).chain(0..50)));
}

#[test]
fn a_long_list_is_paged() {
    let home = Home::new();
    for number in 0..150 {
        Claude::stopped(&home, number).title(&format!("FINDING-{number}")).human("go");
    }
    let pages = pages(&Claude::running(&home, 200), "ccread --all", || {});
    assert_eq!((pages.len(), findings(&pages).len()), (2, 150));
}

#[test]
fn what_is_cut_is_marked() {
    let home = Home::new();
    let (session, command) = (Claude::stopped(&home, 1), format!("echo {} OSPREY", "word ".repeat(100)));
    session.tool("Bash", json!({"command": command}), "");
    session.human(&format!("<bash-stdout>{}</bash-stdout>", "x".repeat(600)));
    home.run("ccread a0 --tools").ok().says("word … [216 more characters]").says("x… [100 more characters]");
    for flags in ["--width 0", "--json", "--grep osprey"] {
        home.run(&format!("ccread a0 --tools {flags}")).ok().says("word OSPREY");
    }
}

#[test]
fn an_empty_result_is_said() {
    let home = Home::new();
    Claude::stopped(&home, 1).human("go");
    home.run("ccread a0 --new").ok();
    for (line, code, words) in [
        ("a0 --new", 0, "nothing new"),
        ("a0 --grep zebra", 1, "no turn matches"),
        ("a0 --since 2090-01-01", 0, "no turn from that time on"),
        ("--all --grep zebra", 1, "no match in 1 session"),
    ] {
        let ran = home.run(&format!("ccread {line}")).exits(code);
        assert!(ran.out.is_empty() && ran.err.contains(words), "{ran:?}");
    }
}

#[test]
fn a_search_gives_context_tool_calls_and_the_newest_matches() {
    let home = Home::new();
    let (one, other) = (Claude::stopped(&home, 1), Claude::stopped(&home, 2));
    let say = |session: &Claude<'_>, minute: u32, text: &str| {
        let time = format!("2026-07-29T06:{minute:02}:00Z");
        session.record(json!({"type": "user", "timestamp": time, "message": {"content": text}}));
    };
    for (minute, text) in (0..).step_by(2).zip(["a", "lock 1", "b", "c", "d", "lock 3"]) {
        say(&one, minute, text);
    }
    say(&other, 5, "lock 2");
    other.tool("Bash", json!({"command": "flock x"}), "");
    let texts = |line: &str| column(&home.run(&format!("ccread --json {line}")).ok().json(), "text").join(", ");
    assert_eq!(texts("a0000001 --grep lock --context 1"), "a, lock 1, b, d, lock 3");
    assert_eq!(texts("a0000001 --grep lock --context 2 --last 1"), "c, d, lock 3");
    assert_eq!(texts("--all --grep lock --last 2"), "lock 3, lock 2");
    assert_eq!(texts("--all --grep lock --last 1 --context 1"), "d, lock 3");
    assert_eq!(texts("--all --grep flock --tools"), "Bash flock x");
    home.run("ccread --all --grep lock --context 1").ok().says("human (context): d");
}

#[test]
fn doing_gives_the_prompt_the_place_the_subagents_and_the_caller() {
    let home = Home::new();
    let (lane, lead) = (Claude::running(&home, 1), Claude::running(&home, 2));
    lead.human("lead it");
    lane.human("port the cart").tool("Bash", json!({}), &"x".repeat(100_000)).reply("on it");
    for (id, stop) in [("busy", "tool_use"), ("done", "end_turn")] {
        let folder = lane.transcript.with_extension("").join("subagents");
        let reply = json!({"type": "assistant", "message": {"content": "…", "stop_reason": stop}});
        home.write(folder.join(format!("agent-{id}.jsonl")).to_str().unwrap(), format!("{reply}\n"));
        home.write(
            folder.join(format!("agent-{id}.meta.json")).to_str().unwrap(),
            json!({"description": id}).to_string(),
        );
    }
    let shown = lead.run("ccread --doing a0000001").ok().out;
    assert_eq!(
        shown.split_once('\n').unwrap().1,
        "  in: ~/proj\n  asked: port the cart\n  said: on it\n  subagents: busy\n"
    );
    lead.run("ccread --doing").ok().says("\"lead it\"  <- you");
    let row = lead.run("ccread a0000001 --doing --json").ok();
    assert_eq!(["prompt", "subagents", "you"].map(|name| row.field(name)), ["port the cart", r#"["busy"]"#, "false"]);
}
