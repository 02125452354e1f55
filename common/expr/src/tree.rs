//! An expression as it is written, before its names and types are known.

use std::ops::Range;
use std::sync::Arc;

use partwise_data::Origin;

use crate::cast::CastTo;

/// How many characters an error shows on each side of the place that it points to.
const SHOWN_AROUND: usize = 60;

#[derive(Clone, Debug)]
pub struct Expression {
    /// The text that it was read from, which may hold more than this expression.
    pub(crate) text: Arc<str>,
    pub(crate) root: Node,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub form: Form,
    pub operands: Vec<Node>,
    /// The characters of the text from its first name or value to its last.
    pub place: Range<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Form {
    Null,
    Bool(bool),
    Number(String),
    /// A string in quotes, which takes the type that its neighbours call for.
    Text(String),
    Column(String),
    Parameter(String),
    /// `file()` or `line()`.
    Origin(Origin),
    Cast(CastTo),
    And,
    Or,
    /// Pairs of a condition and a result, and then the result for all other rows.
    Case,
    /// A value, and then the list.
    In,
    /// An operator or a function, by its name in lower case.
    Call(String),
}

/// What is wrong with a part of an expression.
pub(crate) struct Mistake {
    pub cause: String,
    pub place: Range<usize>,
}

impl Mistake {
    /// The cause, and under it the text with a mark beneath the place.
    pub fn shown_in(&self, text: &str) -> String {
        let letters: Vec<char> = text.trim_end().chars().collect();
        let start = self.place.start.min(letters.len());
        let end = self.place.end.clamp(start, start + SHOWN_AROUND);
        let first = start.saturating_sub(SHOWN_AROUND);
        let last = (end + SHOWN_AROUND).min(letters.len());
        let on_one_line = |letter: &char| if letter.is_control() { ' ' } else { *letter };
        let line: String = letters[first..last].iter().map(on_one_line).collect();
        let indent = " ".repeat(start - first);
        let mark = "^".repeat((end - start).max(1));
        format!("{}\n    {line}\n    {indent}{mark}", self.cause)
    }
}

impl Node {
    pub fn mistake(&self, cause: impl Into<String>) -> Mistake {
        Mistake {
            cause: cause.into(),
            place: self.place.clone(),
        }
    }

    fn forms<'a>(&'a self, into: &mut Vec<&'a Form>) {
        into.push(&self.form);
        for operand in &self.operands {
            operand.forms(into);
        }
    }
}

/// Where its parts stand in the text makes no difference.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.form == other.form && self.operands == other.operands
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.root == other.root
    }
}

impl Expression {
    pub fn column(name: &str) -> Self {
        Self {
            text: name.into(),
            root: Node {
                form: Form::Column(name.into()),
                operands: Vec::new(),
                place: 0..name.chars().count(),
            },
        }
    }

    pub fn text(&self) -> &str {
        self.text.trim()
    }

    /// The column's name, if the expression is nothing more.
    pub fn as_column(&self) -> Option<&str> {
        match &self.root.form {
            Form::Column(name) => Some(name),
            _ => None,
        }
    }

    fn forms(&self) -> impl Iterator<Item = &Form> {
        let mut forms = Vec::new();
        self.root.forms(&mut forms);
        forms.into_iter()
    }

    pub fn columns(&self) -> impl Iterator<Item = &String> {
        self.forms().filter_map(|form| match form {
            Form::Column(name) => Some(name),
            _ => None,
        })
    }

    pub fn parameters(&self) -> impl Iterator<Item = &String> {
        self.forms().filter_map(|form| match form {
            Form::Parameter(name) => Some(name),
            _ => None,
        })
    }
}
