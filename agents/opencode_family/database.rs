//! The SQLite database that holds every session. ccmail opens the database read-only.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, Result, Row};

/// Which tables hold a session. An upgraded database has both sets of tables, and the older set no longer changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Schema {
    /// The tables `session`, `message` and `part`. A V1 session can also continue in `session_message`.
    V1,
    /// `session_v2` and `session_message`.
    V2,
}

impl Schema {
    fn session_table(self) -> &'static str {
        match self {
            Schema::V1 => "session",
            Schema::V2 => "session_v2",
        }
    }

    /// The SQL for the last three fields of a [`SessionRow`], where `s` is the alias of the session's table.
    fn progress_columns(self) -> [&'static str; 3] {
        match self {
            Schema::V1 => [
                "(SELECT count(*) FROM part WHERE session_id = s.id)",
                "(SELECT coalesce(max(time_updated), 0) FROM message WHERE session_id = s.id)",
                "(SELECT coalesce(max(time_updated), 0) FROM part
                   WHERE message_id = (SELECT max(id) FROM message WHERE session_id = s.id))",
            ],
            Schema::V2 => [
                "(SELECT count(*) FROM session_message WHERE session_id = s.id)",
                "(SELECT coalesce(max(time_updated), 0) FROM session_message WHERE session_id = s.id)",
                "0",
            ],
        }
    }
}

pub(super) struct SessionRow {
    pub schema: Schema,
    pub id: String,
    pub is_subagent: bool,
    pub title: String,
    pub directory: String,
    /// JSON that says where `/undo` has cut the conversation. Empty if nothing is undone.
    pub revert: String,
    pub updated_ms: i64,
    pub parts: i64,
    pub messages_updated_ms: i64,
    pub parts_updated_ms: i64,
}

impl SessionRow {
    fn of(schema: Schema, row: &Row<'_>) -> Result<SessionRow> {
        let text = |column| row.get::<_, Option<String>>(column).map(Option::unwrap_or_default);
        Ok(SessionRow {
            schema,
            id: text(0)?,
            is_subagent: row.get(1)?,
            title: text(2)?,
            directory: text(3)?,
            revert: text(4)?,
            updated_ms: row.get(5)?,
            parts: row.get(6)?,
            messages_updated_ms: row.get(7)?,
            parts_updated_ms: row.get(8)?,
        })
    }
}

pub(super) struct Database {
    pub connection: Connection,
}

impl Database {
    pub fn open(path: &Path) -> Result<Database> {
        let connect = |name: &Path, extra| {
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX | extra;
            let connection = Connection::open_with_flags(name, flags)?;
            connection.busy_timeout(Duration::from_secs(2))?;
            connection.query_row("PRAGMA schema_version", [], |_| Ok(())).map(|()| Database { connection })
        };
        connect(path, OpenFlags::empty()).or_else(|error| {
            // On a read-only mount, SQLite cannot create its shared-memory file. If there is no write-ahead log, the
            // database can be opened as immutable, which needs no such file.
            let mut log = path.as_os_str().to_owned();
            log.push("-wal");
            if Path::new(&log).exists() {
                return Err(error);
            }
            let escaped = path.to_string_lossy().replace('%', "%25").replace('?', "%3f").replace('#', "%23");
            connect(Path::new(&format!("file:{escaped}?immutable=1")), OpenFlags::SQLITE_OPEN_URI)
        })
    }

    pub fn session(&self, id: &str) -> Result<SessionRow> {
        self.select("id = ?1", id)?.pop().ok_or(rusqlite::Error::QueryReturnedNoRows)
    }

    /// Whether `/undo` has taken turns back, which `/redo` can still restore.
    pub fn is_reverted(&self, id: &str) -> Result<bool> {
        let query =
            format!("SELECT revert IS NOT NULL FROM {} WHERE id = ?1", self.session(id)?.schema.session_table());
        self.connection.query_row(&query, [id], |row| row.get(0))
    }

    pub fn created_ms(&self, id: &str) -> Result<i64> {
        let query = format!("SELECT time_created FROM {} WHERE id = ?1", self.session(id)?.schema.session_table());
        self.connection.query_row(&query, [id], |row| row.get(0))
    }

    /// The sessions whose ids start with `prefix`. An empty prefix leaves out subagents' sessions.
    pub fn starting_with(&self, prefix: &str) -> Result<Vec<SessionRow>> {
        self.select("substr(id, 1, length(?1)) = ?1 AND (parent_id IS NULL OR ?1 <> '')", prefix)
    }

    pub fn children_of(&self, id: &str) -> Result<Vec<SessionRow>> {
        self.select("parent_id = ?1", id)
    }

    fn select(&self, condition: &str, value: &str) -> Result<Vec<SessionRow>> {
        if !self.has(Schema::V2.session_table())? {
            return self.select_in(Schema::V1, condition, value);
        }
        let mut rows = self.select_in(Schema::V2, condition, value)?;
        if self.has(Schema::V1.session_table())? {
            let not_upgraded = format!("{condition} AND id NOT IN (SELECT id FROM session_v2)");
            rows.extend(self.select_in(Schema::V1, &not_upgraded, value)?);
        }
        Ok(rows)
    }

    pub fn has(&self, table: &str) -> Result<bool> {
        self.connection.prepare("SELECT 1 FROM sqlite_master WHERE name = ?1")?.exists([table])
    }

    fn select_in(&self, schema: Schema, condition: &str, value: &str) -> Result<Vec<SessionRow>> {
        let (table, mut progress) = (schema.session_table(), schema.progress_columns().map(str::to_owned));
        if schema == Schema::V1 && self.has("session_message")? {
            for (column, more) in progress.iter_mut().zip(Schema::V2.progress_columns()) {
                *column += &format!(" + {more}");
            }
        }
        let progress = progress.join(", ");
        let mut query = self.connection.prepare(&format!(
            "SELECT id, parent_id IS NOT NULL, title, directory, revert, time_updated, {progress}
             FROM {table} s WHERE {condition}"
        ))?;
        query.query_map([value], |row| SessionRow::of(schema, row))?.collect()
    }
}
