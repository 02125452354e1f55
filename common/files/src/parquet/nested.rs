//! Puts a nested value together from its leaves, as JSON.

use std::ops::Range;

use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::Type;
use partwise_data::{Cell, Kind};

use super::leaf::Leaf;
use crate::cells::Found;
use crate::json::write_value;

pub struct Node {
    /// Below this definition level it is NULL.
    defined: i16,
    /// The leaves under it, among those of its column.
    leaves: Range<usize>,
    shape: Shape,
}

enum Shape {
    Leaf,
    Struct(Vec<(String, Node)>),
    /// With the levels of its repeated field.
    List(Levels, Box<Node>),
    Map(Levels, Box<Node>, Box<Node>),
}

#[derive(Clone, Copy, Default)]
struct Levels {
    definition: i16,
    repetition: i16,
}

impl Levels {
    fn inside(self, field: &Type) -> Self {
        let repetition = field.get_basic_info().repetition();
        Self {
            definition: self.definition + i16::from(repetition != Repetition::REQUIRED),
            repetition: self.repetition + i16::from(repetition == Repetition::REPEATED),
        }
    }
}

pub fn is_repeated(field: &Type) -> bool {
    field.get_basic_info().repetition() == Repetition::REPEATED
}

/// A list's repeated group usually only wraps its item. In older files, it is the item.
fn wrapped_item<'t>(list: &Type, repeated: &'t Type) -> Option<&'t Type> {
    let is_the_item =
        repeated.name() == "array" || repeated.name() == format!("{}_tuple", list.name());
    match repeated.is_group().then(|| repeated.get_fields())? {
        [item] if !is_the_item && !is_repeated(item) => Some(item),
        _ => None,
    }
}

impl Node {
    pub fn of_column(field: &Type) -> Self {
        Self::of(field, Levels::default(), &mut 0)
    }

    fn of(field: &Type, outer: Levels, next_leaf: &mut usize) -> Self {
        let own = outer.inside(field);
        let node = Self::of_one(field, own, next_leaf);
        if !is_repeated(field) {
            return node;
        }
        Self {
            defined: outer.definition,
            leaves: node.leaves.clone(),
            shape: Shape::List(own, Box::new(node)),
        }
    }

    /// One value of a field, whether or not that repeats.
    fn of_one(field: &Type, own: Levels, next_leaf: &mut usize) -> Self {
        let first = *next_leaf;
        let children = if field.is_group() {
            field.get_fields()
        } else {
            &[]
        };
        let shape = match (field.get_basic_info().converted_type(), children) {
            _ if field.is_primitive() => {
                *next_leaf += 1;
                Shape::Leaf
            }
            (ConvertedType::LIST, [repeated]) if is_repeated(repeated) => {
                let levels = own.inside(repeated);
                let item = match wrapped_item(field, repeated) {
                    Some(item) => Self::of(item, levels, next_leaf),
                    None => Self::of_one(repeated, levels, next_leaf),
                };
                Shape::List(levels, Box::new(item))
            }
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [pair])
                if is_repeated(pair)
                    && pair.is_group()
                    && let [key, value] = pair.get_fields() =>
            {
                let levels = own.inside(pair);
                let key = Self::of(key, levels, next_leaf);
                Shape::Map(
                    levels,
                    Box::new(key),
                    Box::new(Self::of(value, levels, next_leaf)),
                )
            }
            _ => {
                let member = |it: &std::sync::Arc<Type>| {
                    (it.name().to_owned(), Self::of(it, own, next_leaf))
                };
                Shape::Struct(children.iter().map(member).collect())
            }
        };
        Self {
            defined: own.definition,
            leaves: first..*next_leaf,
            shape,
        }
    }

    /// Moves the leaves past its value. The first leaf that has no fit value says why in `unfit`.
    pub fn write(&self, leaves: &mut [Leaf], out: &mut String, unfit: &mut Option<String>) {
        let own = self.leaves.clone();
        let definition = leaves[own.clone()].first().map_or(-1, Leaf::definition);
        let nothing = match &self.shape {
            _ if definition < self.defined => Some("null"),
            Shape::List(levels, _) if definition < levels.definition => Some("[]"),
            Shape::Map(levels, ..) if definition < levels.definition => Some("{}"),
            _ => None,
        };
        if let Some(nothing) = nothing {
            out.push_str(nothing);
            return leaves[own].iter_mut().for_each(Leaf::step);
        }
        match &self.shape {
            Shape::Leaf => {
                let leaf = &mut leaves[own.start];
                match leaf.found(true) {
                    Found::Unfit(why) => _ = unfit.get_or_insert(why.into()),
                    found => write_found(&found, leaf.meaning.kind, out),
                }
                leaf.step();
            }
            Shape::Struct(members) => {
                for (index, (name, member)) in members.iter().enumerate() {
                    out.push(if index == 0 { '{' } else { ',' });
                    write_value(Cell::Text(name), Kind::Text(None), out);
                    out.push(':');
                    member.write(leaves, out, unfit);
                }
                out.push('}');
            }
            Shape::List(levels, item) => {
                out.push('[');
                item.write(leaves, out, unfit);
                while leaves[own.start].repetition() == levels.repetition {
                    out.push(',');
                    item.write(leaves, out, unfit);
                }
                out.push(']');
            }
            Shape::Map(levels, key, value) => {
                let mut mark = '{';
                while mark == '{' || leaves[own.start].repetition() == levels.repetition {
                    out.push(std::mem::replace(&mut mark, ','));
                    let mut spelled = String::new();
                    key.write(leaves, &mut spelled, unfit);
                    // JSON's keys are text.
                    let kind = if spelled.starts_with('"') {
                        Kind::Json
                    } else {
                        Kind::Text(None)
                    };
                    write_value(Cell::Text(&spelled), kind, out);
                    out.push(':');
                    value.write(leaves, out, unfit);
                }
                out.push('}');
            }
        }
    }
}

/// A value that is unfit is written as the reason.
pub fn write_found(found: &Found<'_>, kind: Kind, out: &mut String) {
    match found {
        Found::Text(text) | Found::Unfit(text) => write_value(Cell::Text(text), kind, out),
        Found::Number(digits) => out.push_str(digits),
        Found::Value(cell) => write_value(*cell, kind, out),
    }
}
