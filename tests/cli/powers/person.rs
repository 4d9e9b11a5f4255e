//! No session speaks for the person, or takes what is theirs.

use crate::claude::Claude;
use crate::scenes::*;
use crate::util::*;

#[test]
fn a_session_does_not_answer_as_the_person() {
    let home = Home::new();
    let [asker, other] = [1, 2].map(|number| Claude::running(&home, number));
    let mut ask = home.spawn(&mut asker.cmd("ccsend @human --ask Drop?"));
    let question = until_some("the question", || column(&home.run("ccmail log --json").json(), "id").pop());
    other.run(&format!("ccsend --as human --re {question} yes")).exits(1).says("only the person");
    let labelled = other.run(&format!("ccsend {} --force --from @Human --json yes", asker.id)).ok().field("id");
    assert_eq!(home.run(&format!("ccmail show {labelled} --json")).json()[0]["from"]["label"], "");
    if home.has_namespaces() {
        sandboxed(&home, &format!("ccsend --as human --re {question} yes")).exits(1).says("may be a sandbox");
    }
    home.run(&format!("ccsend --re {question} no")).ok();
    assert_eq!((ask.wait(), ask.out()), (0, "no\n".to_owned()));
}

#[test]
fn a_session_takes_neither_the_persons_mail_nor_their_name() {
    let home = Home::new();
    let lane = Claude::running(&home, 1);
    let first = home.send("@human --as bot first");
    for theft in ["ccmail inbox --as human", "ccarm human --once --timeout 0", "ccmail name human", "ccmail name HUMAN"]
    {
        assert!(!lane.run(theft).exits(1).out.contains("first"), "{theft}");
    }
    lane.run(&format!("ccmail show {first}")).ok();
    home.write(".claude/mailbox/names/human", &lane.id);
    home.send("@human --as bot second");
    assert_eq!(column(&home.run("ccmail inbox --json").ok().json(), "body"), ["first", "second"]);
}
