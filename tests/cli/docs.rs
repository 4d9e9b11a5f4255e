//! The docs and skills say what the binaries do.

use std::fs;
use std::path::{Path, PathBuf};

use crate::util::*;

fn project(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

fn read(relative: &str) -> String {
    fs::read_to_string(project(relative)).unwrap()
}

/// The words that run `command`, and each command below it.
fn with_subcommands(command: &clap::Command) -> Vec<String> {
    let (name, shown) = (command.get_name(), command.get_subcommands().filter(|sub| !sub.is_hide_set()));
    let below = shown.flat_map(with_subcommands).map(|words| format!("{name} {words}"));
    std::iter::once(name.to_owned()).chain(below).collect()
}

/// To rewrite the page, run this with `UPDATE_DOCS=1`.
#[test]
fn the_command_reference_is_the_help() {
    let (home, mut page) = (Home::new(), "# Commands\n\nThis page is generated from `--help`. [The reference](reference.md) has the output formats and limits.\n".to_owned());
    for command in ccmail::cli::commands() {
        for line in with_subcommands(&command) {
            let help = home.run(&format!("{line} --help")).ok().out;
            page += &format!(
                "\n## {line}\n\n```text\n{}```\n",
                help.lines().map(|line| line.trim_end().to_owned() + "\n").collect::<String>()
            );
        }
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(project("docs/commands.md"), &page).unwrap();
    }
    assert!(read("docs/commands.md") == page, "docs/commands.md is out of date: run the tests with UPDATE_DOCS=1");
}

/// The words of each of our commands in a page's inline code and shell blocks.
fn commands_in(page: &str) -> Vec<Vec<String>> {
    let blocks = page.split("```").enumerate();
    let code = blocks.flat_map(|(at, text)| {
        if at % 2 == 0 {
            text.split('`').skip(1).step_by(2).collect()
        } else {
            text.strip_prefix("sh").map_or(Vec::new(), |block| block.lines().collect())
        }
    });
    let (start, word) = (
        regex::Regex::new(r"(?:^\s*|\| |\$\(|&& )(cc(?:send|arm|read|mail) .*)").unwrap(),
        regex::Regex::new(r#""[^"]*"|\S+"#).unwrap(),
    );
    let fill = |word: &str| match word {
        "MESSAGE" | "ID" => "k7q2m9x4ab".to_owned(),
        "N" => "2".to_owned(),
        word => word.trim_end_matches(')').trim_matches('"').to_owned(),
    };
    let words = |line: &str| {
        word.find_iter(line)
            .map(|word| word.as_str())
            .take_while(|word| !word.starts_with(['#', '<', '>', '|', '&']))
            .map(fill)
            .collect()
    };
    code.filter_map(|line| Some(words(start.captures(line)?.get(1)?.as_str()))).collect()
}

#[test]
fn every_command_in_the_skills_the_readme_and_the_guide_parses() {
    for (page, at_least) in [
        ("skills/arm-inbox/SKILL.md", 6),
        ("skills/working-with-other-sessions/SKILL.md", 18),
        ("README.md", 6),
        ("docs/guide.md", 40),
        ("docs/links.md", 20),
        ("docs/reading.md", 3),
        ("docs/install.md", 3),
    ] {
        let commands = commands_in(&read(page));
        assert!(commands.len() >= at_least, "{page} has only {}", commands.len());
        for words in commands {
            let command = ccmail::cli::commands().into_iter().find(|command| command.get_name() == words[0]).unwrap();
            command.try_get_matches_from(&words).unwrap_or_else(|error| panic!("{page}: {words:?}: {error}"));
        }
    }
}

#[test]
fn the_tested_versions_are_the_pinned_ones() {
    let pinned: serde_json::Value = serde_json::from_str(&read("tests/live/package.json")).unwrap();
    for version in pinned["dependencies"].as_object().unwrap().values().map(|version| version.as_str().unwrap()) {
        let is_tested = agents::INSTALLERS.iter().any(|installer| installer.tested_version() == Some(version));
        assert!(read("docs/agents.md").contains(version) && is_tested, "{version}");
    }
}

#[test]
fn the_documented_settings_are_the_defaults() {
    let (home, reference) = (Home::new(), read("docs/reference.md"));
    let example = home.write("config.toml", reference.split("```toml").nth(1).unwrap().split("```").next().unwrap());
    assert_eq!(engine::settings::Settings::load(&example).unwrap(), engine::settings::Settings::default());
}
