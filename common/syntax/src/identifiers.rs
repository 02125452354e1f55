//! `{name}` in users' SQL, where it is all or part of an identifier.

use partwise_base::Result;
use sqlparser::tokenizer::Token;

use crate::Engine;
use crate::tokens::{Located, Quoting, tokenize};

fn is_part_of_a_name(located: &Located) -> bool {
    match &located.token {
        Token::Word(word) => word.quote_style.is_none(),
        Token::Number(..) | Token::LBrace | Token::RBrace => true,
        _ => false,
    }
}

/// Gives `fill` each word that has braces in it, such as `log_{tenant}`, and puts its answer, if it
/// has one, in the word's place. Quoted text and comments stay as they are.
pub fn fill_identifiers(
    sql: &str,
    engine: Engine,
    fill: impl Fn(&str) -> Result<Option<String>>,
) -> Result<String> {
    if !sql.contains('{') {
        return Ok(sql.into());
    }
    let tokens = tokenize(sql, &Quoting(engine))?;
    let mut filled = String::new();
    for run in tokens.chunk_by(|a, b| is_part_of_a_name(a) && is_part_of_a_name(b)) {
        let text = &sql[run[0].bytes.start..run[run.len() - 1].bytes.end];
        let has_braces = run.iter().any(|it| it.token == Token::LBrace);
        let identifier = if has_braces { fill(text)? } else { None };
        filled += identifier.as_deref().unwrap_or(text);
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bare_words_are_filled() {
        let sql = "SELECT '{a}', \"{a}\" FROM {a}.log_{a}_2 x /* {a} */";
        let filled = fill_identifiers(sql, Engine::Postgres, |word| Ok(Some(format!("<{word}>"))));
        assert_eq!(
            filled.unwrap(),
            "SELECT '{a}', \"{a}\" FROM <{a}>.<log_{a}_2> x /* {a} */"
        );
    }
}
