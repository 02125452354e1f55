//! How `min` and `max` compare a column's values. Text that stands for something else, such as
//! `10 days`, compares as what it stands for.

use std::cmp::Ordering;
use std::net::IpAddr;
use std::sync::Arc;

use crate::clock::{self, Interval};
use crate::{Cell, Kind, decimal, spelling};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Order {
    /// That of the cells themselves.
    #[default]
    Natural,
    /// An enum's, least first.
    Labels(Arc<[String]>),
    Length,
    ZonedTime,
    /// With its places.
    Money(u32),
    Address,
}

/// Compared from left to right.
type Rank = (i128, u128, i64, u128);

fn simple(rank: i128) -> Rank {
    (rank, 0, 0, 0)
}

/// By family, then network, then the mask's length, then host.
fn address_rank(text: &str) -> Option<Rank> {
    let (address, mask) = text.split_once('/').unwrap_or((text, "128"));
    let (family, bits) = match address.parse().ok()? {
        IpAddr::V4(address) => (4, u128::from(address.to_bits()) << 96),
        IpAddr::V6(address) => (6, address.to_bits()),
    };
    let mask: u32 = mask.parse().ok()?;
    let network = bits & !u128::MAX.checked_shr(mask).unwrap_or(0);
    Some((family, network, mask.into(), bits))
}

impl Order {
    /// `None` for a type whose order Partwise does not know.
    pub fn of(kind: Kind, labels: &[String]) -> Option<Self> {
        Some(match kind {
            Kind::Enum if labels.is_empty() => return None,
            Kind::Json | Kind::Array | Kind::Other => return None,
            Kind::Enum => Self::Labels(labels.into()),
            Kind::Interval | Kind::Duration(_) => Self::Length,
            Kind::ZonedTime(_) => Self::ZonedTime,
            Kind::Money { places, .. } => Self::Money(places),
            Kind::Address { .. } => Self::Address,
            _ => Self::Natural,
        })
    }

    fn rank(&self, cell: Cell<'_>) -> Option<Rank> {
        let Cell::Text(text) = cell else { return None };
        match self {
            Self::Natural => None,
            Self::Labels(labels) => {
                let position = labels.iter().position(|label| label == text)?;
                Some(simple(position as i128))
            }
            Self::Length => Some(simple(match text {
                "infinity" => i128::MAX,
                "-infinity" => i128::MIN,
                _ => Interval::parse(text)?.length(),
            })),
            Self::ZonedTime => {
                let (time, offset) = clock::split_offset(text)?;
                let offset = offset?;
                Some(((clock::parse_time(time)? - offset).into(), 0, -offset, 0))
            }
            Self::Money(places) => {
                let (units, scale) = decimal::scaled(&spelling::printed_money(text, *places)?)?;
                decimal::rescale(units, places.checked_sub(scale)?).map(simple)
            }
            Self::Address => address_rank(text),
        }
    }

    /// Whether the value has a place in this order. A label that was added after planning has none.
    pub fn has(&self, cell: Cell<'_>) -> bool {
        *self == Self::Natural || !matches!(cell, Cell::Text(_)) || self.rank(cell).is_some()
    }

    #[inline]
    pub fn compare(&self, a: Cell<'_>, b: Cell<'_>) -> Ordering {
        if matches!(self, Self::Natural) {
            return a.compare(b);
        }
        match (self.rank(a), self.rank(b)) {
            (Some(a), Some(b)) => a.cmp(&b),
            _ => a.compare(b),
        }
    }
}
