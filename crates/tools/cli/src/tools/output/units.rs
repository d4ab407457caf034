//! Quantities as people read them.

pub use rankwire_shared_array::size as bytes;

pub fn seconds(time: f64) -> String {
    let (scale, unit) =
        [(1.0, "s"), (1e-3, "ms")].into_iter().find(|(scale, _)| time >= *scale).unwrap_or((1e-6, "us"));
    format!("{} {unit}", three_digits(time / scale))
}

/// In GB/s, where a GB is 10^9 bytes.
pub fn rate(bytes: u64, seconds: f64) -> f64 {
    bytes as f64 / seconds / 1e9
}

pub fn three_digits(value: f64) -> String {
    let decimals = if value.is_normal() { (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

#[cfg(test)]
mod tests {
    #[test]
    fn quantities_take_the_nearest_unit() {
        assert_eq!([0, 1023, 1536, 80 << 30].map(super::bytes), ["0 B", "1023 B", "1.5 KiB", "80 GiB"]);
        assert_eq!([1.15e-7, 0.0123, 250.0].map(super::seconds), ["0.115 us", "12.3 ms", "250 s"]);
    }
}
