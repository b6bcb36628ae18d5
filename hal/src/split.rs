//! The ways to divide a device into sub-devices.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::{DeviceInfo, Error, Result};

/// How to divide a device's compute units. As text: `equally:2`, `counts:2+6` or `affinity:numa`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// As many sub-devices as there is room for, with this many units each.
    Equally(u32),
    /// One sub-device for each count of units.
    ByCounts(Vec<u32>),
    /// One sub-device for each group of units that share this.
    ByAffinity(Affinity),
}

/// What the compute units of one sub-device share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Affinity {
    /// A memory node.
    Numa,
    /// A level-4 cache.
    L4,
    /// A level-3 cache.
    L3,
    /// A level-2 cache.
    L2,
    /// A level-1 cache.
    L1,
    /// The first of the above that divides the device.
    Next,
}

impl Split {
    pub(crate) fn check(&self, info: &DeviceInfo) -> Result<()> {
        let Some(most) = info.max_sub_devices.filter(|&most| most > 0) else {
            return Err(Error::Unsupported("sub-devices".into()));
        };
        let counts = match self {
            Self::Equally(units) => std::slice::from_ref(units),
            Self::ByCounts(counts) => counts,
            Self::ByAffinity(_) => return Ok(()),
        };
        require!(!counts.is_empty() && !counts.contains(&0), "a sub-device needs at least one compute unit");
        let units = counts.iter().map(|&count| u64::from(count)).sum();
        let limits = [
            ("a number of compute units", units, info.compute_units.map_or(u64::MAX, u64::from)),
            ("a number of sub-devices", counts.len() as u64, most.into()),
        ];
        match limits.into_iter().find(|(_, requested, limit)| requested > limit) {
            Some((what, requested, limit)) => Err(Error::OverLimit { what, requested, limit }),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Equally(units) => write!(f, "equally:{units}"),
            Self::ByCounts(counts) => {
                write!(f, "counts:{}", Vec::from_iter(counts.iter().map(u32::to_string)).join("+"))
            }
            Self::ByAffinity(shared) => write!(f, "affinity:{}", format!("{shared:?}").to_lowercase()),
        }
    }
}

impl FromStr for Split {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |text: &str| {
            let (way, how) = text.split_once(':')?;
            Some(match (way, how) {
                ("equally", _) => Self::Equally(how.parse().ok()?),
                ("counts", _) => Self::ByCounts(how.split('+').map(|count| count.parse().ok()).collect::<Option<_>>()?),
                ("affinity", "numa") => Self::ByAffinity(Affinity::Numa),
                ("affinity", "l4") => Self::ByAffinity(Affinity::L4),
                ("affinity", "l3") => Self::ByAffinity(Affinity::L3),
                ("affinity", "l2") => Self::ByAffinity(Affinity::L2),
                ("affinity", "l1") => Self::ByAffinity(Affinity::L1),
                ("affinity", "next") => Self::ByAffinity(Affinity::Next),
                _ => return None,
            })
        };
        parse(&text.trim().to_lowercase()).ok_or_else(|| {
            Error::InvalidArgument(format!(
                "{text:?} is not a way to split a device: write equally:UNITS, counts:UNITS+UNITS, \
                 or affinity: with numa, l4, l3, l2, l1 or next"
            ))
        })
    }
}
