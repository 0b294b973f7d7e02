//! Quantiles of values that come counted.

/// The least value that `percent` of them do not exceed. `counts` are in order of value, or in reverse to count from the top.
pub(crate) fn percentile<V>(counts: impl Iterator<Item = (V, u64)> + Clone, percent: u64) -> Option<V> {
    let all: u128 = counts.clone().map(|it| u128::from(it.1)).sum();
    let (rank, mut seen) = ((all * u128::from(percent)).div_ceil(100).max(1), 0);
    let reached = counts.into_iter().find(|it| {
        seen += u128::from(it.1);
        seen >= rank
    });
    reached.map(|it| it.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_ends_are_the_least_and_the_greatest_that_occur() {
        let at = |percent| super::percentile([(1, 0), (2, 50), (3, 49), (4, 1), (5, 0)].into_iter(), percent);
        assert_eq!([0, 50, 51, 99, 100].map(at), [2, 2, 3, 3, 4].map(Some));
        assert_eq!(super::percentile([(1, 0)].into_iter(), 50), None);
    }
}
