//! One read-only array for many GPUs.
