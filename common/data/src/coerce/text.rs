//! Values as text and bytes, and as the types that are only a strict spelling of those.

use crate::{Cell, Column, Kind};

use super::number::is_single;

const UUID_BYTES: usize = 16;

pub(super) fn to_text(
    cell: Cell<'_>,
    from: Kind,
    to: Kind,
    into: &mut Column,
) -> Result<(), String> {
    let printed;
    let mut text = match cell {
        Cell::Text(text) | Cell::Decimal(text) => text,
        Cell::Bytes(bytes) => std::str::from_utf8(bytes).map_err(|_| "is bytes, not UTF-8 text")?,
        _ => {
            printed = as_printed(cell, from).to_string();
            &printed
        }
    };
    let limit = match to {
        Kind::Text(Some(limit)) | Kind::Padded(Some(limit)) => limit as usize,
        _ => usize::MAX,
    };
    let is_too_long = |text: &str| text.len() > limit && text.chars().count() > limit;
    // Plain text keeps the padding that it has room for.
    if matches!(from, Kind::Padded(_)) && (!matches!(to, Kind::Text(_)) || is_too_long(text)) {
        text = text.trim_end_matches(' ');
    }
    // Checked here because databases cut trailing spaces without a word.
    if is_too_long(text) {
        return Err(format!(
            "is too long: {} characters, and the column takes {limit}",
            text.chars().count()
        ));
    }
    into.push(Cell::Text(text));
    Ok(())
}

/// The cell that prints as its database would print the value. They differ for a single float,
/// whose cell holds all the digits of a double.
pub fn as_printed(cell: Cell<'_>, kind: Kind) -> Cell<'_> {
    match (cell, kind) {
        (Cell::Float(value), Kind::Float32) if is_single(value) => {
            Cell::Float((value as f32).to_string().parse().unwrap_or(value))
        }
        _ => cell,
    }
}

fn uuid_bytes(text: &str) -> Option<Vec<u8>> {
    let inside = text.strip_prefix('{').and_then(|it| it.strip_suffix('}'));
    let bytes = hex::decode(inside.unwrap_or(text).replace('-', "")).ok()?;
    (bytes.len() == UUID_BYTES).then_some(bytes)
}

pub(super) fn to_uuid(cell: Cell<'_>) -> Result<String, String> {
    let bytes = match cell {
        Cell::Bytes(bytes) if bytes.len() == UUID_BYTES => Some(bytes.to_vec()),
        Cell::Bytes(bytes) => std::str::from_utf8(bytes).ok().and_then(uuid_bytes),
        Cell::Text(text) => uuid_bytes(text),
        _ => None,
    };
    let mut text = hex::encode(bytes.ok_or("is not a uuid")?);
    for at in [20, 16, 12, 8] {
        text.insert(at, '-');
    }
    Ok(text)
}

pub(super) fn to_bytes(
    cell: Cell<'_>,
    from: Kind,
    to: Kind,
    into: &mut Column,
) -> Result<(), String> {
    let declared = match to {
        Kind::Binary { length, varying } => Some((length as usize, varying)),
        _ => None,
    };
    let decoded = match (cell, declared) {
        // A program's answer has no other way to spell bytes.
        (Cell::Text(text), _) if from == Kind::Any && text.starts_with("\\x") => {
            crate::spelling::bytes(text)
        }
        (Cell::Text(text), Some((UUID_BYTES, _))) => uuid_bytes(text),
        _ => None,
    };
    let bytes = match (&decoded, cell) {
        (Some(bytes), _) => bytes,
        (None, Cell::Bytes(bytes)) => bytes,
        (None, Cell::Text(text)) => text.as_bytes(),
        _ => return Err("is not bytes".into()),
    };
    if let Some((length, varying)) = declared
        && (bytes.len() > length || bytes.len() < length && !varying)
    {
        return Err(format!(
            "would be padded or cut: it has {} bytes, and the column takes {length}",
            bytes.len()
        ));
    }
    into.push(Cell::Bytes(bytes));
    Ok(())
}

pub(super) fn to_address(address: &str, keeps_mask: bool) -> Result<&str, String> {
    let Some((host, mask)) = address.split_once('/') else {
        // PostgreSQL would take `10` for the network 10.0.0.0/8.
        let is_whole = address.contains(':') || address.matches('.').count() == 3;
        return is_whole
            .then_some(address)
            .ok_or_else(|| "is not an IP address".into());
    };
    if keeps_mask {
        return Ok(address);
    }
    let whole = if host.contains(':') { "128" } else { "32" };
    if mask != whole {
        return Err("would lose its network mask".into());
    }
    Ok(host)
}

/// PostgreSQL turns six bytes into eight by putting two in their middle.
pub(super) fn check_mac(address: &str, bytes: u32) -> Result<(), String> {
    let digits = address.bytes().filter(u8::is_ascii_hexdigit).count();
    if (digits > 12) != (bytes > 6) {
        return Err(format!("is not a MAC address of {bytes} bytes"));
    }
    Ok(())
}
