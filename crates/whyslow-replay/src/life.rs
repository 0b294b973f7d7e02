//! Divides one thread's life into spans, from its switches or, where those cannot be seen, from the scheduler's accounts.
//!
//! Switches tell when a thread slept and when it next ran, but not when it was woken in between. The scheduler's running
//! total of time spent queued supplies that: what preemptions do not explain is shared among the sleeps since its last
//! reading.

use whyslow_profile::{Nanos, Span, WaitId};

use crate::Account;

/// Spans shorter than this, without a caught wait, are merged into spans of up to the second length.
const RAPID: Nanos = 200_000;
const MERGED: Nanos = 2_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    /// Blocked since this time, or woken and not yet running.
    Asleep(Nanos),
    Preempted,
}

pub(crate) struct Life {
    state: State,
    /// The span that is growing. Its end is the time up to which the life is accounted for.
    open: Span,
    /// Spans whose sleeps have not had their share of queueing yet.
    held: Vec<Span>,
    done: Vec<Span>,
    /// The scheduler's total at the last reading.
    queued: Option<Nanos>,
    /// Time queued that no span shows yet. Negative if spans are ahead of the last reading.
    owed_queued: i64,
    /// With accounts: time running that did not fit before the last one.
    owed_running: Nanos,
    has_accounts: bool,
}

impl Life {
    /// A thread that is taken to be asleep until it is seen to run.
    pub(crate) fn new(time: Nanos) -> Self {
        Self {
            state: State::Asleep(time),
            open: Span { start: time, ..Span::default() },
            held: Vec::new(),
            done: Vec::new(),
            queued: None,
            owed_queued: 0,
            owed_running: 0,
            has_accounts: false,
        }
    }

    /// The thread has just been created, and waits for its first turn.
    pub(crate) fn be_born(&mut self) {
        self.state = State::Preempted;
        self.queued = (self.open.start > 0).then_some(0);
    }

    pub(crate) fn asleep_since(&self) -> Option<Nanos> {
        if let State::Asleep(since) = self.state { Some(since) } else { None }
    }

    pub(crate) fn wait(&self) -> Option<WaitId> {
        self.open.wait
    }

    /// Every wait that it refers to.
    pub(crate) fn waits(&mut self) -> impl Iterator<Item = &mut WaitId> {
        self.held.iter_mut().chain(&mut self.done).chain([&mut self.open]).filter_map(|span| span.wait.as_mut())
    }

