//! One-sided communication.
