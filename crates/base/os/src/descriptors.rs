//! Waiting for file descriptors, and passing them over Unix sockets, which needs no right to trace the other process.

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// Sends `descriptor` with the first of `bytes`, which must not be empty. Returns how many bytes went.
pub fn send(socket: impl AsFd, bytes: &[u8], descriptor: BorrowedFd) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let descriptors = [descriptor];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    retry_on_intr(|| net::sendmsg(&socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL))
        .map_err(crate::limits::named)
}

/// Reads into `bytes`. Returns how many came, and the descriptor that came with them, closed on `exec`.
pub fn receive(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut slices = [IoSliceMut::new(bytes)];
    let message = retry_on_intr(|| net::recvmsg(&socket, &mut slices, &mut control, RecvFlags::CMSG_CLOEXEC))?;
    let descriptor = control.drain().find_map(|item| match item {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((message.bytes, descriptor))
}

/// Blocks until one has input or has been closed, and says which have.
pub fn wait_until_readable<const N: usize>(descriptors: [BorrowedFd; N]) -> [bool; N] {
    let mut polled = descriptors.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN));
    let _ = retry_on_intr(|| poll(&mut polled, None));
    polled.map(|descriptor| !descriptor.revents().is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::SharedFile;
    use std::os::unix::net::UnixStream;

    #[test]
    fn a_descriptor_arrives_with_its_bytes() {
        let (near, far) = UnixStream::pair().unwrap();
        let file = SharedFile::create("test").unwrap();
        file.resize(12345).unwrap();
        assert_eq!(send(&near, b"ok", file.as_fd()).unwrap(), 2);
        let mut bytes = [0; 8];
        let (len, descriptor) = receive(&far, &mut bytes).unwrap();
        assert_eq!(&bytes[..len], b"ok");
        assert_eq!(SharedFile::from(descriptor.unwrap()).size().unwrap(), 12345);
        assert!(crate::process::is_same_user(&far));
    }
}