    pub(crate) fn take(&mut self) -> impl Iterator<Item = Span> + '_ {
        self.done.drain(..)
    }

    fn advance(&mut self, time: Nanos) {
        let elapsed = time.saturating_sub(self.open.end());
        match self.state {
            State::Running => self.open.running += elapsed,
            State::Asleep(_) => self.open.blocked += elapsed,
            State::Preempted => {
                self.open.runnable += elapsed;
                self.owed_queued = self.owed_queued.saturating_sub_unsigned(elapsed);
            }
        }
    }

    /// Ends the open span, and starts one that has `wait`.
    fn close(&mut self, wait: Option<WaitId>) {
        let next = Span { start: self.open.end(), wait, ..Span::default() };
        let span = std::mem::replace(&mut self.open, next);
        let is_rapid = |span: &Span| span.wait.is_none() && (span.duration() < RAPID || span.is_mixed());
        match self.held.last_mut() {
            _ if span.duration() == 0 => {}
            Some(last) if is_rapid(last) && is_rapid(&span) && last.duration() + span.duration() <= MERGED => {
                last.absorb(&span)
            }
            _ => self.held.push(span),
        }
    }

    pub(crate) fn switch_in(&mut self, time: Nanos) {
        self.advance(time);
        if self.state != State::Running {
            self.close(None);
            self.state = State::Running;
        }
    }

    pub(crate) fn switch_out(&mut self, time: Nanos, preempted: bool) {
        if self.state != State::Running && self.open.end() < time {
            // The record of its switch in was lost.
            self.switch_in(time);
        }
        if self.state == State::Running {
            self.advance(time);
            self.state = if preempted { State::Preempted } else { State::Asleep(time) };
            (self.open.voluntary, self.open.forced) = ((!preempted).into(), preempted.into());
        }
    }

    /// Says what the current sleep is for. A lock's owner can change in the course of one.
    pub(crate) fn name_wait(&mut self, wait: WaitId, time: Nanos) {
        if self.open.wait.is_some_and(|old| old != wait) {
            self.advance(time);
            self.close(None);
        }
        self.open.wait = Some(wait);
    }

    pub(crate) fn is_switching_rapidly(&self) -> bool {
        self.held.last().is_some_and(|last| last.is_mixed() && last.wait.is_none() && last.blocked > 0)
    }

    /// Says what one of the sleeps that were just merged was for.
    pub(crate) fn name_rapid_waits(&mut self, wait: WaitId) {
        self.held.last_mut().into_iter().for_each(|last| last.wait = Some(wait));
    }

    /// A reading of the total time that the thread has been queued.
    pub(crate) fn queued(&mut self, total: Nanos, time: Nanos) {
        match self.queued.replace(total).filter(|_| time > 0) {
            Some(before) => self.owed_queued += total.saturating_sub(before) as i64,
            None => self.owed_queued = -(self.open.runnable as i64),
        }
        // Equal shares for each sleep, except that none can be longer than the sleep. So the shortest go first.
        let mut sleeps: Vec<&mut Span> = self.held.iter_mut().filter(|span| span.blocked > 0).collect();
        let count = |span: &Span| u64::from(span.voluntary.max(1));
        sleeps.sort_by_key(|span| span.blocked / count(span));
        let mut left: u64 = sleeps.iter().map(|span| count(span)).sum();
        for span in sleeps {
            let share = (self.owed_queued.max(0) as u64 / left * count(span)).min(span.blocked);
            left -= count(span);
            span.blocked -= share;
            span.runnable += share;
            self.owed_queued -= share as i64;
        }
        self.done.append(&mut self.held);
    }

    /// Accounts for the time since the last account, after which the thread is blocked on `wait`, if on anything.
    ///
    /// The order of events in between is not known. Blocked time that neither look saw is split between what they did see.
    pub(crate) fn account(&mut self, account: &Account, wait: Option<WaitId>, time: Nanos) {
        let was_asleep = self.asleep_since().is_some() && self.has_accounts;
        let (start, elapsed) = (self.open.end(), time.saturating_sub(self.open.end()));
        let running = (self.owed_running + account.running).min(elapsed);
        let queued = (self.owed_queued.max(0) as u64 + account.queued).min(elapsed - running);
        self.owed_running = self.owed_running + account.running - running;
        self.owed_queued = self.owed_queued.max(0) + account.queued as i64 - queued as i64;
        let blocked = elapsed - running - queued;
        let sleeps_again = account.voluntary > 0 || wait.is_some();

        let seen = account.rested_until.saturating_sub(start).min(blocked);
        let earlier = match (was_asleep, sleeps_again) {
            (false, _) => 0,
            (true, false) => blocked,
            (true, true) => seen + (blocked - seen) / 2,
        };
        self.open.blocked += earlier;
        self.open.runnable += queued;
        self.close(None);
        let later = blocked - earlier;
        // The sleep that the thread is in now gets one sleep's share.
        let current = if wait.is_some() { later / u64::from(account.voluntary.max(1)) } else { 0 };
        (self.open.running, self.open.forced) = (running, account.forced);
        self.open.voluntary = account.voluntary.saturating_sub(wait.is_some().into());
        // A thread that never slept lost the rest to our own stop, or to the hypervisor.
        *(if sleeps_again { &mut self.open.blocked } else { &mut self.open.runnable }) += later - current;
        self.close(wait);
        (self.open.blocked, self.open.voluntary) = (current, wait.is_some().into());
        self.state = if wait.is_some() { State::Asleep(time) } else { State::Running };
        self.has_accounts = true;
    }

    /// Completes the spans up to `time`, for a flush or for the end.
    pub(crate) fn cut(&mut self, time: Nanos, is_end: bool) {
        // With accounts, only a thread that is asleep can be trusted to have carried on as it was.
        if is_end || !self.has_accounts || self.asleep_since().is_some() {
            self.advance(time);
        }
        self.close(self.open.wait);
        self.done.append(&mut self.held);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Nanos = 1_000_000;
    const READ: Option<WaitId> = Some(WaitId(0));

    fn spans(life: &mut Life, end: Nanos) -> Vec<(Nanos, Nanos, Nanos, Option<WaitId>)> {
        life.cut(end, true);
        life.take().map(|span| (span.running / MS, span.blocked / MS, span.runnable / MS, span.wait)).collect()
    }

    #[test]
    fn an_absurd_time_from_a_damaged_file_does_not_overflow() {
        let mut life = Life::new(0);
        life.be_born();
        life.switch_in(1 << 63);
        assert_eq!(spans(&mut life, 1 << 63), [(0, 0, (1 << 63) / MS, None)]);
    }

    #[test]
    fn queueing_that_preemption_does_not_explain_comes_out_of_the_sleeps() {
        let mut life = Life::new(MS);
        life.be_born();
        life.switch_in(2 * MS);
        life.switch_out(5 * MS, true);
        life.switch_in(9 * MS);
        life.switch_out(10 * MS, false);
        life.name_wait(WaitId(0), 11 * MS);
        life.switch_in(30 * MS);
        life.switch_out(31 * MS, false);
        life.switch_in(32 * MS);
        life.queued((1 + 4 + 7) * MS, 33 * MS);
        assert_eq!(
            spans(&mut life, 40 * MS),
            [(0, 0, 1, None), (3, 0, 4, None), (1, 14, 6, READ), (1, 0, 1, None), (8, 0, 0, None)]
        );
    }

    #[test]
    fn rapid_switches_are_merged_and_still_add_up() {
        let mut life = Life::new(0);
        for turn in 0..100_000 {
            life.switch_in(turn * 5_000);
            life.switch_out(turn * 5_000 + 2_000, false);
        }
        life.cut(500 * MS, true);
        let spans: Vec<Span> = life.take().collect();
        assert!(spans.len() <= 251);
        assert!(spans.windows(2).all(|pair| pair[0].end() == pair[1].start));
        let sum = |field: fn(&Span) -> u64| spans.iter().map(field).sum::<u64>();
        assert_eq!(
            [sum(|s| s.running), sum(|s| s.blocked), sum(|s| s.voluntary.into())],
            [200 * MS, 300 * MS, 100_000]
        );
    }

    #[test]
    fn accounts_give_a_wait_the_time_on_both_sides_of_the_looks_that_saw_it() {
        let mut life = Life::new(0);
        life.account(&Account { running: 3 * MS, voluntary: 1, ..Account::default() }, READ, 4 * MS);
        life.account(
            &Account { running: 2 * MS, queued: MS, rested_until: 96 * MS, ..Account::default() },
            None,
            100 * MS,
        );
        assert_eq!(spans(&mut life, 101 * MS), [(3, 0, 0, None), (0, 94, 1, READ), (2, 0, 0, None), (1, 0, 0, None)]);
    }
}
