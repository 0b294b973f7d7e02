//! One call site meets six `dyn Rule` types in random order. The cure groups them by type.
trait Rule {
    fn apply(&self, price: u64) -> u64;
}

struct Tier<const N: u64>(u64);

impl<const N: u64> Rule for Tier<N> {
    fn apply(&self, price: u64) -> u64 {
        price * N + self.0
    }
}

#[inline(never)]
fn total_price(rules: &[Box<dyn Rule>], price: u64) -> u64 {
    rules.iter().map(|rule| rule.apply(price)).sum()
}

fn make_rule(kind: u64) -> Box<dyn Rule> {
    match kind {
        0 => Box::new(Tier::<3>(1)),
        1 => Box::new(Tier::<5>(2)),
        2 => Box::new(Tier::<7>(3)),
        3 => Box::new(Tier::<11>(4)),
        4 => Box::new(Tier::<13>(5)),
        _ => Box::new(Tier::<17>(6)),
    }
}

fn main() {
    let seeds = std::iter::successors(Some(1u64), |s| Some(s.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1)));
    let mut kinds: Vec<u64> = seeds.take(60_000).map(|s| (s >> 40) % 6).collect();
    if std::env::args().any(|arg| arg == "--fixed") {
        kinds.sort_unstable();
    }
    let rules: Vec<_> = kinds.into_iter().map(make_rule).collect();
    println!("checksum {:x}", (0..2000).map(|price| total_price(&rules, price)).sum::<u64>());
}
