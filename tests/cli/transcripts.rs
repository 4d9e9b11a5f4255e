//! Real and awkward transcripts of every agent, checked against their raw records.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::claude::Claude;
use crate::util::*;

fn fixtures(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(relative)
}

fn turns(home: &Home, id: &str) -> Vec<(String, String)> {
    let lines = home.run(&format!("ccread {id} --json")).ok().json();
    column(&lines, "role").into_iter().zip(column(&lines, "text")).collect()
}

fn said(home: &Home, id: &str, role: &str) -> Vec<String> {
    turns(home, id).into_iter().filter(|(own, _)| own == role).map(|(_, text)| text).collect()
}

#[test]
fn awkward_files_read_as_expected() {
    let home = Home::new();
    home.copy(&fixtures("awkward"), ".claude");
    let expected: Value = serde_json::from_str(&home.read(".claude/expected.json")).unwrap();
    let list = home.run("ccread --json").ok().json();
    assert_eq!(list.len(), expected.as_object().unwrap().len());
    for row in list {
        let (id, case) = (row["id"].as_str().unwrap(), &expected[row["id"].as_str().unwrap()]);
        assert_eq!(json!(turns(&home, id)), case["turns"], "{case}");
        let ran = home.run(&format!("ccread {id} --json"));
        assert_eq!(ran.err.contains("damaged"), case["warns"] == true, "{case}");
        let abandoned: Vec<Value> =
            ran.json().into_iter().filter(|turn| turn["abandoned"] == true).map(|turn| turn["text"].clone()).collect();
        assert_eq!(abandoned, case["abandoned"].as_array().cloned().unwrap_or_default());
        for field in ["title", "last_active", "copies", "cwd"].into_iter().filter(|field| !case[field].is_null()) {
            assert_eq!(row[field], case[field], "{case}");
        }
    }
}

/// A home with every recorded session in its agent's usual place.
fn recorded() -> Home {
    let home = Home::new();
    for scenario in fs::read_dir(fixtures("recorded/claude-code")).unwrap() {
        home.copy(&scenario.unwrap().path(), ".claude/projects");
    }
    for (agent, folder) in [("codex", ".codex"), ("pi", ".pi/agent"), ("gemini", ".gemini"), ("copilot", ".copilot")] {
        home.copy(&fixtures("recorded").join(agent), folder);
    }
    let database = rusqlite::Connection::open(home.write(".local/share/opencode/opencode.db", "")).unwrap();
    for line in json_lines(&fs::read_to_string(fixtures("recorded/opencode/rows.jsonl")).unwrap()) {
        let (table, row) = (line["table"].as_str().unwrap(), line["row"].as_object().unwrap());
        let columns = row.keys().cloned().collect::<Vec<_>>().join(",");
        let values = row.keys().map(|key| format!("?1 ->> '{key}'")).collect::<Vec<_>>().join(",");
        database.execute(&format!("CREATE TABLE IF NOT EXISTS {table} ({columns})"), []).unwrap();
        database
            .execute(&format!("INSERT INTO {table} ({columns}) VALUES ({values})"), [line["row"].to_string()])
            .unwrap();
    }
    home
}

/// What the model said according to the raw records, found without ccmail's parsers.
fn raw_replies(agent: &str, path: &str) -> Vec<String> {
    let blocks = |content: &Value| {
        content
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|block| block["text"].as_str())
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let one = |text: &Value| text.as_str().into_iter().map(str::to_owned).collect();
    let mut ids = std::collections::HashSet::new();
    let replies = json_lines(&fs::read_to_string(path).unwrap()).into_iter().flat_map(|record| {
        let item = if record["payload"].is_object() { &record["payload"] } else { &record };
        match agent {
            "claude"
                if record["type"] == "assistant"
                    && record["message"]["model"] != "<synthetic>"
                    && record["isSidechain"] != true =>
            {
                blocks(&record["message"]["content"])
            }
            "codex" if item["type"] == "message" && item["role"] == "assistant" => blocks(&item["content"]),
            "pi" if record["message"]["role"] == "assistant" => blocks(&record["message"]["content"]),
            "gemini" if record["type"] == "gemini" && record["content"] != "" && ids.insert(record["id"].clone()) => {
                one(&record["content"])
            }
            "copilot" if record["type"] == "assistant.message" => one(&record["data"]["content"]),
            _ => Vec::new(),
        }
    });
    replies.filter(|text| !text.trim().is_empty()).collect()
}

