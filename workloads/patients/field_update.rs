//! Every step streams two 96 MB arrays. The cure takes all steps on one cached block at a time.
const CELLS: usize = 12 << 20;
const STEPS: usize = 70;

#[inline(never)]
fn accumulate(field: &mut [f64], source: &[f64]) {
    for (cell, add) in field.iter_mut().zip(source) {
        *cell += add;
    }
}

fn simulate(field: &mut [f64], source: &[f64], block: usize) {
    for (field, source) in field.chunks_mut(block).zip(source.chunks(block)) {
        for _ in 0..STEPS {
            accumulate(field, source);
        }
    }
}

fn main() {
    let block = if std::env::args().any(|arg| arg == "--fixed") { 1024 } else { CELLS };
    let source: Vec<f64> = (0..CELLS).map(|i| (i % 100) as f64).collect();
    let mut field = vec![1.0; CELLS];
    simulate(&mut field, &source, block);
    println!("checksum {}", field.iter().sum::<f64>());
}
