//! The two queues of a matching space: receives that wait for messages, and messages that wait for receives.
//!
//! Most matches are at the front, so both are plain lists. When a search gets long, the list moves into an index;
//! what is indexed is always older than what is listed.

use super::line::Line;
use crate::naming::{Pattern, Rank, Tag};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

const LONGEST_SEARCH: usize = 48;

/// Lets go of the memory that a flood left behind.
#[inline(always)]
fn trim<T>(list: &mut VecDeque<T>) {
    if list.capacity() > 4096 && list.len() < list.capacity() / 4 {
        list.shrink_to(list.capacity() / 2);
    }
}

#[inline(always)]
fn remove<T>(list: &mut VecDeque<T>, position: usize) -> Option<T> {
    let item = if position == 0 { list.pop_front() } else { list.remove(position) };
    trim(list);
    item
}

/// Posted receives, each known by a `T`.
pub(crate) struct Posted<T> {
    list: Line<(Pattern, T)>,
    index: BTreeMap<(Pattern, u64), T>,
    next_age: u64,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self { list: Line::default(), index: BTreeMap::new(), next_age: 0 }
    }
}

impl<T: Copy + PartialEq> Posted<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.index.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, pattern: Pattern, receive: T) {
        self.list.push((pattern, receive));
    }

    /// Removes the oldest receive that takes this envelope.
    #[inline(always)]
    pub fn take(&mut self, source: Rank, tag: Tag) -> Option<T> {
        match self.oldest_if_it_takes(source, tag) {
            Some(_) => Some(self.remove_oldest()),
            None if self.is_empty() => None,
            None => self.search(source, tag),
        }
    }

    /// It misses one that has moved to the index.
    #[inline(always)]
    pub fn oldest_if_it_takes(&self, source: Rank, tag: Tag) -> Option<T> {
        let &(pattern, receive) = self.list.first()?;
        (self.index.is_empty() && pattern.matches(source, tag)).then_some(receive)
    }

    /// Removes what `oldest_if_it_takes` has just found.
    #[inline(always)]
    pub fn remove_oldest(&mut self) -> T {
        self.list.remove(0).1
    }

    fn search(&mut self, source: Rank, tag: Tag) -> Option<T> {
        let first = |pattern| self.index.range((pattern, 0)..=(pattern, u64::MAX)).next().map(|(&key, _)| key);
        if let Some(key) = Pattern::all_matching(source, tag).into_iter().filter_map(first).min_by_key(|key| key.1) {
            return self.index.remove(&key);
        }
        match self.list.iter().take(LONGEST_SEARCH).position(|(pattern, _)| pattern.matches(source, tag)) {
            Some(position) => Some(self.list.remove(position).1),
            None if self.list.len() <= LONGEST_SEARCH => None,
            None => {
                self.move_to_index();
                self.search(source, tag)
            }
        }
    }

    fn move_to_index(&mut self) {
        for &(pattern, receive) in std::mem::take(&mut self.list).iter() {
            self.index.insert((pattern, self.next_age), receive);
            self.next_age += 1;
        }
    }

    pub fn cancel(&mut self, pattern: Pattern, receive: T) {
        if self.list.len() > LONGEST_SEARCH {
            self.move_to_index();
        }
        if let Some(position) = self.list.iter().position(|&(_, listed)| listed == receive) {
            self.list.remove(position);
        }
        let mut alike = self.index.range((pattern, 0)..=(pattern, u64::MAX));
        // Programs cancel from either end.
        let newest = alike.clone().next_back().filter(|&(_, &indexed)| indexed == receive);
        if let Some((&key, _)) = newest.or_else(|| alike.find(|&(_, &indexed)| indexed == receive)) {
            self.index.remove(&key);
        }
    }
}

pub(crate) trait Enveloped {
    fn envelope(&self) -> (Rank, Tag);
}

/// Messages that no receive has taken yet.
pub(crate) struct Unmatched<M> {
    list: VecDeque<M>,
    by_age: BTreeMap<u64, M>,
    /// Each message of `by_age`, under the four patterns that take it.
    index: BTreeSet<(Pattern, u64)>,
    next_age: u64,
}

impl<M> Default for Unmatched<M> {
    fn default() -> Self {
        Self { list: VecDeque::new(), by_age: BTreeMap::new(), index: BTreeSet::new(), next_age: 0 }
    }
}

enum Found {
    Listed(usize),
    Indexed(u64),
}

