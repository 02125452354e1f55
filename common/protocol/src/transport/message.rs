//! A message is a version byte, then bincode. Fields keep their order for ever.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use partwise_base::{Result, bail, error};

use crate::{PartitionId, StepId};

const VERSION: u8 = 1;
const MOST_BYTES: usize = 16 << 10;

/// These partitions are there for the taking.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub step: StepId,
    pub parts: Vec<PartitionId>,
}

/// A worker is through with an offer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub step: StepId,
    /// The offer's first partition.
    pub first: PartitionId,
    pub completed: u32,
    pub micros: u64,
}

pub fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    let body = bincode::serde::encode_to_vec(message, bincode::config::standard());
    Ok([
        &[VERSION],
        &body.map_err(|cause| error!(Permanent, "{cause}"))?[..],
    ]
    .concat())
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let body = match bytes.split_first() {
        _ if bytes.len() > MOST_BYTES => {
            bail!(
                Permanent,
                "a message of {} bytes is over the limit of {MOST_BYTES}",
                bytes.len()
            )
        }
        Some((&VERSION, body)) => body,
        Some((version, _)) => bail!(
            Permanent,
            "a message has format {version} and this Partwise reads {VERSION}; \
             upgrade it, if the sender is newer"
        ),
        None => bail!(Permanent, "a message is empty"),
    };
    match bincode::serde::decode_from_slice(
        body,
        bincode::config::standard().with_limit::<{ MOST_BYTES * 8 }>(),
    ) {
        Ok((message, used)) if used == body.len() => Ok(message),
        _ => bail!(Permanent, "a message cannot be read"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These bytes may be in flight during an upgrade.
    #[test]
    fn format_1_keeps_its_bytes() {
        let offer = Offer {
            step: StepId(7),
            parts: vec![PartitionId(1), PartitionId(300)],
        };
        let offer_bytes = [1, 14, 2, 2, 251, 88, 2];
        let report = Report {
            step: StepId(7),
            first: PartitionId(1),
            completed: 2,
            micros: 1500,
        };
        let report_bytes = [1, 14, 2, 2, 251, 220, 5];
        assert_eq!(encode(&offer).unwrap(), offer_bytes);
        assert_eq!(decode::<Offer>(&offer_bytes).unwrap(), offer);
        assert_eq!(encode(&report).unwrap(), report_bytes);
        assert_eq!(decode::<Report>(&report_bytes).unwrap(), report);
    }

    #[test]
    fn strange_messages_are_refused() {
        assert!(
            decode::<Offer>(&[2, 14, 0])
                .unwrap_err()
                .message
                .contains("format 2")
        );
        for bytes in [
            &[][..],
            &[1],
            &[1, 14, 0, 0],
            &[1, 14, 253, 255, 255, 255, 255, 255, 255, 255, 127],
            &[1; 20_000],
        ] {
            assert!(decode::<Offer>(bytes).is_err());
        }
    }
}
