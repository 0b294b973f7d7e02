//! Numbers as people read them.

/// Three significant digits, for a value from 1 up.
fn digits(value: f64) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}")
}

/// `1.50 ms`.
pub fn time(nanos: u64) -> String {
    match nanos {
        0 => "0".into(),
        1..1000 => format!("{nanos} ns"),
        1000..999_500 => format!("{} µs", digits(nanos as f64 / 1e3)),
        999_500..999_500_000 => format!("{} ms", digits(nanos as f64 / 1e6)),
        _ => format!("{} s", digits(nanos as f64 / 1e9)),
    }
}

/// `12.0 kB`.
pub fn bytes(bytes: u64) -> String {
    match bytes {
        0..1000 => format!("{bytes} B"),
        1000..999_500 => format!("{} kB", digits(bytes as f64 / 1e3)),
        999_500..999_500_000 => format!("{} MB", digits(bytes as f64 / 1e6)),
        _ => format!("{} GB", digits(bytes as f64 / 1e9)),
    }
}

/// `1,234`.
pub fn count(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", self::count(count / 1000), count % 1000) }
}

/// `1 sample`, `2 processes`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = if number == 1 {
        ""
    } else if noun.ends_with(['s', 'h']) {
        "es"
    } else {
        "s"
    };
    format!("{} {noun}{ending}", count(number))
}

/// `once`, `twice`, `3 times`.
pub fn times(number: u64) -> String {
    match number {
        1 => "once".into(),
        2 => "twice".into(),
        _ => counted(number, "time"),
    }
}

/// Blank for none, so that the eye finds the rest.
pub fn percent(share: f64) -> String {
    match 100.0 * share {
        0.0 => String::new(),
        ..0.05 => "<0.1%".into(),
        99.95.. => "100%".into(),
        percent => format!("{percent:.1}%"),
    }
}

/// `12%`, for a sentence.
pub fn whole_percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share.clamp(0.0, 1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        assert_eq!(
            [999, 9_996, 999_499, 999_500, 12_345_000_000].map(time),
            ["999 ns", "10.0 µs", "999 µs", "1.00 ms", "12.3 s"]
        );
        assert_eq!([0, 1_000_007].map(count), ["0", "1,000,007"]);
        assert_eq!([0.0, 0.0001, 0.1234, 0.9999].map(percent), ["", "<0.1%", "12.3%", "100%"]);
    }
}
