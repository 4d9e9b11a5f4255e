//! Adds entries to a settings file that belongs to the user, and takes them out again.
//!
//! JSON and TOML are both edited as syntax trees, so that comments and formatting stay.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toml_edit::{DocumentMut, Item};

/// The outcome of reading or editing a file, or what is wrong with that file.
type Edited<T> = std::result::Result<T, String>;

/// The suffix of each hook's command. Agents show a hook's failure, or treat it as a refusal, so a missing or broken
/// program must look as if it read its input and printed nothing.
pub const HARMLESSLY: &str = " 2>/dev/null || cat >/dev/null";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The path of keys from the top of the file, joined by dots. A dot inside a key is stored as a NUL.
    pub key: String,
    pub value: Value,
    /// Whether `key` holds a list to which `value` is appended. Otherwise `key` is set to `value`.
    pub in_list: bool,
}

impl Entry {
    pub fn add(key: &str, value: impl Into<Value>) -> Entry {
        Entry { key: key.to_owned(), value: value.into(), in_list: true }
    }

    pub fn set(key: &str, value: impl Into<Value>) -> Entry {
        Entry { in_list: false, ..Entry::add(key, value) }
    }

    /// As [`Entry::set`], for a path of keys that may themselves contain dots.
    pub fn set_under(keys: &[&str], value: impl Into<Value>) -> Entry {
        Entry::set(&keys.iter().map(|key| key.replace('.', "\0")).collect::<Vec<_>>().join("."), value)
    }

    /// The entry's key, formatted for the user to read.
    pub fn name(&self) -> String {
        let quoted = |key: &String| if key.contains(['.', '/']) { format!("{key:?}") } else { key.clone() };
        self.keys().iter().map(quoted).collect::<Vec<_>>().join(".")
    }

    /// A hook that runs `command` at `event`.
    pub fn hook(event: &str, command: &str) -> Entry {
        let command = format!("{command}{HARMLESSLY}");
        Entry::add(&format!("hooks.{event}"), json!({"hooks": [{"type": "command", "command": command}]}))
    }

    /// Limits this hook to the tools that `matcher` names.
    #[must_use]
    pub fn for_tools(mut self, matcher: &str) -> Entry {
        self.value["matcher"] = matcher.into();
        self
    }

    fn keys(&self) -> Vec<String> {
        self.key.split('.').map(|key| key.replace('\0', ".")).collect()
    }

    pub fn is_in(&self, settings: &Value) -> bool {
        let found = lookup(settings, &self.keys());
        if self.in_list {
            found.as_array().is_some_and(|list| list.iter().any(|element| self.is(element)))
        } else {
            *found == self.value
        }
    }

    /// Whether the list item `element` is this entry. Hooks are compared by command alone, since the user may have
    /// changed a timeout or a matcher.
    pub fn is(&self, element: &Value) -> bool {
        *element == self.value || command(element).is_some_and(|theirs| command(&self.value) == Some(theirs))
    }

    /// Whether `hook` runs the same command as this entry, ignoring the folder that the program is in.
    pub fn runs_same_as(&self, hook: &Value) -> bool {
        let call = |hook| Some(command(hook)?.trim_end_matches(HARMLESSLY).rsplit('/').next()?.replace('\'', ""));
        call(hook).is_some() && call(hook) == call(&self.value)
    }

    /// The hooks in `settings` that run the same command as this entry, ignoring the folder that the program is in.
    pub fn copies_in(&self, settings: &Value) -> Vec<Entry> {
        let list = lookup(settings, &self.keys()).as_array().into_iter().flatten();
        list.filter(|hook| self.runs_same_as(hook))
            .map(|hook| if self.is(hook) { self.clone() } else { Entry::add(&self.key, hook.clone()) })
            .collect()
    }
}

/// The command of a hook group, if all the group's hooks run the same command.
fn command(group: &Value) -> Option<&str> {
    let (first, others) = group["hooks"].as_array()?.split_first()?;
    first["command"].as_str().filter(|command| others.iter().all(|hook| hook["command"] == *command))
}

fn lookup<'a>(settings: &'a Value, keys: &[String]) -> &'a Value {
    keys.iter().fold(settings, |value, key| &value[key])
}

pub struct Document {
    bom: bool,
    crlf: bool,
    tree: Tree,
}

