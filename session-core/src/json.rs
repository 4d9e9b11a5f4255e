//! Lenient, lazy JSON. A field of an unexpected type reads as absent, and nothing is decoded until it is asked for.
//!
//! `serde_json::Value` is not used for transcripts: it is half the speed, and one lone surrogate fails the whole line.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::event::Millis;
use crate::id::hash;

/// An undecoded JSON value. `Raw::default()` stands for an absent value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw<'a>(pub &'a str);

impl<'de: 'a, 'a> Deserialize<'de> for Raw<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|raw| Raw(raw.get()))
    }
}

impl<'a> Raw<'a> {
    pub fn is_present(self) -> bool {
        !matches!(self.0, "" | "null")
    }

    pub fn is_true(self) -> bool {
        self.0 == "true"
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    /// Whether the undecoded JSON contains `text`. A quote inside a JSON string is escaped, so a quoted key or value in
    /// `text` never matches inside a string.
    pub fn contains(self, text: &str) -> bool {
        memchr::memmem::find(self.0.as_bytes(), text.as_bytes()).is_some()
    }

    /// This value, or `other` if this value is absent or null.
    pub fn or(self, other: Raw<'a>) -> Raw<'a> {
        if self.is_present() { self } else { other }
    }

    /// The content of a string that is known to need no unescaping, such as a type or an id.
    pub fn word(self) -> &'a str {
        self.0.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or("")
    }

    /// The decoded string, with U+FFFD for half a surrogate pair. Empty for any other type.
    pub fn string(self) -> Cow<'a, str> {
        if !self.word().contains('\\') {
            return self.word().into();
        }
        serde_json::Deserializer::from_str(self.0).deserialize_bytes(Lossy).unwrap_or_default().into()
    }

    pub fn number(self) -> Option<u64> {
        self.0.parse().ok()
    }

    /// An RFC 3339 time, or a number of milliseconds.
    pub fn time(self) -> Option<Millis> {
        let text = || self.word().parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok();
        self.number().or_else(text).filter(|&time| time < 200_000_000_000_000)
    }

    pub fn id_hash(self) -> Option<u64> {
        Some(self.word()).filter(|id| !id.is_empty()).map(hash)
    }

    pub fn items(self) -> Vec<Raw<'a>> {
        if self.0.starts_with('[') { serde_json::from_str(self.0).unwrap_or_default() } else { Vec::new() }
    }

    pub fn object(self) -> Object<'a> {
        if self.0.starts_with('{') { serde_json::from_str(self.0).unwrap_or_default() } else { Object::default() }
    }

    pub fn objects(self) -> impl Iterator<Item = Object<'a>> {
        let mut rest = self.0.strip_prefix('[').unwrap_or("");
        // Decode one object at a time, since a line can hold millions.
        std::iter::from_fn(move || {
            rest = rest.trim_start_matches([',', ' ', '\n', '\r', '\t']);
            if rest.starts_with('{') { take_value(&mut rest) } else { take_value(&mut rest).map(Raw::object) }
        })
    }

    /// The text of message content: a string, or the `text` of each block in a list.
    pub fn text(self) -> String {
        if self.is_string() {
            return self.string().into_owned();
        }
        let blocks = self.objects().map(|block| block.get("text").string()).filter(|text| !text.is_empty());
        blocks.collect::<Vec<_>>().join("\n")
    }

    /// Calls `read` on a tool call's arguments, which may be a JSON object, or a string that holds one.
    pub fn with_arguments<T>(self, read: impl FnOnce(&Object<'_>) -> T) -> T {
        if self.is_string() { read(&Raw(&self.string()).object()) } else { read(&self.object()) }
    }

    /// The working directory that a tool call's arguments ask for.
    pub fn directory_argument(self) -> Option<String> {
        const KEYS: [&str; 3] = ["workdir", "dir_path", "directory"];
        let named = |arguments: &Object<'_>| KEYS.iter().map(|key| arguments.string(key)).find(|path| !path.is_empty());
        self.contains("dir").then(|| self.with_arguments(named))?
    }

    /// The argument that says most about a tool call. The arguments may be a JSON object, or a string that holds one.
    pub fn main_argument(self) -> String {
        if self.is_string() {
            let text = self.string();
            let decoded = serde_json::from_str::<Raw>(&text).ok().filter(|inner| inner.0.starts_with('{'));
            return decoded.map_or_else(|| text.to_string(), Raw::main_argument);
        }
        const KEYS: [&str; 12] = [
            "command",
            "cmd",
            "file_path",
            "filePath",
            "pattern",
            "path",
            "query",
            "url",
            "question",
            "description",
            "prompt",
            "plan",
        ];
        let arguments = self.object();
        let question = arguments.get("questions").objects().next().map(|first| first.get("question"));
        match question.into_iter().chain(KEYS.map(|key| arguments.get(key))).find(|value| value.is_present()) {
            Some(value) if value.is_string() => value.string().into_owned(),
            Some(value) => value.items().into_iter().map(Raw::string).collect::<Vec<_>>().join(" "),
            None => self.0.to_owned(),
        }
    }
}

/// Decodes the first value in `json`, and advances `json` past that value.
fn take_value<'a, T: Deserialize<'a>>(json: &mut &'a str) -> Option<T> {
    let mut values = serde_json::Deserializer::from_str(json).into_iter();
    let value = values.next()?.ok()?;
    *json = &json[values.byte_offset()..];
    Some(value)
}

/// An object's fields, one level deep.
#[derive(Clone, Debug, Default)]
pub struct Object<'a>(pub Vec<(Raw<'a>, Raw<'a>)>);

impl<'a> Object<'a> {
    pub fn get(&self, key: &str) -> Raw<'a> {
        self.0
            .iter()
            .rev()
            .find(|(name, _)| name.0.len() == key.len() + 2 && name.word() == key)
            .map_or(Raw::default(), |(_, value)| *value)
    }

    pub fn word(&self, key: &str) -> &'a str {
        self.get(key).word()
    }

    pub fn string(&self, key: &str) -> String {
        self.get(key).string().into_owned()
    }

    pub fn child(&self, key: &str) -> Object<'a> {
        self.get(key).object()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields;
        impl<'de> Visitor<'de> for Fields {
            type Value = Object<'de>;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }
            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object<'de>, A::Error> {
                let mut fields = Vec::with_capacity(24);
                while let Some(field) = map.next_entry()? {
                    fields.push(field);
                }
                Ok(Object(fields))
            }
        }
        deserializer.deserialize_map(Fields)
    }
}

/// Decodes a JSON string as bytes, which is the only way that serde_json accepts a lone surrogate.
struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text += chunk.valid();
            // A surrogate is three invalid bytes, of which only the first is 0xED.
            if chunk.invalid().first() == Some(&0xed) {
                text.push('\u{fffd}');
            }
        }
        Ok(text)
    }
}

/// The text between `<tag>` and the last `</tag>`.
pub fn between<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    let rest = text.split_once(&format!("<{tag}>"))?.1;
    Some(rest.rsplit_once(&format!("</{tag}>")).map_or(rest, |(inside, _)| inside))
}
