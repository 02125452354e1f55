//! Which columns' text an expression hands on, or reads as numbers, with its spelling unchanged.

use crate::tree::{Expression, Form, Node};
use crate::types::Type;

/// Those that give one of their operands, at most trimmed or in another letter case.
const HANDING_ON: [&str; 9] = [
    "coalesce", "nullif", "greatest", "least", "btrim", "ltrim", "rtrim", "lower", "upper",
];

impl Node {
    fn handed_on<'a>(&'a self, into: &mut Vec<&'a str>) {
        let last = self.operands.len().saturating_sub(1);
        if let Form::Column(name) = &self.form {
            into.push(name);
        }
        for (index, operand) in self.operands.iter().enumerate() {
            let is_a_result = match &self.form {
                Form::Case => index % 2 == 1 || index == last,
                Form::Cast(cast) => cast.to == Type::Text,
                Form::Call(name) => HANDING_ON.contains(&name.as_str()),
                _ => false,
            };
            if is_a_result {
                operand.handed_on(into);
            }
        }
    }

    fn cast_to_numbers<'a>(&'a self, into: &mut Vec<&'a str>) {
        for operand in &self.operands {
            if matches!(self.form, Form::Cast(cast) if cast.to.is_number()) {
                operand.handed_on(into);
            }
            operand.cast_to_numbers(into);
        }
    }
}

impl Expression {
    /// The columns whose value may be its result.
    pub fn columns_handed_on(&self) -> Vec<&str> {
        let mut columns = Vec::new();
        self.root.handed_on(&mut columns);
        columns
    }

    pub fn columns_cast_to_numbers(&self) -> Vec<&str> {
        let mut columns = Vec::new();
        self.root.cast_to_numbers(&mut columns);
        columns
    }
}
