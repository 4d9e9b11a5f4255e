//! What a release left in one or two homes, as a file that means the same on any machine and on any day.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::util::*;

/// How old a fixture is when a test starts on it.
const AGE: Duration = Duration::from_secs(60);

/// By their paths in the home.
pub type Files = BTreeMap<String, Content>;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Content {
    Folder,
    Text(String),
    Bytes { base64: String },
}

impl Content {
    fn of(path: &Path) -> Content {
        match path.is_file().then(|| String::from_utf8(fs::read(path).unwrap())) {
            None => Content::Folder,
            Some(Ok(text)) => Content::Text(text),
            Some(Err(other)) => Content::Bytes { base64: STANDARD.encode(other.as_bytes()) },
        }
    }

    fn write(&self, path: &Path) {
        let bytes = match self {
            Content::Folder => return fs::DirBuilder::new().recursive(true).mode(0o700).create(path).unwrap(),
            Content::Text(text) => text.clone().into_bytes(),
            Content::Bytes { base64 } => STANDARD.decode(base64).unwrap(),
        };
        // A file that is there already keeps its mode.
        let mut file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path).unwrap();
        file.write_all(&bytes).unwrap();
        file.set_modified(SystemTime::now() - AGE).unwrap();
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fixture {
    /// In milliseconds since the epoch.
    written_at: u64,
    /// What the release itself said of these files.
    said: Value,
    homes: Vec<Files>,
}

fn path_of(release: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/released/{release}/{name}.json"))
}

/// Each placeholder, and what it stands for in `homes`.
fn placeholders(homes: &[&Home]) -> Vec<(String, String)> {
    homes.iter().enumerate().map(|(at, home)| (format!("@HOME{at}@"), home.path("").display().to_string())).collect()
}

/// The files of `home`, without those of the test itself, of its stand-in clients, and of caches.
pub fn files_of(home: &Home) -> Files {
    let left_out = "bin logs proj cut .cache .claude/projects .claude/sessions";
    let pruning: String = left_out.split(' ').map(|path| format!("-path ./{path} -prune -o ")).collect();
    let paths = home.sh(&format!(r"find . -mindepth 1 {pruning} \( -type f -o -type d \) -printf '%P\n'")).ok().out;
    paths.lines().map(|path| (path.to_owned(), Content::of(&home.path(path)))).collect()
}

/// Writes a new fixture. `files` are those of each of `homes`.
pub fn save(release: &str, name: &str, homes: &[&Home], files: Vec<Files>, said: Value) {
    let fixture = Fixture { written_at: mailbox_core::time::now(), said, homes: files };
    let text = serde_json::to_string_pretty(&fixture).unwrap() + "\n";
    let text = placeholders(homes).iter().fold(text, |text, (placeholder, own)| text.replace(own, placeholder));
    let path = path_of(release, name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::File::create_new(path).unwrap().write_all(text.as_bytes()).unwrap();
}

/// Puts a fixture into `homes`, and sets their clocks to [`AGE`] after it was written. Returns what the release said.
pub fn restore(release: &str, name: &str, homes: &[&Home]) -> Value {
    // A test's output is shown only if it fails.
    eprintln!("{name}, as {release} wrote it");
    let text = fs::read_to_string(path_of(release, name)).unwrap();
    let text = placeholders(homes).iter().fold(text, |text, (placeholder, own)| text.replace(placeholder, own));
    let fixture: Fixture = serde_json::from_str(&text).unwrap();
    assert_eq!(fixture.homes.len(), homes.len());
    for (home, files) in homes.iter().zip(&fixture.homes) {
        files.iter().for_each(|(path, content)| content.write(&home.path(path)));
        home.set_clock(fixture.written_at + AGE.as_millis() as u64);
    }
    fixture.said
}
