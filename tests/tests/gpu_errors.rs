//! GPU failures in the middle of a transfer, on the mock driver.

use rankwire_tests::{Job, MockGpu, scratch};

#[test]
fn nothing_writes_the_buffer_of_a_receive_that_has_failed() {
    for tests in ["1", "4", "8", "16"] {
        let job = Job::c("tests/c/gpu/failed_transfer.c").gpu(MockGpu::Cuda, 1).ranks(2).arg(tests);
        job.current_dir(scratch("failed-transfer")).succeeds();
    }
}
