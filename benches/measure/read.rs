//! A thousand sessions and a gigabyte, beside rg and csift.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::bench::*;

const SESSIONS: usize = 1000;
const WORDS: &str = "the build fails when parser reads a token from cache and we should retry with new schema because tests pass \
    on main but lock order differs so I will check migration then update handler for each request in queue";

fn id(number: usize) -> String {
    format!("{:08x}-0000-4000-8000-{number:012x}", (number as u32).wrapping_mul(2_654_435_761))
}

/// Writes a Claude Code transcript in which prose is about 2% of the bytes. Session 500 has the rare word.
fn transcript(home: &Home, number: usize, bytes: usize) -> PathBuf {
    let (words, mut dice): (Vec<&str>, _) = (WORDS.split_whitespace().collect(), number + 1);
    let mut text = |count: usize, separator: &str| {
        let mut word = || {
            dice = dice.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            words[(dice >> 33) % words.len()]
        };
        (0..count / 8).map(|_| [(); 8].map(|()| word()).join(" ")).collect::<Vec<_>>().join(separator)
    };
    let path = home.path(&format!(".claude/projects/-work-repo{}/{}.jsonl", number % 50, id(number)));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let (mut file, mut written, mut step) = (BufWriter::new(File::create(&path).unwrap()), 0, 0);
    while written < bytes {
        let (output, call) = (text(if step % 9 == 0 { 3200 } else { 240 }, "\";\n    "), format!("toolu_{step:024}"));
        let said = text(40, ". ") + if number == 500 && step == 7 { " Zanzibar" } else { "" };
        let assistant = |block| json!({"message": {"id": format!("msg_{step:024}"), "type": "message", "role": "assistant", "model": "model", "content": [block], "usage": {"input_tokens": 9, "output_tokens": 9}}, "type": "assistant"});
        let records = [
            (step % 10 == 0).then(|| json!({"type": "user", "message": {"role": "user", "content": text(24, " ")}})),
            (step % 10 == 0).then(|| json!({"type": "custom-title", "customTitle": format!("Plan TOR-{number}")})),
            Some(assistant(json!({"type": "text", "text": said}))),
            Some(assistant(
                json!({"type": "tool_use", "id": call, "name": "Bash", "input": {"command": text(16, " | ")}}),
            )),
            Some(
                json!({"type": "user", "message": {"role": "user", "content": [{"tool_use_id": call, "type": "tool_result", "content": output}]}, "toolUseResult": {"stdout": output, "stderr": ""}}),
            ),
        ];
        for mut record in records.into_iter().flatten() {
            if record["message"].is_object() {
                let common = json!({"parentUuid": id(written), "isSidechain": false, "timestamp": "2026-03-02T10:00:01.000Z", "cwd": format!("/work/repo{}", number % 50), "sessionId": id(number), "version": "2.1.358", "gitBranch": "main"});
                written += record.to_string().len() + 290;
                record.as_object_mut().unwrap().extend(
                    common.as_object().unwrap().clone().into_iter().chain([("uuid".to_owned(), json!(id(written)))]),
                );
            }
            writeln!(file, "{record}").unwrap();
        }
        step += 1;
    }
    path
}

pub fn run() {
    let home = Home::new();
    // Most sessions are small and a few are large.
    let files: Vec<PathBuf> = (0..SESSIONS)
        .map(|number| transcript(&home, number, if number % 20 == 0 { 12_000_000 } else { 420_000 }))
        .collect();
    time(&mut home.cmd("sync"));
    figure("1,000 sessions", files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() as f64 / 1e6, "MB");
    let rg = || home.cmd("rg -i -l zanzibar .claude/projects");
    let build = |_| {
        let _ = fs::remove_dir_all(home.path(".cache"));
        time(&mut home.cmd("ccread"))
    };
    let build = median((0..5).map(build).collect());
    assert!(home.output(&mut home.cmd("ccread --all --grep zanzibar")).contains(&id(500)[..8]));
    let _watcher = home.watch(&format!("{} --json", id(55)));
    let [rg, csift, grep, list, by_title] = race(
        15,
        [
            rg(),
            home.cmd("csift search zanzibar"),
            home.cmd("ccread --all --grep zanzibar"),
            home.cmd("ccread"),
            home.cmd("ccsend TOR-55 hello"),
        ],
    );
    for (what, value) in [
        ("rg -i -l", rg),
        ("csift search", csift),
        ("ccread --all --grep", grep),
        ("ccread, the list", list),
        ("ccsend by title", by_title),
        ("building the cache", build),
    ] {
        figure(what, value, "ms");
    }
    target("--all --grep, times faster than rg", rg / grep, 3.0..);
    target("the list, as a share of rg's time", list / rg, ..=0.25);
    target("a send by title, as a share of rg's time", by_title / rg, ..=0.25);
    target("building the cache, times rg's time", build / rg, ..=10.0);
    large(&home);
    memory(&home, &files);
}

/// What must not grow with a transcript.
fn large(home: &Home) {
    let (bare, big) = (Home::new(), transcript(home, SESSIONS, 200_000_000));
    time(&mut home.cmd("sync"));
    let _watchers = [&bare, home].map(|home| home.watch(&format!("{} --json", id(7))));
    let send = |home: &Home| {
        fs::create_dir_all(home.path(".config/ccmail"))
            .and_then(|()| fs::write(home.path(".config/ccmail/config.toml"), "rate_messages = 1000"))
            .unwrap();
        let mut command = home.cmd(&format!("ccsend {} hello", id(7)));
        command.env("CLAUDE_CODE_SESSION_ID", id(SESSIONS));
        command
    };
    let [without, with] = race(200, [send(&bare), send(home)]);
    figure("a session's send by full id, with no transcripts", without, "ms");
    target("from a session with 200 MB, times that", with / without, ..=1.5);
    let [small, large] = race(50, [1, SESSIONS].map(|number| home.cmd(&format!("ccread {} --last 20", id(number)))));
    figure("--last 20 of 0.4 MB", small, "ms");
    target("of 200 MB, times that", large / small, ..=1.5);
    figure("peak memory to read all of the 200 MB", peak(home, &format!("ccread {}", id(SESSIONS))), "MB");
    fs::remove_file(big).unwrap();
}

fn peak(home: &Home, line: &str) -> f64 {
    time(&mut home.cmd(&format!("time -f %M -o peak {line}")));
    fs::read_to_string(home.path("peak")).unwrap().trim().parse::<f64>().unwrap() / 1024.0
}

/// Ten times the size. Each file gets nine more names, each a session of its own, which spares the disk.
fn memory(home: &Home, files: &[PathBuf]) {
    let beside = |file: &Path, number| file.with_file_name(format!("{}.jsonl", id(number)));
    (2 * SESSIONS..11 * SESSIONS).for_each(|number| {
        fs::hard_link(&files[number % SESSIONS], beside(&files[number % SESSIONS], number)).unwrap()
    });
    target("peak MB at 10 GB: building the cache", peak(home, "ccread"), ..100.0);
    target("peak MB at 10 GB: a search for a rare word", peak(home, "ccread --all --grep zanzibar"), ..100.0);
    target("peak MB at 10 GB: a search that matches every turn", peak(home, "ccread --all --grep e"), ..100.0);
}