impl<M: Enveloped> Unmatched<M> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.by_age.is_empty()
    }

    #[inline]
    pub fn push(&mut self, message: M) {
        self.list.push_back(message);
    }

    /// The oldest message that `pattern` takes.
    pub fn peek(&mut self, pattern: Pattern) -> Option<&M> {
        match self.find(pattern)? {
            Found::Listed(position) => self.list.get(position),
            Found::Indexed(age) => self.by_age.get(&age),
        }
    }

    #[inline]
    pub fn take(&mut self, pattern: Pattern) -> Option<M> {
        if self.is_empty() {
            return None;
        }
        let found = self.find(pattern)?;
        self.remove(found)
    }

    /// Removes one particular message, which `pattern` takes.
    pub fn withdraw(&mut self, pattern: Pattern, is_it: impl Fn(&M) -> bool) -> Option<M> {
        let listed = self.list.iter().rposition(&is_it).map(Found::Listed);
        let found = listed.or_else(|| self.ages(pattern).find(|age| is_it(&self.by_age[age])).map(Found::Indexed))?;
        self.remove(found)
    }

    pub fn into_messages(self) -> impl Iterator<Item = M> {
        self.by_age.into_values().chain(self.list)
    }

    fn ages(&self, pattern: Pattern) -> impl Iterator<Item = u64> {
        self.index.range((pattern, 0)..=(pattern, u64::MAX)).map(|&(_, age)| age)
    }

    #[inline]
    fn find(&mut self, pattern: Pattern) -> Option<Found> {
        if !self.by_age.is_empty()
            && let Some(age) = self.ages(pattern).next()
        {
            return Some(Found::Indexed(age));
        }
        let takes = |message: &M| pattern.matches(message.envelope().0, message.envelope().1);
        match self.list.iter().take(LONGEST_SEARCH).position(takes) {
            Some(position) => Some(Found::Listed(position)),
            None if self.list.len() <= LONGEST_SEARCH => None,
            None => {
                self.move_to_index();
                self.ages(pattern).next().map(Found::Indexed)
            }
        }
    }

    #[cold]
    fn move_to_index(&mut self) {
        for message in std::mem::take(&mut self.list) {
            let (source, tag) = message.envelope();
            self.index.extend(Pattern::all_matching(source, tag).map(|pattern| (pattern, self.next_age)));
            self.by_age.insert(self.next_age, message);
            self.next_age += 1;
        }
    }

    #[inline]
    fn remove(&mut self, found: Found) -> Option<M> {
        match found {
            Found::Listed(position) => remove(&mut self.list, position),
            Found::Indexed(age) => self.by_age.remove(&age).inspect(|message| {
                for pattern in Pattern::all_matching(message.envelope().0, message.envelope().1) {
                    self.index.remove(&(pattern, age));
                }
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Enveloped for (Rank, Tag, u32) {
        fn envelope(&self) -> (Rank, Tag) {
            (self.0, self.1)
        }
    }

    #[test]
    fn both_queues_agree_with_a_plain_search() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut posted, mut unmatched) = (Posted::default(), Unmatched::default());
            let (mut receives, mut messages) = (Vec::<(Pattern, u32)>::new(), Vec::<(Rank, Tag, u32)>::new());
            for number in 0..3000 {
                let (source, tag) = (Rank(random.u32(..4)), Tag(random.i32(0..40)));
                let pattern = Pattern::all_matching(source, tag)[random.usize(..60).saturating_sub(56)];
                // Phases of mostly receives and mostly messages make both queues long.
                if random.u32(..10) < if number / 500 % 2 == 0 { 8 } else { 2 } {
                    let expected =
                        messages.iter().position(|m| pattern.matches(m.0, m.1)).map(|at| messages.remove(at));
                    assert_eq!(unmatched.peek(pattern).copied(), expected);
                    assert_eq!(unmatched.take(pattern), expected);
                    if expected.is_none() {
                        posted.push(pattern, number);
                        receives.push((pattern, number));
                    }
                } else {
                    let expected =
                        receives.iter().position(|r| r.0.matches(source, tag)).map(|at| receives.remove(at).1);
                    assert_eq!(posted.take(source, tag), expected);
                    if expected.is_none() {
                        unmatched.push((source, tag, number));
                        messages.push((source, tag, number));
                    }
                }
                if number % 37 == 0 && !receives.is_empty() {
                    let (pattern, receive) = receives.remove(random.usize(..receives.len()));
                    posted.cancel(pattern, receive);
                }
                if number % 41 == 0 && !messages.is_empty() {
                    let gone = messages.remove(random.usize(..messages.len()));
                    assert_eq!(unmatched.withdraw(Pattern::exactly(gone.0, gone.1), |m| *m == gone), Some(gone));
                }
            }
            assert_eq!(unmatched.into_messages().collect::<Vec<_>>(), messages);
        }
    }
}
