//! What the user has chosen to look at.

use whyslow_analyze::{Place, Weight};

use super::content::{Content, find};
use super::keys::Key;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Pane {
    #[default]
    Functions,
    Threads,
}

#[derive(Default)]
pub struct State {
    pub pane: Pane,
    pub weight: Weight,
    pub by_total: bool,
    pub is_paused: bool,
    /// While the help is shown, how far it is scrolled.
    pub help: Option<usize>,
    /// The picked thread's number and name.
    pub thread: Option<(u32, String)>,
    /// The function that was opened, and then each caller that was.
    pub path: Vec<Place>,
    /// The cursors hold on to a function and a thread, since rows change places at each refresh.
    function_cursor: Option<Place>,
    thread_cursor: Option<u32>,
}

fn step(at: usize, by: isize, rows: usize) -> usize {
    at.saturating_add_signed(by).min(rows.saturating_sub(1))
}

impl State {
    pub fn function_row(&self, content: &Content) -> usize {
        let places = content.functions.iter().map(|row| &row.place).enumerate();
        self.function_cursor.as_ref().and_then(|place| find(places, place)).unwrap_or(0)
    }

    pub fn thread_row(&self, content: &Content) -> usize {
        content.threads.iter().position(|row| Some(row.tid) == self.thread_cursor).unwrap_or(0)
    }

    /// Acts on a key that was pressed while `content` was shown, and says whether the content must be worked out again.
    pub fn press(&mut self, key: Key, content: &Content) -> bool {
        match (key, self.help) {
            (Key::Help, None) => self.help = Some(0),
            (Key::Move(by), Some(scroll)) => self.help = Some(scroll.saturating_add_signed(by)),
            (_, Some(_)) => self.help = None,
            (_, None) => return self.press_in_pane(key, content),
        }
        false
    }

    fn press_in_pane(&mut self, key: Key, content: &Content) -> bool {
        let Content { functions, threads, .. } = content;
        match (key, self.pane) {
            (Key::Move(by), Pane::Functions) => {
                let row = functions.get(step(self.function_row(content), by, functions.len()));
                self.function_cursor = row.map(|row| row.place.clone());
            }
            (Key::Move(by), Pane::Threads) => {
                self.thread_cursor = threads.get(step(self.thread_row(content), by, threads.len())).map(|row| row.tid);
            }
            (Key::Open, Pane::Functions) => {
                self.path.extend(functions.get(self.function_row(content)).map(|row| row.place.clone()));
                self.function_cursor = None;
            }
            (Key::Open, Pane::Threads) => {
                let picked = threads.get(self.thread_row(content)).map(|row| (row.tid, row.name.clone()));
                self.thread = picked.filter(|picked| Some(picked) != self.thread.as_ref());
                (self.pane, self.function_cursor) = (Pane::Functions, None);
            }
            (Key::Back, Pane::Functions) if !self.path.is_empty() => self.function_cursor = self.path.pop(),
            (Key::Back, Pane::Functions) | (Key::AllThreads, _) => self.thread = None,
            (Key::Back | Key::OtherPane, Pane::Threads) => self.pane = Pane::Functions,
            (Key::OtherPane, Pane::Functions) => self.pane = Pane::Threads,
            (Key::Sort, _) => (self.by_total, self.function_cursor) = (!self.by_total, None),
            (Key::Weight, _) => {
                self.weight = if self.weight == Weight::Cpu { Weight::Wait } else { Weight::Cpu };
                (self.path, self.function_cursor) = (Vec::new(), None);
            }
            (Key::Pause, _) => self.is_paused = !self.is_paused,
            (Key::Help | Key::Quit, _) => {}
        }
        !matches!(key, Key::Move(_) | Key::OtherPane | Key::Pause)
    }
}
