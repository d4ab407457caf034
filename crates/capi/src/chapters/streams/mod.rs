//! Calls in the order of a GPU stream.
