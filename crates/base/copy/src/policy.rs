//! How this process copies. It is chosen once, from the processor.

use rankwire_os::cpus::cache_size;
use std::sync::LazyLock;

/// The least that [`CopyPolicy::lap_bytes`] gives.
pub const SHORT_LAP: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyPolicy {
    /// The C library's `memcpy`.
    Memcpy,
    /// `rep movsb`, for AMD's cores from Zen 5. It overwrites a line without first fetching it from another cache,
    /// and some versions of glibc avoid it on all of AMD's.
    StringMove,
    /// A loop that prefetches both ends, for AMD's cores up to Zen 4, whose `rep movsb` is slow between caches. It
    /// comes with a longer lap, and with non-temporal stores where timing favours them.
    Prefetch,
}

impl CopyPolicy {
    /// Each policy, with the value of `RANKWIRE_INTERNAL_COPY` by which a test forces it.
    pub const ALL: [(&str, Self); 3] =
        [("memcpy", Self::Memcpy), ("string-move", Self::StringMove), ("prefetch", Self::Prefetch)];

    #[inline]
    pub fn current() -> Self {
        static POLICY: LazyLock<CopyPolicy> = LazyLock::new(|| {
            let forced = std::env::var(format!("{}COPY", rankwire_settings::INTERNAL_PREFIX)).unwrap_or_default();
            CopyPolicy::ALL.iter().find(|(name, _)| *name == forced).map_or_else(CopyPolicy::detect, |found| found.1)
        });
        *POLICY
    }

    /// Only AMD's cores have SSE4a, and of them only Zen 5 and later have AVX-VNNI.
    fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("sse4a") && is_x86_feature_detected!("avx2") {
            return if is_x86_feature_detected!("avxvnni") { Self::StringMove } else { Self::Prefetch };
        }
        Self::Memcpy
    }

    /// How long a circular buffer should be when one core fills it for another. A power of two, up to 2 MiB.
    ///
    /// Up to Zen 4, writing a line that is still in the reader's own cache takes twice as long as writing one that has
    /// moved on to the shared cache. So there the buffer must be longer than a core's cache.
    pub fn lap_bytes(self) -> usize {
        let own_cache = if self == Self::Prefetch { cache_size(2).unwrap_or(0) } else { 0 };
        (2 * own_cache).next_power_of_two().clamp(SHORT_LAP, 2 << 20)
    }
}

static SHARED_CACHE: LazyLock<Option<usize>> = LazyLock::new(|| cache_size(3));

/// Whether writing `len` bytes would push their own start out of the cache.
#[inline]
pub fn exceeds_cache(len: u64) -> bool {
    len > 1 << 20 && len >= SHARED_CACHE.map_or(8 << 20, |bytes| bytes as u64 / 4).min(16 << 20)
}

/// A one-way transfer stays in the cache, whatever [`exceeds_cache`] says, if all ranks' buffers for it come to no more
/// than this. A string move overwrites lines without reading them, so bypassing the cache saves nothing while they fit.
pub fn one_way_room() -> usize {
    if CopyPolicy::current() == CopyPolicy::StringMove { SHARED_CACHE.unwrap_or(0) } else { 0 }
}
