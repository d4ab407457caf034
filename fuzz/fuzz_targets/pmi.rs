//! Whatever a PMI peer sends, it is read the same way however it is cut, and a mapping survives being written again.
#![no_main]

use rankwire_pmi::protocol::Request;
use rankwire_pmi::wire::Lines;
use rankwire_pmi::{PmiError, mapping};

fn requests(bytes: &[u8], piece: usize) -> Vec<Result<Request, PmiError>> {
    let (mut lines, mut requests) = (Lines::default(), Vec::new());
    for bytes in bytes.chunks(piece) {
        lines.push(bytes);
        requests.extend(std::iter::from_fn(|| lines.pop().ok()?).map(|line| Request::parse(&line)));
    }
    requests
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert_eq!(requests(bytes, 3), requests(bytes, usize::MAX));
    if let Some(nodes) = mapping::parse(&String::from_utf8_lossy(bytes), 50) {
        assert_eq!(mapping::parse(&mapping::format(&nodes), 50), Some(nodes));
    }
});