enum Tree {
    Json(CstRootNode),
    Toml(DocumentMut),
}

impl Document {
    pub fn parse(path: &std::path::Path, text: &str) -> Edited<Document> {
        let (bom, body) = (text.starts_with('\u{feff}'), text.trim_start_matches('\u{feff}'));
        let tree = if path.extension().is_some_and(|extension| extension == "toml") {
            Tree::Toml(body.parse().map_err(|error: toml_edit::TomlError| error.to_string())?)
        } else {
            let options = ParseOptions {
                allow_loose_object_property_names: false,
                allow_missing_commas: false,
                allow_single_quoted_strings: false,
                ..ParseOptions::default()
            };
            let root = CstRootNode::parse(body, &options).map_err(|error| error.to_string())?;
            if root.value().is_some() && root.object_value().is_none() {
                return Err("it does not hold a JSON object".to_owned());
            }
            Tree::Json(root)
        };
        Ok(Document { bom, crlf: text.contains("\r\n"), tree })
    }

    pub fn text(&self) -> String {
        let text = match &self.tree {
            Tree::Json(root) => root.to_string(),
            Tree::Toml(document) if self.crlf => document.to_string().replace("\r\n", "\n").replace('\n', "\r\n"),
            Tree::Toml(document) => document.to_string(),
        };
        if self.bom { format!("\u{feff}{text}") } else { text }
    }

    pub fn value(&self) -> Value {
        match &self.tree {
            Tree::Json(root) => root.to_serde_value().unwrap_or_default(),
            Tree::Toml(document) => toml_value(document.as_item()),
        }
    }

    pub fn add(&mut self, entry: &Entry) -> Edited<()> {
        let (keys, unfit) = (entry.keys(), || format!("{} holds something of another type", entry.name()));
        let (last, parents) = keys.split_last().ok_or_else(unfit)?;
        match &mut self.tree {
            Tree::Json(root) => {
                let or_add = |object: &CstObject, key: &str, blank| {
                    property(object, key).unwrap_or_else(|| object.append(key, blank))
                };
                let mut object = root.object_value_or_set();
                for key in parents {
                    object =
                        or_add(&object, key, CstInputValue::Object(Vec::new())).object_value().ok_or_else(unfit)?;
                }
                if entry.in_list {
                    let list =
                        or_add(&object, last, CstInputValue::Array(Vec::new())).array_value().ok_or_else(unfit)?;
                    if list.elements().is_empty() {
                        list.ensure_multiline();
                    }
                    list.append(input(&entry.value));
                } else {
                    or_add(&object, last, CstInputValue::Null).set_value(input(&entry.value));
                }
            }
            Tree::Toml(document) => {
                let mut item = document.as_item_mut();
                for key in parents {
                    let mut blank = toml_edit::Table::new();
                    blank.set_implicit(true);
                    // An inline table can hold only inline tables.
                    let blank =
                        if item.is_inline_table() { toml_edit::value(blank.into_inline_table()) } else { blank.into() };
                    item = item.as_table_like_mut().ok_or_else(unfit)?.entry(key).or_insert(blank);
                }
                let table = item.as_table_like_mut().ok_or_else(unfit)?;
                let value: Option<toml_edit::Value> =
                    entry.value.as_str().map(Into::into).or(entry.value.as_i64().map(Into::into));
                let value = value.ok_or_else(unfit)?;
                if entry.in_list {
                    let list = table.entry(last).or_insert(toml_edit::value(toml_edit::Array::new()));
                    list.as_array_mut().ok_or_else(unfit)?.push(value);
                } else if let Some(old) = table.get_mut(last).and_then(Item::as_value_mut) {
                    let comments = old.decor().clone();
                    *old = value;
                    *old.decor_mut() = comments;
                } else {
                    table.insert(last, toml_edit::value(value));
                }
            }
        }
        Ok(())
    }

    /// Puts the hook `new` at the position of `old`, since an agent may identify the user's hooks by their positions.
    pub fn replace_hook(&mut self, old: &Entry, new: &Entry) -> Option<()> {
        let (Tree::Json(root), keys) = (&self.tree, old.keys()) else { return None };
        let (last, parents) = keys.split_last()?;
        let object =
            parents.iter().try_fold(root.object_value()?, |object, key| property(&object, key)?.object_value())?;
        let list = property(&object, last)?.array_value()?.elements();
        let node = list.into_iter().rfind(|node| node.to_serde_value().is_some_and(|value| old.is(&value)))?;
        node.as_object()?.replace_with(input(&new.value)).map(drop)
    }

