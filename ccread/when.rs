//! Parsing the dates, times and ages that people type for `--since` and `--from`.

use ccmail::output::zone;
use engine::failure::{Failure, Result};
use engine::settings::duration;
use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use session_core::Millis;

/// Parses `text` in the local zone. A bare time of day falls on the day of `anchor`, or today.
pub fn parse(text: &str, anchor: Option<Millis>) -> Result<Millis> {
    let day_of = anchor.and_then(|anchor| Timestamp::from_millisecond(anchor as i64).ok());
    let at = parse_in(text, Timestamp::now(), day_of, zone())
        .map_err(|problem| Failure::usage(format!("{:?} {problem}", mailbox_core::text::one_line(text, 60))))?;
    Ok(at.as_millisecond().max(0) as Millis)
}

fn parse_in(
    text: &str,
    now: Timestamp,
    day_of: Option<Timestamp>,
    zone: &TimeZone,
) -> std::result::Result<Timestamp, String> {
    const UNKNOWN: &str =
        "is not a time that ccread knows. Give a date (2026-07-29, yesterday), a time (06:00), or an age (2h, 3d)";
    let text = text.trim();
    let lower = text.to_lowercase();
    if let Ok(exact) = text.parse() {
        return Ok(exact);
    }
    if text.len() >= 4 && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(format!("is ambiguous. Write {text}s for seconds, or a date as 2026-07-29"));
    }
    // Try the original case first, because in lower case `3M` (three months) would mean three minutes.
    if let Ok(age) = duration(text.trim_end_matches(" ago")).or_else(|_| duration(lower.trim_end_matches(" ago"))) {
        return Ok(now.checked_sub(age).unwrap_or(Timestamp::UNIX_EPOCH));
    }
    let date_of = |at: Timestamp| at.to_zoned_datetime(zone.clone()).date();
    let splits = lower.match_indices([' ', 't']).map(|(at, _)| (&lower[..at], &lower[at + 1..]));
    let with_time = [("", lower.as_str())]
        .into_iter()
        .chain(splits)
        .find_map(|(day, time)| Some((day.trim_end_matches([' ', ',']), time_of_day(time)?)));
    let (day, time) = with_time.unwrap_or((&lower, Time::midnight()));
    let date = match day {
        "" if with_time.is_some() => date_of(day_of.unwrap_or(now)),
        "today" => date_of(now),
        "yesterday" => date_of(now).yesterday().map_err(|_| UNKNOWN)?,
        _ => date(day)?.ok_or(UNKNOWN)?,
    };
    Ok(date.to_datetime(time).to_zoned_datetime(zone.clone()).map_err(|_| UNKNOWN)?.timestamp())
}

fn time_of_day(text: &str) -> Option<Time> {
    ["%H:%M:%S", "%H:%M", "%I:%M%p", "%I:%M %p", "%I%p", "%I %p"]
        .iter()
        .find_map(|format| Time::strptime(format, text).ok())
}

fn date(text: &str) -> std::result::Result<Option<Date>, String> {
    let fields: Vec<&str> = text.split(['-', '/', '.']).collect();
    let make =
        |year: &str, month: &str, day: &str| Date::new(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?).ok();
    Ok(match fields[..] {
        [year, month, day] if year.len() == 4 => make(year, month, day),
        [first, second, year] if year.len() == 4 => match (make(year, first, second), make(year, second, first)) {
            (Some(one), Some(other)) if one != other => return Err(format!("is ambiguous. Write {one} or {other}")),
            (one, other) => one.or(other),
        },
        [_, _] | [_, _, _] if fields.iter().all(|field| field.parse::<u8>().is_ok()) => {
            return Err("is ambiguous. Write the year first, as in 2026-07-29".to_owned());
        }
        _ => ["%b %d %Y", "%B %d %Y", "%d %b %Y", "%d %B %Y"]
            .iter()
            .find_map(|format| Date::strptime(format, text.replace(',', "")).ok()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> std::result::Result<String, String> {
        let (now, last_day) = ("2026-07-30T12:00:00Z".parse().unwrap(), "2026-03-02T23:30:00Z".parse().unwrap());
        parse_in(text, now, Some(last_day), &TimeZone::fixed(jiff::tz::offset(2))).map(|at| at.to_string())
    }

    #[test]
    fn dates_are_read_as_people_type_them() {
        for text in [
            "2026-07-29",
            "2026/07/29",
            "2026.7.29",
            "29/07/2026",
            "07/29/2026",
            "Yesterday",
            "Jul 29, 2026",
            " 29 July 2026 ",
        ] {
            assert_eq!(at(text).as_deref(), Ok("2026-07-28T22:00:00Z"), "{text}");
        }
        for text in ["2026-07-29 18:30", "2026-07-29T18:30", "yesterday 6:30pm", "2026-07-29T16:30:00Z", "19h 30m ago"]
        {
            assert_eq!(at(text).as_deref(), Ok("2026-07-29T16:30:00Z"), "{text}");
        }
        assert_eq!(at("06:00").as_deref(), Ok("2026-03-03T04:00:00Z"));
    }

    #[test]
    fn an_ambiguous_date_is_not_guessed() {
        assert_eq!(at("01/02/2026").unwrap_err(), "is ambiguous. Write 2026-01-02 or 2026-02-01");
        for text in ["1/2", "01/02/26", "20260729"] {
            assert!(at(text).unwrap_err().contains("ambiguous"), "{text}");
        }
        for text in ["", "2026-13-45", "soon", "25:00"] {
            assert!(at(text).unwrap_err().contains("not a time"), "{text}");
        }
    }
}
