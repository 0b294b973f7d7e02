//! The arrows beside a listing that show its jumps.

use std::ops::RangeInclusive;

/// More would take the room of the code. The longest jumps go without.
const LANES: usize = 5;

pub struct Arrows {
    /// For each line, what each lane has there, the nearest to the code first.
    lines: Vec<[char; LANES]>,
    /// For each line, whether an arrow ends there.
    arrives: Vec<bool>,
    width: usize,
}

impl Arrows {
    /// `jumps` go from one line to another.
    pub fn new(lines: usize, mut jumps: Vec<(usize, usize)>) -> Self {
        let mut arrows = Self { lines: vec![[' '; LANES]; lines], arrives: vec![false; lines], width: 0 };
        jumps.sort_by_key(|&(from, to)| from.abs_diff(to));
        for (from, to) in jumps.into_iter().filter(|(from, to)| from != to) {
            let span: RangeInclusive<usize> = from.min(to)..=from.max(to);
            let is_free = |&lane: &usize| arrows.lines[span.clone()].iter().all(|line| line[lane] == ' ');
            let Some(lane) = (0..LANES).find(is_free) else { continue };
            arrows.lines[span.clone()].iter_mut().for_each(|line| line[lane] = '│');
            (arrows.lines[*span.start()][lane], arrows.lines[*span.end()][lane]) = ('┌', '└');
            arrows.arrives[to] = true;
            arrows.width = arrows.width.max(lane + 1);
        }
        arrows
    }

    pub fn beside(&self, line: usize) -> String {
        let mut has_turned = false;
        let mut text = String::new();
        for &mark in self.lines[line][..self.width].iter().rev() {
            text.push(match (mark, has_turned) {
                (' ', true) => '─',
                ('│', true) => '┼',
                ('┌', true) => '┬',
                ('└', true) => '┴',
                _ => mark,
            });
            has_turned |= matches!(mark, '┌' | '└');
        }
        text + if self.arrives[line] {
            ">"
        } else if has_turned {
            "─"
        } else {
            " "
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_jump_lies_inside_a_long_one() {
        let arrows = Arrows::new(5, vec![(4, 0), (1, 3)]);
        assert_eq!([0, 1, 2, 3, 4].map(|line| arrows.beside(line)), ["┌─>", "│┌─", "││ ", "│└>", "└──"]);
    }
}
