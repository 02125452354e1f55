//! Functions of text, which count characters from 1, and hashes.

use md5::Md5;
use sha2::{Digest, Sha256};

use super::{Arguments, Signature, signature};
use crate::scalar::{Outcome, Scalar};
use crate::types::Type::{Bool, Bytes, Integer, Text};

/// As much as a record of a file may have.
const MOST_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Left,
    Right,
    Both,
}

pub fn check_length(bytes: usize) -> Result<(), String> {
    if bytes > MOST_BYTES {
        return Err("a text would be longer than 16 MB".into());
    }
    Ok(())
}

pub fn checked_text(text: impl Into<String>) -> Outcome {
    let text = text.into();
    check_length(text.len())?;
    Ok(Scalar::Text(text.into()))
}

fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// The characters from one position up to another, both counted from 0 and either out of range.
fn slice(text: &str, from: i64, to: i64) -> Outcome {
    let from = from.max(0);
    let count = to.saturating_sub(from).max(0);
    let letters = text.chars().skip(from as usize).take(count as usize);
    checked_text(letters.collect::<String>())
}

fn substring(values: Arguments<'_, '_>) -> Outcome {
    let from = values[1].integer()?.saturating_sub(1);
    let to = match values.get(2).map(|count| count.integer()).transpose()? {
        Some(..0) => return Err("a substring cannot have a negative length".into()),
        Some(count) => from.saturating_add(count),
        None => i64::MAX,
    };
    slice(values[0].text()?, from, to)
}

/// A negative count keeps all but so many.
fn end_of(values: Arguments<'_, '_>, side: Side) -> Outcome {
    let text = values[0].text()?;
    let count = values[1].integer()?;
    let all = length(text);
    let kept = if count < 0 { all + count } else { count }.clamp(0, all);
    match side {
        Side::Left => slice(text, 0, kept),
        _ => slice(text, all - kept, all),
    }
}

fn trim(values: Arguments<'_, '_>, side: Side) -> Outcome {
    let unwanted = values.get(1).map_or(Ok(" "), |letters| letters.text())?;
    let is_unwanted = |letter| unwanted.contains(letter);
    let mut text = values[0].text()?;
    if side != Side::Right {
        text = text.trim_start_matches::<&dyn Fn(char) -> bool>(&is_unwanted);
    }
    if side != Side::Left {
        text = text.trim_end_matches(is_unwanted);
    }
    checked_text(text)
}

/// A text that is longer already is cut.
fn pad(values: Arguments<'_, '_>, side: Side) -> Outcome {
    let text = values[0].text()?;
    let wanted = values[1].integer()?.max(0);
    let filler = values.get(2).map_or(Ok(" "), |filler| filler.text())?;
    check_length(wanted as usize)?;
    let Ok(missing) = usize::try_from(wanted - length(text)) else {
        return slice(text, 0, wanted);
    };
    let padding: String = filler.chars().cycle().take(missing).collect();
    match side {
        Side::Left => checked_text(padding + text),
        _ => checked_text(text.to_owned() + &padding),
    }
}

fn replace(text: &str, old: &str, new: &str) -> Outcome {
    if old.is_empty() {
        return checked_text(text);
    }
    check_length(text.matches(old).count().saturating_mul(new.len()))?;
    checked_text(text.replace(old, new))
}

/// A negative number counts from the end.
fn split_part(text: &str, separator: &str, number: i64) -> Outcome {
    let parts: Vec<&str> = match separator {
        "" => vec![text],
        _ => text.split(separator).collect(),
    };
    let index = match number {
        0 => return Err("split_part counts from 1, or back from -1".into()),
        1.. => number - 1,
        _ => parts.len() as i64 + number,
    };
    let part = usize::try_from(index).ok().and_then(|at| parts.get(at));
    checked_text(part.copied().unwrap_or_default())
}

fn position(text: &str, wanted: &str) -> Outcome {
    let found = text.find(wanted).map(|at| length(&text[..at]) + 1);
    Ok(Scalar::Integer(found.unwrap_or(0)))
}

