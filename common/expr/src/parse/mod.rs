//! From text to expressions, by way of `sqlparser`. Errors point into the text.

mod convert;
mod grammar;

use convert::Converter;
use grammar::Grammar;
use sqlparser::ast::{self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArguments};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::tree::{Expression, Mistake};

const MOST_BYTES: usize = 100_000;
/// The checks and the evaluation recurse, and must fit a thread's stack.
const MOST_DEPTH: usize = 100;
/// `sqlparser` reads `a + b + c` in a loop, but drops the tree that it makes by recursion.
const MOST_WORDS_AND_SIGNS: usize = 4000;

pub(crate) const AGGREGATES: [&str; 5] = ["count", "sum", "min", "max", "avg"];

/// One entry of a `select`.
#[derive(Clone, Debug, PartialEq)]
pub enum SelectItem {
    All,
    Named { name: String, value: Expression },
}

/// `function([DISTINCT] argument) [FILTER (WHERE condition)]`.
pub struct AggregateCall {
    /// In lower case.
    pub function: String,
    pub is_distinct: bool,
    /// `None` for `*`.
    pub argument: Option<Expression>,
    pub filter: Option<Expression>,
}

struct Reader<'a> {
    parser: Parser<'static>,
    converter: Converter<'a>,
}

fn too_deep() -> String {
    format!(
        "this is nested more than {MOST_DEPTH} deep; compute a part of it in an earlier `select`"
    )
}

fn check_size(tokens: &[TokenWithSpan], converter: &Converter<'_>) -> Result<(), Mistake> {
    let mut depth = 0usize;
    let mut words_and_signs = 0;
    for token in tokens {
        match &token.token {
            Token::LParen | Token::LBracket => depth += 1,
            Token::RParen | Token::RBracket => depth = depth.saturating_sub(1),
            Token::Whitespace(_) | Token::Comma | Token::Number(..) => {}
            Token::SingleQuotedString(_) => {}
            _ => words_and_signs += 1,
        }
        if depth > MOST_DEPTH {
            return Err(converter.mistake_at(token.span, too_deep()));
        }
        if words_and_signs > MOST_WORDS_AND_SIGNS {
            let cause = format!(
                "an expression has at most {MOST_WORDS_AND_SIGNS} names and operators; keep long \
                 lists of rules in a table, and use `lookup`"
            );
            return Err(converter.mistake_at(token.span, cause));
        }
    }
    Ok(())
}

/// Reads the whole of a text with `read`.
fn whole<T>(
    text: &str,
    read: impl FnOnce(&mut Reader<'_>) -> Result<T, Mistake>,
) -> Result<T, String> {
    if text.len() > MOST_BYTES {
        return Err(format!(
            "an expression has at most {MOST_BYTES} bytes; keep long lists in a table, and use \
             `lookup`"
        ));
    }
    let reading = Reader::new(text).and_then(|mut reader| {
        let value = read(&mut reader)?;
        match reader.parser.peek_token().token {
            Token::EOF => Ok(value),
            other => Err(reader.mistake_here(format!("the expression should end before {other}"))),
        }
    });
    reading.map_err(|mistake| mistake.shown_in(text))
}

impl<'a> Reader<'a> {
    fn new(text: &'a str) -> Result<Self, Mistake> {
        let converter = Converter::new(text);
        let tokens = Tokenizer::new(&Grammar, text).tokenize_with_location();
        let tokens = tokens.map_err(|cause| {
            let span = cause.location.span_to(cause.location);
            converter.mistake_at(span, format!("this cannot be read: {}", cause.message))
        })?;
        check_size(&tokens, &converter)?;
        // Its limit lies beyond ours, so that a text has one reason to be too deep.
        let parser = Parser::new(&Grammar).with_recursion_limit(MOST_DEPTH * 3);
        Ok(Self {
            parser: parser.with_tokens_with_locations(tokens),
            converter,
        })
    }

    fn mistake_here(&self, cause: impl Into<String>) -> Mistake {
        self.converter
            .mistake_at(self.parser.peek_token().span, cause)
    }

    fn misread(&self, error: ParserError) -> Mistake {
        let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error
        else {
            return self.mistake_here(too_deep());
        };
        // Only its message says where it was, in a form that counts from the expression's start.
        let (cause, place) = message.rsplit_once(" at Line: ").unwrap_or((&message, ""));
        let cause = format!("this cannot be read: {cause}");
        let numbers = place.split_once(", Column: ");
        match numbers.and_then(|(line, column)| line.parse().ok().zip(column.parse().ok())) {
            Some((line, column)) => {
                let location = sqlparser::tokenizer::Location::new(line, column);
                self.converter.mistake_at(location.span_to(location), cause)
            }
            None => self.mistake_here(cause),
        }
    }

    fn syntax_tree(&mut self) -> Result<ast::Expr, Mistake> {
        let parsed = self.parser.parse_expr();
        parsed.map_err(|error| self.misread(error))
    }

    fn expression(&mut self) -> Result<Expression, Mistake> {
        let tree = self.syntax_tree()?;
        self.converter.expression(&tree)
    }

    fn select_item(&mut self) -> Result<SelectItem, Mistake> {
        if self.parser.consume_token(&Token::Mul) {
            return Ok(SelectItem::All);
        }
        let value = self.expression()?;
        let name = if self.parser.parse_keyword(Keyword::AS) {
            let name = self.parser.parse_identifier();
            name.map_err(|error| self.misread(error))?.value
        } else if let Some(column) = value.as_column() {
            column.into()
        } else {
            let cause = "this needs a name; end it with AS and one";
            return Err(value.root.mistake(cause));
        };
        Ok(SelectItem::Named { name, value })
    }

    fn aggregate_call(&mut self) -> Result<Option<AggregateCall>, Mistake> {
        let ast::Expr::Function(call) = self.syntax_tree()? else {
            return Ok(None);
        };
        let FunctionArguments::List(list) = &call.args else {
            return Ok(None);
        };
        let function = call.name.to_string().to_lowercase();
        let argument = match &list.args[..] {
            _ if !convert::is_plain(&call, list) => return Ok(None),
            // What an aggregate inside another function lacks is for the caller to say.
            _ if !AGGREGATES.contains(&&*function) => return Ok(None),
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] => None,
            [FunctionArg::Unnamed(FunctionArgExpr::Expr(value))] => Some(value),
            _ => return Ok(None),
        };
        let mut convert = |tree: Option<&ast::Expr>| {
            let converted = tree.map(|tree| self.converter.expression(tree));
            converted.transpose()
        };
        Ok(Some(AggregateCall {
            function,
            is_distinct: list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
            argument: convert(argument)?,
            filter: convert(call.filter.as_deref())?,
        }))
    }
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self, String> {
        whole(text, |reader| reader.expression())
    }
}

impl SelectItem {
    /// One item, or several with commas between them.
    pub fn parse(text: &str) -> Result<Vec<Self>, String> {
        whole(text, |reader| {
            let mut items = vec![reader.select_item()?];
            while reader.parser.consume_token(&Token::Comma) {
                items.push(reader.select_item()?);
            }
            Ok(items)
        })
    }
}

impl AggregateCall {
    /// `None` if the text is an expression of another form.
    pub fn parse(text: &str) -> Result<Option<Self>, String> {
        whole(text, |reader| reader.aggregate_call())
    }
}
