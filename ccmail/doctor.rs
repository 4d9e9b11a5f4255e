//! `ccmail doctor`: printing the findings, each with its fix.

use ccmail::exit::Exit;
use ccmail::hints::hint_text;
use ccmail::output::{Format, Out, Tint};
use ccmail::results::machine::FindingLine;
use engine::failure::Result;
use engine::findings::{Finding, Level};

pub fn report(findings: &[Finding], format: Format) -> Result<Exit> {
    let mut out = Out::default();
    for Finding { level, what, fix } in findings {
        let (word, tint) = match level {
            Level::Ok => ("ok", Tint::Green),
            Level::Note => ("note", Tint::Yellow),
            Level::Fault => ("fault", Tint::Magenta),
        };
        let fix = fix.as_ref().map(hint_text);
        if format.is_json() {
            out.json(&FindingLine { level: word, finding: what.clone(), fix })?;
        } else {
            let fix = fix.map_or(String::new(), |fix| format!("\n       fix: {fix}"));
            out.tinted(tint, &format!("{word:5}"), &format!("  {what}{fix}"))?;
        }
    }
    Ok(if findings.iter().any(|finding| finding.level == Level::Fault) { Exit::No } else { Exit::Done })
}
