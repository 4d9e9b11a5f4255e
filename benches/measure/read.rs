//! A thousand sessions and a gigabyte, beside rg.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::json;

use crate::bench::*;

const SESSIONS: usize = 1000;
const VOCABULARY: usize = 30_000;

const RARE_WORDS: usize = 20;

/// A made-up word, in which letters are about as common as they are in English.
fn word(dice: &mut Dice, length: usize) -> String {
    const LETTERS: &[u8] =
        b"eeeeeeeeeeeetttttttttaaaaaaaaoooooooiiiiiiinnnnnnnsssssshhhhhhrrrrrrddddllllcccuuummwwffggyyppbvkjxqz";
    (0..length).map(|_| LETTERS[dice.below(LETTERS.len())] as char).collect()
}

/// Words of two to ten letters. The common ones are the shorter.
static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut dice = Dice(7);
    let of_rank = |rank: usize| {
        let length = 2 + rank.max(1).ilog2() as usize / 3 + dice.below(5);
        word(&mut dice, length)
    };
    (0..VOCABULARY).map(of_rank).collect()
});

/// Words of four to twelve letters that are part of no other. Session `50 * N + 1` has word `N`.
static RARE: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut dice = Dice(11);
    let is_rare = |rare: &String| !WORDS.iter().any(|word| word.contains(rare.as_str()));
    let rare = |number| std::iter::repeat_with(|| word(&mut dice, 4 + number % 9)).find(is_rare).unwrap();
    (0..RARE_WORDS).map(rare).collect()
});

/// Ranks in proportion to how often their words are used, by Zipf's law.
static URN: LazyLock<Vec<u16>> = LazyLock::new(|| {
    (0..VOCABULARY).flat_map(|rank| std::iter::repeat_n(rank as u16, VOCABULARY / (rank + 1))).collect()
});

fn id(number: usize) -> String {
    format!("{:08x}-0000-4000-8000-{number:012x}", (number as u32).wrapping_mul(2_654_435_761))
}

/// Writes a Claude Code transcript in which prose is about 2% of the bytes. Session 500 has the rare word.
fn transcript(home: &Home, number: usize, bytes: usize) -> PathBuf {
    let mut dice = Dice(number + 1);
    let mut text = |count: usize, separator: &str| {
        let mut word = || WORDS[URN[dice.below(URN.len())] as usize].as_str();
        (0..count / 8).map(|_| [(); 8].map(|()| word()).join(" ")).collect::<Vec<_>>().join(separator)
    };
    let path = home.path(&format!(".claude/projects/-work-repo{}/{}.jsonl", number % 50, id(number)));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let (mut file, mut written, mut step) = (BufWriter::new(File::create(&path).unwrap()), 0, 0);
    while written < bytes {
        let (output, call) = (text(if step % 9 == 0 { 3200 } else { 240 }, "\";\n    "), format!("toolu_{step:024}"));
        let said = match (step, number, RARE.get(number / 50)) {
            (7, 500, _) => text(40, ". ") + " Zanzibar",
            (7, _, Some(rare)) if number % 50 == 1 => format!("{} {rare}", text(40, ". ")),
            _ => text(40, ". "),
        };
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

/// Most sessions are small and a few are large. Returns their megabytes.
fn fill(home: &Home, count: usize) -> f64 {
    let numbers: Vec<usize> = (0..count).collect();
    let write = |&number: &usize| transcript(home, number, if number % 20 == 0 { 12_000_000 } else { 420_000 });
    let files = session_core::parallel::map(&numbers, write);
    time(&mut home.cmd("sync"));
    files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() as f64 / 1e6
}

const SEARCH: &str = "ccread --all --grep zanzibar";

pub fn run() {
    let home = Home::new();
    figure("1,000 sessions", fill(&home, SESSIONS), "MB");
    let first_run = |_| {
        let _ = fs::remove_dir_all(home.path(".cache"));
        time(&mut home.cmd(SEARCH))
    };
    let first_run = median((0..3).map(first_run).collect());
    assert!(home.output(&mut home.cmd(SEARCH)).contains(&id(500)[..8]));
    let _watcher = home.watch(&format!("{} --json", id(55)));
    let names = ["rg -i -l zanzibar .claude/projects", SEARCH, "ccread", "ccsend TOR-55 hello"];
    let times @ [rg, ..] = race(15, names.map(|line| home.cmd(line)));
    figure(names[0], rg, "ms");
    for (name, time) in names.iter().zip(times).skip(1) {
        figure(name, time, "ms");
        target("  times faster than rg", rg / time, 10.0..);
    }
    figure("the first search, which builds the cache", first_run, "ms");
    target("  times rg's time", first_run / rg, ..=10.0);
    let [unsifted] = race(15, [home.cmd("ccread --all --grep zan.iba.")]);
    figure("a search for a pattern that no sieve rules out", unsifted, "ms");
    figure("  times faster than rg for the word", rg / unsifted, "");
    rare_words(&home);
    large(&home);
}

fn rare_words(home: &Home) {
    let ratio = |(number, word): (usize, &String)| {
        let lines = [format!("rg -i -l {word} .claude/projects"), format!("ccread --all --grep {word}")];
        let found = home.output(&mut home.cmd(&lines[1]));
        assert!(found.starts_with(&id(50 * number + 1)[..8]) && found.lines().count() == 2, "{word}: {found}");
        let [rg, own] = race(7, lines.map(|line| home.cmd(&line)));
        figure(&format!("{word}: {own:.1} ms, times faster than rg"), rg / own, "");
        rg / own
    };
    let ratios: Vec<f64> = RARE.iter().enumerate().map(ratio).collect();
    target("the worst of twenty rare words", ratios.iter().copied().fold(f64::INFINITY, f64::min), 6.0..);
    target("their median", median(ratios), 10.0..);
}

/// Ten times the sessions, each with words of its own.
pub fn many() {
    let homes = [Home::new(), Home::new()];
    fill(&homes[0], SESSIONS);
    figure("10,000 sessions", fill(&homes[1], 10 * SESSIONS), "MB");
    target("peak MB of the first search", peak(&homes[1], SEARCH), ..100.0);
    let [few, many] = race(15, homes.each_ref().map(|home| home.cmd(SEARCH)));
    figure("the search", many, "ms");
    target("  times that of 1,000 sessions", many / few, ..=12.0);
    target("  its peak MB", peak(&homes[1], SEARCH), ..100.0);
    target("peak MB of a search that matches every turn", peak(&homes[1], "ccread --all --grep e"), ..100.0);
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
