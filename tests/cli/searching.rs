//! A list and a search say the same with the cache as without it, whatever happens to the files in between.

use std::fs;

use crate::claude::Claude;
use crate::util::*;

const SESSIONS: u32 = 40;

fn word(dice: &mut Dice) -> String {
    let syllables = ["ka", "Lo", "mi", "ſu", "Ré", "σα", "to", "ne"];
    (0..3).map(|_| syllables[dice.below(syllables.len())]).collect()
}

fn speak(session: &Claude<'_>, dice: &mut Dice) {
    session.human(&format!("{} {}", word(dice), word(dice))).reply(&word(dice));
    if dice.below(3) == 0 {
        session.title(&word(dice));
    }
}

/// Makes a transcript grow, shrink, vanish, or change with its length and its time as they were.
fn upset(session: &Claude<'_>, dice: &mut Dice) {
    let (path, text) = (&session.transcript, fs::read_to_string(&session.transcript).unwrap_or_default());
    match dice.below(6) {
        _ if !path.exists() => fs::write(path, "").map(|()| speak(session, dice)).unwrap(),
        0 => fs::write(path, &text[..text.floor_char_boundary(dice.below(text.len()))]).unwrap(),
        1 if dice.below(4) == 0 => fs::remove_file(path).unwrap(),
        2 => {
            let modified = path.metadata().unwrap().modified().unwrap();
            fs::write(path, text.replace("ka", "ne").replace("mi", "to")).unwrap();
            fs::File::open(path).unwrap().set_modified(modified).unwrap();
        }
        _ => speak(session, dice),
    }
}

fn damage(home: &Home, dice: &mut Dice) {
    let path = home.path([".cache/ccmail/heads", ".cache/ccmail/sieves"][dice.below(2)]);
    if let Some(mut bytes) = fs::read(&path).ok().filter(|bytes| !bytes.is_empty()) {
        let at = dice.below(bytes.len());
        bytes[at..].iter_mut().take(40).for_each(|byte| *byte = 0);
        fs::write(path, bytes).unwrap();
    }
}

#[test]
fn the_cache_never_changes_a_result() {
    let (home, mut dice, mut matches) = (Home::new(), Dice(1), 0);
    let sessions: Vec<Claude<'_>> = (0..SESSIONS).map(|number| Claude::stopped(&home, number)).collect();
    sessions.iter().for_each(|session| (0..4).for_each(|_| speak(session, &mut dice)));
    let nowhere = home.write("not-a-folder", "");
    for round in 0..40 {
        let (one, other) = (word(&mut dice), word(&mut dice));
        let patterns = [one.clone(), one.to_uppercase(), format!("{one}|{other}"), format!(r"\b{one}.*(ka)?lo")];
        let searches = patterns.map(|pattern| format!("ccread --json --all --grep {pattern}"));
        for line in searches.iter().map(String::as_str).chain(["ccread --json"]) {
            let both = at_once([None, Some(("XDG_CACHE_HOME", &nowhere))], |cache| home.cmd(line).envs(cache).run());
            let (cached, plain) = (&both[0], &both[1]);
            assert_eq!(
                (cached.code, &cached.out, &cached.err),
                (plain.code, &plain.out, &plain.err),
                "round {round}: {line}"
            );
            matches += usize::from(cached.code == 0);
        }
        assert!(round > 0 || home.path(".cache/ccmail/heads").exists() && home.path(".cache/ccmail/sieves").exists());
        for _ in 0..[1, 3, 30][dice.below(3)] {
            upset(&sessions[dice.below(sessions.len())], &mut dice);
        }
        if dice.below(4) == 0 {
            damage(&home, &mut dice);
        }
    }
    assert!((80..190).contains(&matches), "{matches} of 200 found something");
}

#[test]
fn a_deleted_transcript_leaves_nothing_in_the_cache() {
    let home = Home::new();
    let sessions: Vec<Claude<'_>> = (0..SESSIONS).map(|number| Claude::stopped(&home, number)).collect();
    sessions.iter().for_each(|session| _ = session.human("hello"));
    sessions[0].title("Takeover");
    home.run("ccread --all --grep hello").ok();
    home.sh("grep -q Takeover .cache/ccmail/heads").ok();
    fs::remove_file(&sessions[0].transcript).unwrap();
    home.run("ccread").ok();
    home.sh("grep -r Takeover .cache").exits(1);
}
