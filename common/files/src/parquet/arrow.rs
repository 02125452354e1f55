//! Arrow and pandas store a duration or a period as a bare integer, and say what it counts only in
//! notes of their own. Those are read just far enough to know such a column.

use base64::Engine;
use parquet::file::metadata::FileMetaData;

/// Numbers from Arrow's `Message.fbs` and `Schema.fbs`.
const MESSAGE_HEADER: usize = 2;
const SCHEMA_FIELDS: usize = 1;
const FIELD_TYPE: usize = 2;
const DURATION: u8 = 18;

/// A place in a FlatBuffer.
#[derive(Clone, Copy)]
struct Place<'a> {
    buffer: &'a [u8],
    at: usize,
}

impl Place<'_> {
    fn bytes<const N: usize>(self) -> Option<[u8; N]> {
        self.buffer.get(self.at..)?.first_chunk().copied()
    }

    fn plus(self, offset: isize) -> Option<Self> {
        let at = self.at.checked_add_signed(offset)?;
        Some(Self { at, ..self })
    }

    fn number(self) -> Option<isize> {
        Some(i32::from_le_bytes(self.bytes()?) as isize)
    }

    /// What the offset here points at.
    fn follow(self) -> Option<Self> {
        self.plus(self.number()?)
    }

    /// Of the table here, unless it leaves that member out.
    fn member(self, index: usize) -> Option<Self> {
        let offsets = self.plus(-self.number()?)?;
        let entry = 4 + 2 * index as u16;
        let is_listed = entry < u16::from_le_bytes(offsets.bytes()?);
        let offset = u16::from_le_bytes(offsets.plus(entry as isize)?.bytes()?);
        self.plus(offset as isize)
            .filter(|_| is_listed && offset > 0)
    }
}

fn is_a_duration(schema: &str, column: usize) -> Option<bool> {
    let message = base64::engine::general_purpose::STANDARD
        .decode(schema)
        .ok()?;
    // A marker and a length come first.
    let buffer = message.strip_prefix(&[0xff; 4])?.get(4..)?;
    let root = Place { buffer, at: 0 }.follow()?;
    let schema = root.member(MESSAGE_HEADER)?.follow()?;
    let fields = schema.member(SCHEMA_FIELDS)?.follow()?;
    let field = fields.plus(4 + 4 * column as isize)?.follow()?;
    Some(field.member(FIELD_TYPE)?.bytes()? == [DURATION])
}

fn is_a_period(notes: &str, name: &str) -> Option<bool> {
    let notes: serde_json::Value = serde_json::from_str(notes).ok()?;
    let mut columns = notes["columns"].as_array()?.iter();
    let column = columns.find(|it| it["field_name"] == name)?;
    Some(column["numpy_type"].as_str()?.starts_with("period"))
}

/// What a column at the top of the schema holds, if that is more than the integers that it shows.
pub fn hidden_meaning(file: &FileMetaData, column: usize, name: &str) -> Option<&'static str> {
    file.key_value_metadata()?.iter().find_map(|note| {
        let text = note.value.as_deref()?;
        match note.key.as_str() {
            "ARROW:schema" => is_a_duration(text, column)?.then_some("durations"),
            "pandas" => is_a_period(text, name)?.then_some("periods"),
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::is_a_duration;

    #[test]
    fn a_duration_is_found_in_a_schema_that_pyarrow_wrote() {
        // An int64, and a duration in seconds.
        let schema = "/////6gAAAAQAAAAAAAKAAwABgAFAAgACgAAAAABBAAMAAAACAAIAAAABAAIAAAABAAAAAIAAABEAAAABAAAANT///8A\
                      AAESEAAAABgAAAAEAAAAAAAAAAEAAABkAAYACAAGAAYAAAAAAAAAEAAUAAgABgAHAAwAAAAQABAAAAAAAAECEAAAABwA\
                      AAAEAAAAAAAAAAEAAABuAAAACAAMAAgABwAIAAAAAAAAAUAAAAA=";
        assert_eq!(is_a_duration(schema, 0), Some(false));
        assert_eq!(is_a_duration(schema, 1), Some(true));
        assert_eq!(is_a_duration(&schema[..60], 1), None);
    }
}