/// How each plan and each question in a tool call starts.
fn raw_proposals(path: &str) -> Vec<String> {
    let pattern = regex::Regex::new(r#""(?:plan|question|message)\\?": ?\\?"([^"\\]+)"#).unwrap();
    pattern.captures_iter(&fs::read_to_string(path).unwrap()).map(|found| found[1].to_owned()).collect()
}

fn assert_matches_raw_records(home: &Home, sessions: usize) {
    let list = home.run("ccread --json").ok();
    assert_eq!((list.json().len(), list.err.as_str()), (sessions, ""));
    for row in list.json().iter().filter(|row| row["agent"] != "opencode") {
        let [id, agent, path] = ["id", "agent", "transcript"].map(|field| row[field].as_str().unwrap());
        let (mut replies, raw) = (said(home, id, "assistant"), raw_replies(agent, path));
        let proposals = raw_proposals(path);
        replies.retain(|text| raw.contains(text) || !proposals.iter().any(|start| text.starts_with(start)));
        assert_eq!(replies, raw, "{path}");
        assert!(row["last_active"].is_string(), "{path}");
        for text in said(home, id, "human") {
            assert!(
                !text.starts_with(['<', '[']) && !text.starts_with("# AGENTS.md") && !text.contains("HOOK-"),
                "{path}: {text}"
            );
        }
    }
}

#[test]
fn recorded_sessions_match_their_raw_records() {
    let home = recorded();
    assert_matches_raw_records(&home, 15);
    let tour = said(&home, "TOR-55", "human");
    for text in ["also check the tests", "Which database? Postgres", "/hello world", "! echo from-bang"] {
        assert!(tour.contains(&text.to_owned()), "{text} is not in {tour:?}");
    }
    assert!(
        said(&home, "9a841c63", "peer")
            .starts_with(&["SOCK1 <b> & Vec<T>\n\n    indented\n/compact @README end".to_owned()])
    );
    assert!(!home.run("ccread 8597cf76").ok().out.contains("LOST"));
    for id in ["01a2ac7b-03ec", "01a2ac7b-2ed6", "ses_d5383", "ef664fa8", "39d71a25"] {
        assert_eq!(said(&home, id, "human").len(), 1, "{id}");
        home.run(&format!("ccread {id} --tools")).ok().says(" tool: ");
    }
    assert_eq!(said(&home, "ses_d5383", "peer"), ["[message from peer] WAKE-26890"]);
    assert_eq!(said(&home, "ses_d5383", "assistant")[0], "ACK: hi");

    let list = home.run("ccread --json").json();
    assert!(list.iter().all(|row| row["cwd"].as_str().unwrap().starts_with("/home/dev/proj")));
    assert_eq!(list.iter().filter(|row| row["title"] == "alpha-lane").count(), 3);
    home.run("ccread").ok().says("01a2ac7b-03ec-76e2").says("01a2ac7b-2ed6-7631").says("worktrees/lane1");
    home.run("ccread TOR-55 --subagent").ok().says("a1b9f5bc964e32b45  check env");
    home.run("ccread TOR-55 --subagent a1b9").ok().says("peer: please @@run s1");
}

/// Other projects' files, which are not in this repository. `.ci/run` says where they are.
#[test]
#[ignore = "needs CCMAIL_PUBLIC_TRANSCRIPTS"]
fn public_sessions_match_their_raw_records() {
    let (home, public) = (Home::new(), PathBuf::from(std::env::var_os("CCMAIL_PUBLIC_TRANSCRIPTS").unwrap()));
    for agent in ["claude", "codex", "pi", "gemini", "copilot"] {
        home.copy(&public.join(agent), &format!(".{agent}"));
    }
    assert_matches_raw_records(&home, 19);
    // One of the files starts in the middle of a turn.
    let ids = column(&home.run("ccread --json").ok().json(), "id");
    assert!(ids.len() > 1, "{ids:?}");
    for id in ids.into_iter().filter(|id| !id.starts_with("65b75cc1")) {
        assert!(!turns(&home, &id).iter().all(|(role, _)| role == "assistant"), "{id} has no prompt");
    }
    assert_eq!(said(&home, "019e5682", "human").iter().filter(|text| text.starts_with("! ")).count(), 2);
    for id in ["019e6d52", "ca28c1ad"] {
        let turns = home.run(&format!("ccread {id} --json")).json();
        let abandoned: Vec<_> = turns.iter().filter(|turn| turn["abandoned"] == true).collect();
        assert!(abandoned.len() == 2 && abandoned[0]["role"] == "human", "{id}: {turns:#?}");
    }
}

#[test]
fn each_agents_home_variable_is_honoured() {
    let home = recorded();
    home.sh("mkdir moved && mv .codex .pi/agent .gemini .copilot .local/share moved").ok();
    let variables = [
        ("CODEX_HOME", "moved/.codex"),
        ("PI_CODING_AGENT_DIR", "moved/agent"),
        ("GEMINI_CLI_HOME", "moved"),
        ("COPILOT_HOME", "moved/.copilot"),
        ("XDG_DATA_HOME", "moved/share"),
    ];
    assert_eq!(home.run("ccread --json").json().len(), 6);
    assert_eq!(home.cmd("ccread --json").envs(variables).run().json().len(), 15);
}

#[test]
fn a_compressed_rollout_reads_as_the_plain_one_does() {
    let (home, id) = (recorded(), "01a2ac6f-ee30-7850-a9c3-4f869d470862");
    let (plain, path) =
        (turns(&home, id), format!(".codex/sessions/2026/12/25/rollout-2026-12-25T09-02-26-{id}.jsonl"));
    let compressed =
        ruzstd::encoding::compress_to_vec(home.read(&path).as_bytes(), ruzstd::encoding::CompressionLevel::Fastest);
    fs::remove_file(home.path(&path)).unwrap();
    home.write(&format!("{path}.zst"), compressed);
    assert!(plain.len() > 5 && turns(&home, id) == plain);
}

#[test]
fn a_fifteen_megabyte_line_costs_nothing() {
    let home = Home::new();
    let session = Claude::stopped(&home, 1);
    session
        .human("before")
        .tool("Read", json!({}), &"x".repeat(15 << 20))
        .title("Buried")
        .reply(&"y".repeat(100_000))
        .human("after");
    assert_eq!(said(&home, "Buried", "human"), ["before", "after"]);
    assert_eq!(home.run("ccread Buried --last 3 --json").ok().field("text"), "before");
}

#[test]
fn cursor_reads_as_third_parties_describe_it_and_an_unknown_shape_says_so() {
    let home = Home::new();
    let line =
        |role, text| json!({"role": role, "message": {"content": [{"type": "text", "text": text}]}}).to_string() + "\n";
    home.write(
        ".cursor/projects/p/agent-transcripts/cursor1/cursor1.jsonl",
        line("user", "<rules>x</rules><user_query>\nhi\n</user_query>") + &line("assistant", "hello"),
    );
    assert_eq!(json!(turns(&home, "cursor1")), json!([["human", "hi"], ["assistant", "hello"]]));
    for content in ["{\"speaker\":\"me\"}\n", "plain text"] {
        home.write(".claude/projects/p/strange.jsonl", content);
        home.run("ccread strange").exits(1).says("not in a format");
    }
}

#[test]
fn mutated_and_cut_files_never_panic() {
    let (home, mut dice) = (recorded(), Dice(3));
    let files: Vec<(String, Vec<u8>)> = home
        .sh("find . -type f")
        .out
        .lines()
        .map(|path| (path.to_owned(), fs::read(home.path(path)).unwrap()))
        .collect();
    let ids = column(&home.run("ccread --json").ok().json(), "id");
    assert!(ids.len() >= 15 && files.len() >= 15, "{ids:?}");
    let splinters: [&[u8]; 10] =
        [b"\n", b"\0", b"\xff", b"\"", b"\\ud83d", b"null", b"[]", b"}", b"\xe4\xb8", b"99999999999999999999"];
    for round in 0..12 {
        for (path, original) in &files {
            let mut bytes = original.clone();
            for _ in 0..1 + original.len() / 2000 {
                let at = dice.below(bytes.len());
                bytes.splice(
                    at..bytes.len().min(at + dice.below(12)),
                    splinters[dice.below(splinters.len())].iter().copied(),
                );
            }
            bytes.truncate(bytes.len() - dice.below(bytes.len() / 2) * (round % 2));
            home.write(path, bytes);
        }
        let lines = ids.iter().map(|id| format!("ccread {id} --tools --last {}", 1 + round * 9));
        for line in lines
            .chain(["ccread --doing --since 2020-01-01", "ccread --all --grep e", "ccread --pr 1"].map(str::to_owned))
        {
            let ran = home.run(&line);
            assert!(matches!(ran.code, 0 | 1), "round {round}, {line}: {ran:?}");
        }
    }
}