/// One letter for one, as PostgreSQL does it, so `ß` stays as it is.
fn upper(text: &str) -> String {
    let upper = |letter: char| match letter.to_uppercase() {
        mut letters if letters.len() == 1 => letters.next().unwrap_or(letter),
        _ => letter,
    };
    text.chars().map(upper).collect()
}

pub fn lower(text: &str) -> String {
    let lower = |letter: char| letter.to_lowercase().next().unwrap_or(letter);
    text.chars().map(lower).collect()
}

pub fn check_encoding(name: &str) -> Result<(), String> {
    if !name.eq_ignore_ascii_case("hex") {
        return Err("encode knows only 'hex'".into());
    }
    Ok(())
}

fn encode(values: Arguments<'_, '_>) -> Outcome {
    check_encoding(values[1].text()?)?;
    checked_text(hex::encode(values[0].bytes()?))
}

#[rustfmt::skip]
pub const SIGNATURES: &[Signature] = &[
    signature("length", &[Text], Integer, |v, _| Ok(Scalar::Integer(length(v[0].text()?)))),
    signature("length", &[Bytes], Integer, |v, _| Ok(Scalar::Integer(v[0].bytes()?.len() as i64))),
    signature("lower", &[Text], Text, |v, _| checked_text(lower(v[0].text()?))),
    signature("upper", &[Text], Text, |v, _| checked_text(upper(v[0].text()?))),
    signature("substr", &[Text, Integer], Text, |v, _| substring(v)),
    signature("substr", &[Text, Integer, Integer], Text, |v, _| substring(v)),
    signature("left", &[Text, Integer], Text, |v, _| end_of(v, Side::Left)),
    signature("right", &[Text, Integer], Text, |v, _| end_of(v, Side::Right)),
    signature("btrim", &[Text], Text, |v, _| trim(v, Side::Both)),
    signature("btrim", &[Text, Text], Text, |v, _| trim(v, Side::Both)),
    signature("ltrim", &[Text], Text, |v, _| trim(v, Side::Left)),
    signature("ltrim", &[Text, Text], Text, |v, _| trim(v, Side::Left)),
    signature("rtrim", &[Text], Text, |v, _| trim(v, Side::Right)),
    signature("rtrim", &[Text, Text], Text, |v, _| trim(v, Side::Right)),
    signature("lpad", &[Text, Integer], Text, |v, _| pad(v, Side::Left)),
    signature("lpad", &[Text, Integer, Text], Text, |v, _| pad(v, Side::Left)),
    signature("rpad", &[Text, Integer], Text, |v, _| pad(v, Side::Right)),
    signature("rpad", &[Text, Integer, Text], Text, |v, _| pad(v, Side::Right)),
    signature("replace", &[Text, Text, Text], Text, |v, _| replace(v[0].text()?, v[1].text()?, v[2].text()?)),
    signature("split_part", &[Text, Text, Integer], Text, |v, _| split_part(v[0].text()?, v[1].text()?, v[2].integer()?)),
    signature("strpos", &[Text, Text], Integer, |v, _| position(v[0].text()?, v[1].text()?)),
    signature("starts_with", &[Text, Text], Bool, |v, _| Ok(Scalar::Bool(v[0].text()?.starts_with(v[1].text()?)))),

    signature("md5", &[Text], Text, |v, _| checked_text(hex::encode(Md5::digest(v[0].text()?)))),
    signature("md5", &[Bytes], Text, |v, _| checked_text(hex::encode(Md5::digest(v[0].bytes()?)))),
    signature("sha256", &[Bytes], Bytes, |v, _| Ok(Scalar::Bytes(Sha256::digest(v[0].bytes()?).to_vec().into()))),
    // PostgreSQL has no such form. It gives hex digits, as md5 does.
    signature("sha256", &[Text], Text, |v, _| checked_text(hex::encode(Sha256::digest(v[0].text()?)))),
    signature("encode", &[Bytes, Text], Text, |v, _| encode(v)),
];