    /// Removes `entry`, and any container that is left empty and that the original settings `before` did not have.
    pub fn remove(&mut self, entry: &Entry, before: &Value) -> Edited<()> {
        let keys = entry.keys();
        if !entry.is_in(&self.value()) {
            return Ok(());
        } else if entry.in_list {
            self.delete(&keys, Some(entry));
        } else if lookup(before, &keys).is_null() {
            self.delete(&keys, None);
        } else {
            return self.add(&Entry::set(&entry.key, lookup(before, &keys).clone()));
        }
        for path in (1..=keys.len()).rev().map(|length| &keys[..length]) {
            let now = lookup(&self.value(), path).clone();
            if lookup(before, path).is_null()
                && (now == Value::Array(Vec::new()) || now.as_object().is_some_and(|map| map.is_empty()))
            {
                self.delete(path, None);
            }
        }
        Ok(())
    }

    /// Deletes a key, or only `element` from the list under that key.
    fn delete(&mut self, keys: &[String], element: Option<&Entry>) -> Option<()> {
        let (last, parents) = keys.split_last()?;
        match &mut self.tree {
            Tree::Json(root) => {
                let found = property(
                    &parents
                        .iter()
                        .try_fold(root.object_value()?, |object, key| property(&object, key)?.object_value())?,
                    last,
                )?;
                match element {
                    Some(element) => found
                        .array_value()?
                        .elements()
                        .into_iter()
                        .rfind(|node| node.to_serde_value().is_some_and(|value| element.is(&value)))?
                        .remove(),
                    None => found.remove(),
                }
            }
            Tree::Toml(document) => {
                let table = parents
                    .iter()
                    .try_fold(document.as_item_mut(), |item, key| item.get_mut(key))?
                    .as_table_like_mut()?;
                match element {
                    Some(element) => {
                        table.get_mut(last)?.as_array_mut()?.retain(|value| value.as_str() != element.value.as_str())
                    }
                    // Keep a table that has a comment above it, because deleting the table would delete the comment.
                    None if has_comment(table.get(last)?) => {}
                    None => {
                        let above = table
                            .key(last)
                            .and_then(|key| key.leaf_decor().prefix()?.as_str())
                            .unwrap_or("")
                            .to_owned();
                        table.remove(last);
                        // Deleting a key deletes the comment above it, which may be about the whole file. Keep that
                        // comment, at the top of the file.
                        if above.contains('#') {
                            let top = document.decor().prefix().and_then(|top| top.as_str()).unwrap_or("").to_owned();
                            document.decor_mut().set_prefix(top + &above);
                        }
                    }
                }
            }
        }
        Some(())
    }
}

fn has_comment(item: &Item) -> bool {
    item.as_table().and_then(|table| table.decor().prefix()?.as_str()).is_some_and(|above| above.contains('#'))
}

/// The property `key` of `object`. If the key appears twice, the last property counts.
fn property(object: &CstObject, key: &str) -> Option<CstObjectProp> {
    object
        .properties()
        .into_iter()
        .rfind(|property| property.name().is_some_and(|name| name.decoded_value().is_ok_and(|name| name == key)))
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, value)| (key.clone(), input(value))).collect())
        }
    }
}

/// Converts TOML to JSON: tables, strings, whole numbers, booleans, and lists of strings or tables. Any other value
/// becomes `true`, since only its existence matters.
fn toml_value(item: &Item) -> Value {
    if let Some(table) = item.as_table_like() {
        table.iter().map(|(key, item)| (key.to_owned(), toml_value(item))).collect()
    } else if let Some(list) = item.as_array() {
        list.iter().map(|value| value.as_str().map_or(Value::Bool(true), Value::from)).collect()
    } else if let Some(tables) = item.as_array_of_tables() {
        tables.iter().map(|table| toml_value(&Item::Table(table.clone()))).collect()
    } else {
        let known = item.as_str().map(Value::from).or(item.as_integer().map(Value::from));
        known.unwrap_or(Value::Bool(item.as_bool() != Some(false)))
    }
}
