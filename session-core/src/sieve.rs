//! Sieves: small bit sets that rule a transcript out of a search without reading its prose.
//!
//! A sieve has one bit set for each run of four characters in the prose, ignoring case. As in a Bloom filter, runs
//! share bits, so a sieve can say only that a run is absent, or that the run may be present.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

const RUN: usize = 4;
/// The sieve of long prose also records runs of this length. Long prose contains most of its language's four-character
/// runs, so those rule out little, and long prose costs the most to read.
const LONG_RUN: usize = 5;
const LONG_PROSE_BYTES: usize = 64 << 10;
const MIN_BYTES: usize = 8;
const MAX_BYTES: usize = 256 << 10;
/// No letter has more case variants than this.
const MAX_CASES: usize = 4;

/// Maps all cases of a letter to one character. If some letter's cases map to different characters, a search stays
/// correct, and only rules out fewer transcripts.
fn fold(character: char) -> char {
    match character {
        _ if character.is_ascii() => character.to_ascii_lowercase(),
        // The long s matches `s` when case is ignored, but `to_lowercase` leaves it unchanged.
        'ſ' => 's',
        _ => character.to_lowercase().next().unwrap_or(character),
    }
}

/// A hash of each run of `length` characters in `folded`.
fn runs(folded: impl Iterator<Item = char>, length: usize) -> impl Iterator<Item = usize> {
    let bits = 64 / length;
    let roll = move |latest: &mut u64, character: char| {
        *latest = (*latest << bits | (u64::from(character) & ((1 << bits) - 1))) & (u64::MAX >> (64 - bits * length));
        Some(((*latest ^ *latest >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize)
    };
    folded.scan(0, roll).skip(length - 1)
}

/// Builds the sieve of `texts`, which have `length` bytes in all. The sieve's first byte is the longest run length.
pub(crate) fn of<'a>(texts: impl Iterator<Item = &'a str>, length: usize) -> Vec<u8> {
    let longest = if length > LONG_PROSE_BYTES { LONG_RUN } else { RUN };
    let mut bits = vec![0_u8; (length / 2).next_power_of_two().clamp(MIN_BYTES, MAX_BYTES)];
    let mask = bits.len() - 1;
    for text in texts {
        let mut set = |run: usize| bits[(run / 8) & mask] |= 1 << (run % 8);
        runs(text.chars().map(fold), RUN).for_each(&mut set);
        if longest == LONG_RUN {
            runs(text.chars().map(fold), LONG_RUN).for_each(set);
        }
    }
    // Prose repeats itself, so the bits are often sparse. Halve the sieve, by merging its two halves, for as long as at
    // most a third of the bits would be set.
    loop {
        let (first, second) = bits.split_at(bits.len() / 2);
        let merged: Vec<u8> = first.iter().zip(second).map(|(a, b)| a | b).collect();
        if merged.len() < MIN_BYTES
            || merged.iter().map(|byte| byte.count_ones() as usize).sum::<usize>() * 3 > merged.len() * 8
        {
            return [&[longest as u8], &bits[..]].concat();
        }
        bits = merged;
    }
}

/// The runs of characters that a text must contain for a pattern to match it.
#[derive(Debug)]
pub enum Needs {
    Run { hash: usize, length: usize },
    All(Vec<Needs>),
    Any(Vec<Needs>),
}

impl Needs {
    /// The runs that the regular expression `pattern` requires, ignoring case.
    pub fn of_pattern(pattern: &str) -> Needs {
        let parsed = ParserBuilder::new().case_insensitive(true).utf8(false).build().parse(pattern);
        parsed.map_or(Needs::All(Vec::new()), |hir| Needs::of(&hir))
    }

    fn of(hir: &Hir) -> Needs {
        let parts = match hir.kind() {
            HirKind::Alternation(choices) => return Needs::Any(choices.iter().map(Needs::of).collect()),
            HirKind::Capture(capture) => return Needs::of(&capture.sub),
            HirKind::Repetition(repetition) if repetition.min > 0 => return Needs::of(&repetition.sub),
            HirKind::Concat(parts) => parts,
            HirKind::Literal(_) => std::slice::from_ref(hir),
            _ => &[],
        };
        let (mut all, mut text) = (Vec::new(), String::new());
        for part in parts {
            if let Some(certain) = certain_text(part) {
                text += &certain;
                continue;
            }
            all.extend(Needs::runs_of(&std::mem::take(&mut text)));
            if !matches!(part.kind(), HirKind::Literal(_)) {
                all.push(Needs::of(part));
            }
        }
        all.extend(Needs::runs_of(&text));
        Needs::All(all)
    }

    fn runs_of(text: &str) -> impl Iterator<Item = Needs> {
        let of_length = |length| runs(text.chars(), length).map(move |hash| Needs::Run { hash, length });
        [RUN, LONG_RUN].into_iter().flat_map(of_length)
    }

    /// Whether the prose from which `sieve` was built may hold a match.
    pub(crate) fn may_be_met_by(&self, sieve: &[u8]) -> bool {
        match self {
            Needs::Run { hash, length } => match sieve {
                [longest, bits @ ..] if *length <= usize::from(*longest) && !bits.is_empty() => {
                    bits[hash / 8 % bits.len()] & 1 << (hash % 8) != 0
                }
                _ => true,
            },
            Needs::All(all) => all.iter().all(|needs| needs.may_be_met_by(sieve)),
            Needs::Any(any) => any.iter().any(|needs| needs.may_be_met_by(sieve)),
        }
    }
}

/// The case-folded text that `hir` matches, if `hir` can match only one such text.
fn certain_text(hir: &Hir) -> Option<String> {
    match hir.kind() {
        HirKind::Literal(literal) => Some(std::str::from_utf8(&literal.0).ok()?.chars().map(fold).collect()),
        HirKind::Class(Class::Unicode(class)) => {
            let members = class.iter().flat_map(|range| range.start()..=range.end());
            let folded: Vec<char> = members.take(MAX_CASES + 1).map(fold).collect();
            if folded.len() > MAX_CASES {
                return None;
            }
            let first = folded.first()?;
            folded.iter().all(|other| other == first).then(|| first.to_string())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn admits(pattern: &str, text: &str) -> bool {
        Needs::of_pattern(pattern).may_be_met_by(&of([text].into_iter(), text.len()))
    }

    fn admits_in_long_prose(pattern: &str, text: &str) -> bool {
        let sieve = of([text].into_iter(), LONG_PROSE_BYTES + 1);
        Needs::of_pattern(pattern).may_be_met_by(&sieve)
    }

    #[test]
    fn long_prose_tells_a_word_from_its_overlapping_halves() {
        let text = "a lockout of the docks in August";
        assert!(admits("locks", text) && !admits_in_long_prose("locks", text));
        assert!(admits_in_long_prose("LOCKOUT of", text) && admits_in_long_prose("docks.*august", text));
    }

    #[test]
    fn absent_words_are_ruled_out() {
        for pattern in ["zanzibar", r"\bzanzibar\b", "(zanzibar|timbuktu)+", "lock.*zanzibar", "Занзибар"] {
            assert!(!admits(pattern, "the lock order differs on main"), "{pattern}");
        }
    }

    const LETTERS: [&str; 14] = ["a", "A", "k", "\u{212a}", "s", "ſ", "σ", "ς", "Σ", "İ", "i", "ß", "𐐀", " "];
    const SYNTAX: [&str; 12] =
        ["|", "?", "+", "{2}", ".", "(aks|k)", "(sa)?", "[ak]", "[aA]", r"\b", "(?-i)", r"(?-u:\xC5)"];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// The pattern is a piece of the text, in other cases and with syntax put in, so that it often matches.
        #[test]
        fn a_text_that_matches_is_never_ruled_out(
            letters in prop::collection::vec((select(&LETTERS[..]), 0..4_u8, prop::option::weighted(0.15, select(&SYNTAX[..]))), 4..16),
            start in 0..4_usize,
        ) {
            let text: String = letters.iter().map(|(letter, ..)| *letter).collect();
            let spell = |(letter, case, syntax): &(&str, u8, Option<&str>)| {
                let letter = [letter.to_uppercase(), letter.to_lowercase()].get(*case as usize).cloned().unwrap_or(letter.to_string());
                letter + syntax.unwrap_or_default()
            };
            let pattern: String = letters[start..].iter().map(spell).collect();
            let regex = regex::bytes::RegexBuilder::new(&pattern).case_insensitive(true).build();
            prop_assert!(!regex.is_ok_and(|regex| regex.is_match(text.as_bytes())) || (admits(&pattern, &text) && (start > 0 || admits_in_long_prose(&pattern, &text))));
        }
    }
}
