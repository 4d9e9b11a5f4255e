//! A checkpoint at every commit of a long session.

use std::fs;
use std::io::Write;

use serde_json::json;

use crate::bench::*;

const COMMITS: usize = 200;
const TURNS_A_COMMIT: usize = 20;
const ROUNDS: usize = 5;
const ID: &str = "a0000001-0000-4000-8000-000000000001";

pub fn run() {
    let (home, mut dice) = (Home::new(), Dice(1));
    fs::write(home.path(".gitconfig"), "[user]\nname = dev\nemail = dev@example.com\n").unwrap();
    fs::create_dir_all(home.path(".claude/projects/-proj")).unwrap();
    let mut transcript = fs::File::create(home.path(&format!(".claude/projects/-proj/{ID}.jsonl"))).unwrap();
    let checkpoint = |repository: &str| {
        time(&mut home.sh(&format!("git init -q {repository} && git -C {repository} commit -q --allow-empty -m x")));
        time(home.cmd(&format!("ccmail checkpoint {ID} --allow-foreign-session")).current_dir(home.path(repository)))
    };
    for commit in 1..=COMMITS {
        for role in ["user", "assistant"].repeat(TURNS_A_COMMIT / 2) {
            let text: String = (0..80).map(|_| format!("word{} ", dice.below(5000))).collect();
            let now = engine::wording::rfc3339(mailbox_core::time::now());
            writeln!(transcript, "{}", json!({"type": role, "timestamp": now, "message": {"content": text}})).unwrap();
        }
        if commit < COMMITS {
            checkpoint("old");
        }
    }
    let round = |number| {
        time(&mut home.cmd(&format!("cp -a old copy{number}")));
        [checkpoint(&format!("fresh{number}")), checkpoint(&format!("copy{number}"))]
    };
    let rounds: Vec<[f64; 2]> = (0..ROUNDS).map(round).collect();
    let [first, last] = [0, 1].map(|at| median(rounds.iter().map(|round| round[at]).collect()));
    figure("4,000 turns as a repository's first checkpoint", first, "ms");
    figure("as its 200th", last, "ms");
    target("  times the first", last / first, ..=3.0);
}
