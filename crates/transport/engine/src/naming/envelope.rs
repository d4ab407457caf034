//! What a receive matches a message by.

/// A position in a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(pub u32);

/// Any value but `i32::MIN`. Bindings keep users to the standard's range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub i32);

impl Tag {
    /// On a collective context, tags from here up are matched without their `MARK` bits, which only reach the status.
    pub const FIRST_MARKED: i32 = 1 << 28;
    pub const MARK: i32 = 0xffff;
}

/// Which messages a receive or a probe takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    source: u32,
    tag: i32,
}

impl Pattern {
    pub const ANY: Self = Self { source: u32::MAX, tag: i32::MIN };

    /// `None` is the wildcard.
    #[inline]
    pub fn new(source: Option<Rank>, tag: Option<Tag>) -> Self {
        Self { source: source.map_or(Self::ANY.source, |rank| rank.0), tag: tag.map_or(Self::ANY.tag, |tag| tag.0) }
    }

    #[inline]
    pub fn exactly(source: Rank, tag: Tag) -> Self {
        Self { source: source.0, tag: tag.0 }
    }

    #[inline]
    pub fn source(self) -> Option<Rank> {
        (self.source != Self::ANY.source).then_some(Rank(self.source))
    }

    #[inline]
    pub fn tag(self) -> Option<Tag> {
        (self.tag != Self::ANY.tag).then_some(Tag(self.tag))
    }

    #[inline]
    pub(crate) fn matches(self, source: Rank, tag: Tag) -> bool {
        self.source().is_none_or(|wanted| wanted == source) && self.tag().is_none_or(|wanted| wanted == tag)
    }

    /// The four patterns that take a message with this envelope.
    pub(crate) fn all_matching(source: Rank, tag: Tag) -> [Self; 4] {
        [Self::exactly(source, tag), Self::new(Some(source), None), Self::new(None, Some(tag)), Self::ANY]
    }
}
