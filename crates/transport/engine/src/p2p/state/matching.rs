//! The two queues of a matching context: receives that wait for messages, and messages that wait for receives.
//!
//! Most matches are at the front, so both are plain lists. When a search gets long, the list moves into an index;
//! what is indexed is always older than what is listed.

use super::fifo::Fifo;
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
    list: Fifo<(Pattern, T)>,
    index: BTreeMap<(Pattern, u64), T>,
    /// Where each is in the index.
    keys: BTreeMap<T, (Pattern, u64)>,
    next_age: u64,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self { list: Fifo::default(), index: BTreeMap::new(), keys: BTreeMap::new(), next_age: 0 }
    }
}

impl<T: Copy + Ord> Posted<T> {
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

    /// What `take` would remove, unless that is hard to find.
    pub fn peek(&self, source: Rank, tag: Tag) -> Option<T> {
        let found = self.list.iter().take(LONGEST_SEARCH).find(|(pattern, _)| pattern.matches(source, tag));
        found.filter(|_| self.index.is_empty()).map(|&(_, receive)| receive)
    }

    /// Removes what `oldest_if_it_takes` has just found.
    #[inline(always)]
    pub fn remove_oldest(&mut self) -> T {
        self.list.remove(0).1
    }

    fn search(&mut self, source: Rank, tag: Tag) -> Option<T> {
        let first = |pattern| self.index.range((pattern, 0)..=(pattern, u64::MAX)).next().map(|(&key, _)| key);
        if let Some(key) = Pattern::all_matching(source, tag).into_iter().filter_map(first).min_by_key(|key| key.1) {
            return self.index.remove(&key).inspect(|receive| _ = self.keys.remove(receive));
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
            self.keys.insert(receive, (pattern, self.next_age));
            self.next_age += 1;
        }
    }

    pub fn cancel(&mut self, receive: T) {
        if self.list.len() > LONGEST_SEARCH {
            self.move_to_index();
        }
        if let Some(position) = self.list.iter().position(|&(_, listed)| listed == receive) {
            self.list.remove(position);
        }
        self.keys.remove(&receive).and_then(|key| self.index.remove(&key));
    }
}

pub(crate) trait Enveloped {
    fn envelope(&self) -> (Rank, Tag);
    /// What names the message, if it can be withdrawn.
    fn key(&self) -> Option<u64>;
}

/// Messages that no receive has taken yet.
pub(crate) struct Unexpected<M> {
    list: VecDeque<M>,
    by_age: BTreeMap<u64, M>,
    /// Each message of `by_age`, under the four patterns that take it.
    index: BTreeSet<(Pattern, u64)>,
    /// The age of each message of `by_age` that has a key.
    by_key: BTreeMap<u64, u64>,
    next_age: u64,
}

impl<M> Default for Unexpected<M> {
    fn default() -> Self {
        Self {
            list: VecDeque::new(),
            by_age: BTreeMap::new(),
            index: BTreeSet::new(),
            by_key: BTreeMap::new(),
            next_age: 0,
        }
    }
}

enum Found {
    Listed(usize),
    Indexed(u64),
}

impl<M: Enveloped> Unexpected<M> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.by_age.is_empty()
    }

    #[inline]
    pub fn push(&mut self, message: M) {
        self.list.push_back(message);
    }

    /// The oldest message that `pattern` takes.
    #[inline]
    pub fn peek(&mut self, pattern: Pattern) -> Option<&M> {
        self.find(pattern).and_then(|found| self.get(&found))
    }

    #[inline(always)]
    fn get(&self, found: &Found) -> Option<&M> {
        match *found {
            Found::Listed(position) => self.list.get(position),
            Found::Indexed(age) => self.by_age.get(&age),
        }
    }

    #[inline]
    pub fn take(&mut self, pattern: Pattern) -> Option<M> {
        self.take_if(pattern, |_| true)
    }

    /// Takes the oldest message that `pattern` takes, if `accepts` does too.
    #[inline]
    pub fn take_if(&mut self, pattern: Pattern, accepts: impl FnOnce(&M) -> bool) -> Option<M> {
        let found = self.find(pattern).filter(|found| self.get(found).is_some_and(accepts))?;
        self.remove(found)
    }

    pub fn withdraw(&mut self, key: u64) -> Option<M> {
        if self.list.len() > LONGEST_SEARCH {
            self.move_to_index();
        }
        let listed = self.list.iter().position(|message| message.key() == Some(key)).map(Found::Listed);
        self.remove(listed.or_else(|| self.by_key.get(&key).copied().map(Found::Indexed))?)
    }

    pub fn into_messages(self) -> impl Iterator<Item = M> {
        self.by_age.into_values().chain(self.list)
    }

    fn ages(&self, pattern: Pattern) -> impl Iterator<Item = u64> {
        self.index.range((pattern, 0)..=(pattern, u64::MAX)).map(|&(_, age)| age)
    }

    /// Usually there is no message, or the first one matches.
    #[inline(always)]
    fn find(&mut self, pattern: Pattern) -> Option<Found> {
        match self.list.front().map(M::envelope) {
            _ if !self.by_age.is_empty() => self.search(pattern),
            None => None,
            Some((source, tag)) if pattern.matches(source, tag) => Some(Found::Listed(0)),
            Some(_) => self.search(pattern),
        }
    }

    fn search(&mut self, pattern: Pattern) -> Option<Found> {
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
            self.by_key.extend(message.key().map(|key| (key, self.next_age)));
            self.by_age.insert(self.next_age, message);
            self.next_age += 1;
        }
    }

    #[inline]
    fn remove(&mut self, found: Found) -> Option<M> {
        match found {
            Found::Listed(position) => remove(&mut self.list, position),
            Found::Indexed(age) => self.by_age.remove(&age).inspect(|message| {
                message.key().and_then(|key| self.by_key.remove(&key));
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

        fn key(&self) -> Option<u64> {
            Some(self.2.into())
        }
    }

    #[test]
    fn both_queues_agree_with_a_plain_search() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
            let (mut receives, mut messages) = (Vec::<(Pattern, u32)>::new(), Vec::<(Rank, Tag, u32)>::new());
            for number in 0..3000 {
                let (source, tag) = (Rank(random.u32(..4)), Tag(random.i32(0..40)));
                let pattern = Pattern::all_matching(source, tag)[random.usize(..60).saturating_sub(56)];
                // Phases of mostly receives and mostly messages make both queues long.
                if random.u32(..10) < if number / 500 % 2 == 0 { 8 } else { 2 } {
                    let expected =
                        messages.iter().position(|m| pattern.matches(m.0, m.1)).map(|at| messages.remove(at));
                    assert_eq!(unexpected.peek(pattern).copied(), expected);
                    assert_eq!(unexpected.take(pattern), expected);
                    if expected.is_none() {
                        posted.push(pattern, number);
                        receives.push((pattern, number));
                    }
                } else {
                    let expected =
                        receives.iter().position(|r| r.0.matches(source, tag)).map(|at| receives.remove(at).1);
                    assert_eq!(posted.take(source, tag), expected);
                    if expected.is_none() {
                        unexpected.push((source, tag, number));
                        messages.push((source, tag, number));
                    }
                }
                if number % 37 == 0 && !receives.is_empty() {
                    posted.cancel(receives.remove(random.usize(..receives.len())).1);
                }
                if number % 41 == 0 && !messages.is_empty() {
                    let gone = messages.remove(random.usize(..messages.len()));
                    assert_eq!(unexpected.withdraw(gone.2.into()), Some(gone));
                }
            }
            assert_eq!(unexpected.into_messages().collect::<Vec<_>>(), messages);
        }
    }
}
