//! A file's stripes on Lustre, through its kernel interface (`lustre_user.h`), so that nothing of Lustre's is linked.

use std::fs::File;
use std::os::fd::AsRawFd;

use crate::hints::Striping;

/// With these flags Lustre creates a file without a layout. They do nothing to a regular file elsewhere.
pub const DELAY_LAYOUT: i32 = libc::O_NOCTTY | libc::O_ASYNC;

const SET_STRIPE: u32 = 0x4008_669a;
const PLAIN: u32 = 0x0bd1_0bd0;
const WITH_POOL: u32 = 0x0bd3_0bd0;
const COMPOSITE: u32 = 0x0bd6_0bd0;
const ANY_FIRST_TARGET: u16 = u16::MAX;
/// Higher counts stand for "every target".
const MAX_STRIPES: u16 = 2000;

/// `lov_user_md_v1`. Zero in a field asks for the folder's default.
#[repr(C)]
#[derive(Default)]
struct Layout {
    magic: u32,
    pattern: u32,
    object: [u64; 2],
    stripe_size: u32,
    stripe_count: u16,
    first_target: u16,
}

/// Lays out a file that was opened with [`DELAY_LAYOUT`]. One that has a layout already keeps it.
pub fn set_striping(file: &File, wanted: Striping) {
    for Striping { unit, factor } in [wanted, Striping::default()] {
        let (stripe_size, stripe_count) = (unit, factor.min(MAX_STRIPES.into()) as u16);
        let layout =
            Layout { magic: PLAIN, stripe_size, stripe_count, first_target: ANY_FIRST_TARGET, ..Layout::default() };
        // Some releases answer with the layout that they made, and each stripe's 24 bytes after it.
        let mut request: Vec<Layout> =
            std::iter::repeat_with(Layout::default).take(1 + usize::from(MAX_STRIPES)).collect();
        request[0] = layout;
        // SAFETY: the request starts with a layout, and has room for the longest answer.
        if unsafe { libc::ioctl(file.as_raw_fd(), SET_STRIPE as _, request.as_mut_ptr()) } == 0 {
            return;
        }
    }
}

pub fn striping(file: &File) -> Option<Striping> {
    let mut bytes = vec![0u8; 64 << 10];
    // SAFETY: the name is a C string, and the call writes at most the buffer's length.
    let len =
        unsafe { libc::fgetxattr(file.as_raw_fd(), c"lustre.lov".as_ptr(), bytes.as_mut_ptr().cast(), bytes.len()) };
    let layout = bytes.get(..usize::try_from(len).ok()?)?;
    let field = |at: usize| Some(u32::from_le_bytes(layout.get(at..at + 4)?.try_into().ok()?));
    // A layout that changes along the file has a table of components. The last holds the bulk of a large file.
    let last_entry = || Some(32 + 48 * (field(12)? as usize >> 16).checked_sub(1)?);
    let start = if field(0)? == COMPOSITE { field(last_entry()? + 24)? as usize } else { 0 };
    let factor = Some(field(start + 28)? as u16).filter(|&count| count <= MAX_STRIPES).unwrap_or(0).into();
    [PLAIN, WITH_POOL].contains(&field(start)?).then_some(Striping { unit: field(start + 24)?, factor })
}
