//! The best methods for each kind of problem, at each size that has been tuned.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Method;
use crate::operation::Sizes;

/// Beyond this many rows, a kind loses its oldest.
const MOST_ROWS: usize = 256;

/// How far a row can be trusted, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Quality {
    /// The candidates were only timed alone, or while requests were using the device too.
    Rough,
    /// The whole search ran undisturbed, but without the vendor's libraries.
    Background,
    /// The application asked for it, so every candidate took part.
    Explicit,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Row {
    pub sizes: Sizes,
    /// The best first. The others serve sizes at which it is not valid.
    pub methods: Vec<Method>,
    pub quality: Quality,
}

/// Rows by kind of problem. A clone shares them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Table(BTreeMap<u64, Arc<Vec<Row>>>);

impl Table {
    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&self.0.iter().map(|(kind, rows)| (kind, &**rows)).collect::<Vec<_>>())
    }

    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        let kinds: Vec<(u64, Vec<Row>)> = serde_json::from_slice(json)?;
        Ok(Self(kinds.into_iter().map(|(kind, rows)| (kind, Arc::new(rows))).collect()))
    }

    pub fn has_kind(&self, kind: u64) -> bool {
        self.0.contains_key(&kind)
    }

    pub fn kinds(&self) -> usize {
        self.0.len()
    }

    pub fn rows(&self, kind: u64) -> &[Row] {
        self.0.get(&kind).map_or(&[], |rows| rows)
    }

    /// The row whose sizes are nearest to these, and the factor by which they differ: 1 if they are the same.
    pub fn nearest(&self, kind: u64, sizes: Sizes) -> Option<(&Row, f64)> {
        let with_distances = self.rows(kind).iter().map(|row| (row, distance(row.sizes, sizes)));
        with_distances.min_by(|(_, a), (_, b)| a.total_cmp(b))
    }

    /// Adds the kind, and some rows. Each replaces any for the same sizes, unless that is of better quality.
    pub fn merge(&mut self, kind: u64, new_rows: impl IntoIterator<Item = Row>) {
        let rows = Arc::make_mut(self.0.entry(kind).or_default());
        for new in new_rows {
            match rows.iter_mut().find(|row| row.sizes == new.sizes) {
                Some(old) if old.quality > new.quality => {}
                Some(old) => *old = new,
                None => rows.push(new),
            }
        }
        rows.drain(..rows.len().saturating_sub(MOST_ROWS));
    }
}

fn distance(a: Sizes, b: Sizes) -> f64 {
    a.into_iter().zip(b).map(|(a, b)| a.max(b) as f64 / a.min(b).max(1) as f64).product()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(size: usize, method: usize, quality: Quality) -> Row {
        Row { sizes: [size, 1, 1], methods: vec![Method::of_kernel(0, [method])], quality }
    }

    fn nearest(table: &Table, size: usize) -> Option<(u8, f64)> {
        table.nearest(7, [size, 1, 1]).map(|(row, distance)| (row.methods[0].parameters[0], distance))
    }

    #[test]
    fn nearness_is_a_ratio() {
        let mut table = Table::default();
        assert_eq!(nearest(&table, 64), None);
        table.merge(7, [row(64, 1, Quality::Rough), row(1024, 2, Quality::Rough)]);
        assert_eq!([64, 128, 512].map(|size| nearest(&table, size)), [(1, 1.0), (1, 2.0), (2, 2.0)].map(Some));
    }

    #[test]
    fn a_rough_row_never_replaces_a_better_one() {
        let mut table = Table::default();
        table.merge(7, [row(64, 1, Quality::Rough), row(64, 2, Quality::Background), row(64, 3, Quality::Rough)]);
        assert_eq!((table.rows(7).len(), nearest(&table, 64)), (1, Some((2, 1.0))));
    }

    #[test]
    fn a_full_kind_loses_its_oldest_rows() {
        let mut table = Table::default();
        table.merge(7, (1..=MOST_ROWS + 2).map(|size| row(size, 0, Quality::Rough)));
        assert_eq!((table.rows(7).len(), table.rows(7)[0].sizes[0]), (MOST_ROWS, 3));
    }
}
