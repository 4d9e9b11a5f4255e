//! `ccmail top`, in a real terminal.

use unicode_width::UnicodeWidthStr;

use crate::claude::Claude;
use crate::util::*;

struct Terminal<'a>(&'a Home);

impl<'a> Terminal<'a> {
    /// Runs `command` at 80×24, and then reports whether the terminal's modes are as they were.
    fn start(home: &'a Home, command: &str) -> Option<Terminal<'a>> {
        if home.sh("command -v tmux").code != 0 {
            assert!(std::env::var_os("CI").is_none(), "CI needs tmux");
            eprintln!("skipped: tmux is not installed");
            return None;
        }
        let script = format!(
            "before=$(stty -g); {command}; echo exit=$?; [ $before = $(stty -g) ] && echo modes-restored; sleep 600"
        );
        let terminal = Terminal(home);
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", &script]);
        Some(terminal)
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        self.0.cmd("tmux -u -f /dev/null -S tmux.sock").env("LANG", "C.UTF-8").args(arguments).run().out
    }

    fn keys(&self, keys: &[&str]) -> &Self {
        self.tmux(&[&["send-keys"], keys].concat());
        self
    }

    #[track_caller]
    fn shows(&self, text: &str) -> String {
        until_some(text, || Some(self.tmux(&["capture-pane", "-p"])).filter(|screen| screen.contains(text)))
    }

    #[track_caller]
    fn assert_restored(&self, exit: &str) {
        assert!(self.shows("modes-restored").contains(exit));
        assert_eq!(self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

/// The cell at which `word` starts, on the line that holds `marker`.
fn cell_of(screen: &str, marker: &str, word: &str) -> usize {
    screen.lines().find(|line| line.contains(marker)).unwrap().split(word).next().unwrap().width()
}

#[test]
fn top_shows_two_hundred_sessions_and_lets_one_read_and_write() {
    let home = Home::new();
    (3..=200).for_each(|number| _ = Claude::stopped(&home, number).title(&format!("lane {number}")).reply("done"));
    let (calm, asking) = (Claude::running(&home, 1), Claude::running(&home, 2));
    calm.title("支払い処理の書き直し 😀 と移行").human("go").reply("移行は完了しました\x1b[2J");
    asking.title("schema").ask("Which one?");
    let watcher = calm.watch();
    let Some(terminal) = Terminal::start(&home, "ccmail top") else { return };

    let screen = terminal.shows("q quit");
    let lines: Vec<&str> = screen.lines().collect();
    assert!(
        lines[0].contains("200 sessions")
            && lines[2].starts_with("! schema")
            && lines[2].contains("Which one?")
            && lines[3].contains("支払い"),
        "{screen}"
    );
    assert_eq!(cell_of(&screen, "支払い", "claude"), cell_of(&screen, "SESSION", "AGENT"));
    terminal.keys(&["End"]).shows("–200 of 200");
    terminal.keys(&["Home", "Down", "Enter"]).shows("移行は完了しました⟨U+001B⟩[2J");
    terminal.keys(&["w", "please rebase 中", "Enter"]).shows("✓ accepted");
    watcher.shows("| please rebase 中\n");

    terminal.keys(&["q"]).shows("MESSAGE");
    home.send(&format!("{} --from CI build-failed", calm.id));
    terminal.shows("build-failed");
    assert!(terminal.keys(&["Tab", "Enter"]).shows("CI → a0000001").contains("Thread"));
    terminal.keys(&["q"]).shows("MESSAGE");
    for (width, height) in [("9", "3"), ("1", "1"), ("160", "50")] {
        terminal.tmux(&["resize-window", "-x", width, "-y", height]);
    }
    let screen = terminal.shows("😀 と移行");
    assert_eq!(cell_of(&screen, "支払い", "claude"), 43);
    terminal.keys(&["q"]).assert_restored("exit=0");
}

#[test]
fn top_restores_the_terminal_on_a_signal_and_needs_one() {
    let home = Home::new();
    home.run("ccmail top").exits(1).says("needs a terminal");
    let Some(terminal) = Terminal::start(&home, "sh -c 'echo $$ >pid; exec ccmail top'") else { return };
    terminal.shows("0 sessions");
    home.sh("kill $(cat pid)").ok();
    terminal.assert_restored("exit=143");
}

#[cfg(debug_assertions)]
#[test]
fn top_restores_the_terminal_on_a_panic() {
    let home = Home::new();
    Terminal::start(&home, "CCMAIL_FAULT=panic:top ccmail top")
        .inspect(|terminal| terminal.assert_restored("exit=101"));
}

#[test]
fn top_ends_with_its_terminal_whether_or_not_it_is_signalled() {
    for start in ["", "setsid -w"].into_iter().take(if cfg!(target_os = "linux") { 2 } else { 1 }) {
        let home = Home::new();
        let command = format!("{start} sh -c 'echo $$ >pid; exec ccmail top'");
        let Some(terminal) = Terminal::start(&home, &command) else { return };
        terminal.shows("0 sessions");
        drop(terminal);
        until("top's end", || home.sh("ps -o state= -p $(cat pid) | grep -v Z").code == 1);
    }
}

/// The command line of `top`, as the session's own shell runs it.
fn top_in(session: &Claude<'_>) -> String {
    format!("CLAUDE_CODE_SESSION_ID={} CLAUDE_PID={} ccmail top", session.id, session.pid())
}

#[test]
fn top_is_no_way_around_the_policy() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    crate::scenes::stopped_by_policy(&session, "refuse");
    let Some(terminal) = Terminal::start(&home, &top_in(&session)) else { return };
    let screens = terminal.shows("refused") + &terminal.keys(&["Tab", "Enter"]).shows("Thread");
    assert!(!screens.contains("secret"), "{screens}");
}

#[test]
fn what_top_showed_its_recipient_cannot_be_cancelled() {
    let home = Home::new();
    let session = Claude::running(&home, 1);
    let id = home.send(&format!("{} --force --from CI hello", session.id));
    let Some(terminal) = Terminal::start(&home, &top_in(&session)) else { return };
    let screens = terminal.shows("CI") + &terminal.keys(&["Tab", "Enter"]).shows("Thread");
    assert!(screens.contains("hello"), "{screens}");
    home.run(&format!("ccmail cancel {id}")).exits(1).says("too late");
}

#[test]
fn the_person_answers_a_question_and_is_told_what_mail_cannot_answer() {
    let home = Home::new();
    let (asker, blocked) = (Claude::running(&home, 1), Claude::running(&home, 2));
    blocked.title("schema").ask("Drop the table?");
    let mut ask = home.spawn(asker.title("api").cmd("ccsend @human --ask").arg("Postgres or SQLite?"));
    let Some(terminal) = Terminal::start(&home, "ccmail top") else { return };
    terminal.shows("[asks you] Postgres");
    terminal.shows("mail cannot answer a dialog: Drop the table?");
    assert!(terminal.keys(&["Down"]).shows("It asks you: Postgres or SQLite?").contains("w answer"));
    terminal.keys(&["w", "SQLite", "Enter"]);
    assert_eq!((ask.wait(), ask.out().trim_end()), (0, "SQLite"));
    until("the alert's end", || !terminal.shows("api").contains("asks you"));
}

/// The first row has to show that question under `alert`, and `ask` has to get what is typed there.
fn assert_w_answers_the_new_question(home: &Home, alert: &str, ask: &mut Running) {
    let Some(terminal) = Terminal::start(home, "ccmail top") else { return };
    let screen = terminal.shows(alert);
    assert!(screen.contains(&format!("{alert} new-question")), "{screen}");
    terminal.keys(&["w", "yes", "Enter"]);
    assert_eq!((ask.wait(), ask.out().trim_end()), (0, "yes"));
}

#[test]
fn the_persons_row_shows_and_answers_the_question_that_is_unread() {
    let home = Home::new();
    home.run("ccsend @human --ask --timeout 1 old-question").exits(4);
    home.run("ccmail inbox").ok().says("old-question");
    let mut ask = home.spawn(&mut home.cmd("ccsend @human --ask new-question"));
    assert_w_answers_the_new_question(&home, "[unread]", &mut ask);
}

#[test]
fn of_two_unread_questions_the_persons_row_answers_the_one_that_is_awaited() {
    let home = Home::new();
    home.run("ccsend @human --ask --timeout 1 old-question").exits(4);
    let mut ask = home.spawn(&mut home.cmd("ccsend @human --ask new-question"));
    until("the question", || home.run("ccmail log").out.contains("new-question"));
    assert_w_answers_the_new_question(&home, "[unread]", &mut ask);
}

#[test]
fn a_sessions_row_answers_the_question_that_it_waits_on() {
    let home = Home::new();
    let asker = Claude::running(&home, 1);
    asker.run("ccsend @human --ask --timeout 1 old-question").exits(4);
    let mut ask = home.spawn(&mut asker.cmd("ccsend @human --ask new-question"));
    until("the question", || home.run("ccmail inbox").out.contains("new-question"));
    asker.run("ccsend @human by-the-way").ok();
    assert_w_answers_the_new_question(&home, "[asks you]", &mut ask);
}

#[test]
fn the_person_is_not_made_to_write_to_themselves() {
    let home = Home::new();
    home.send("@human --from CI built");
    let Some(terminal) = Terminal::start(&home, "ccmail top") else { return };
    let screen = terminal.shows("[unread] built");
    assert!(!screen.contains("w answer"), "{screen}");
    terminal.keys(&["w"]).shows("no reply address");
}

#[test]
fn top_shows_overlaps_and_a_broadcast_as_one_row() {
    let home = Home::new();
    let lanes = [1, 2].map(|number| Claude::running(&home, number));
    // Two edits with one call id and one time would be a fork's copy of the same edit.
    lanes[1].human("go");
    for (lane, title) in lanes.iter().zip(["api", "web"]) {
        lane.title(title).tool("Edit", serde_json::json!({"file_path": "/db.rs"}), "done");
    }
    let _watchers = lanes.each_ref().map(Claude::watch);
    home.run("ccsend @all --no-wake main-moved").ok();
    let Some(terminal) = Terminal::start(&home, "ccmail top") else { return };
    assert!(terminal.shows("[overlap] /db.rs").contains("/db.rs with web"));
    assert_eq!(terminal.shows("0/2 seen").matches("main-moved").count(), 1);
}
