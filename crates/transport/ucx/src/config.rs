//! Rankwire's defaults for UCX: no signal handlers, nothing on standard output, and allocator hooks only for RDMA.
//!
//! They are set through UCX's own calls, since changing the environment would race with the program's threads. A
//! setting that the user or the site has made, in the environment or in a `ucx.conf`, is left alone.

use crate::api::{Api, Handle};
use std::collections::HashSet;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::path::Path;
use std::ptr::{null, null_mut};

/// These hold for the whole process.
const GLOBAL: [(&CStr, &CStr); 2] = [(c"MEMTYPE_CACHE", c"n"), (c"WARN_UNUSED_ENV_VARS", c"n")];
/// These hold for our context. Each group is set whole or not at all.
const CONTEXT: [&[(&CStr, &CStr)]; 4] = [
    // Within a node the engine uses its own shared memory.
    &[(c"TLS", c"^sm")],
    // Long messages take a quarter less time than in 64 KiB pieces. UCX refuses a receive segment that is smaller
    // than the send segment.
    &[(c"TCP_TX_SEG_SIZE", c"264K"), (c"TCP_RX_SEG_SIZE", c"264K")],
    // A blocking connect to a silent host would hold the whole rank.
    &[(c"TCP_CONN_NB", c"y")],
    // A rank that computes for hours answers no probe; the launcher is what notices a lost host.
    &[(c"KEEPALIVE_INTERVAL", c"inf")],
];
/// These hold for it too on a host with no RDMA adapter.
const WITHOUT_RDMA: [&[(&CStr, &CStr)]; 2] = [
    // The cache of registrations hooks the allocator, and TCP registers nothing.
    &[(c"RCACHE_ENABLE", c"n")],
    // A bulk transfer's receive is posted before its send starts, so a second handshake would gain nothing.
    &[(c"RNDV_THRESH", c"inf")],
];

/// The names, without `UCX_`, of the settings that the user or the site has made.
pub struct Chosen(HashSet<String>);

impl Chosen {
    /// Looks where UCX does. `library` is the file that it was loaded from.
    pub fn read(library: &Path) -> Self {
        let beside = ["../etc", "../etc/ucx"].map(|folder| library.with_file_name(folder));
        let named = ["HOME", "UCX_CONFIG_DIR"].into_iter().filter_map(std::env::var_os).map(Into::into);
        let folders = beside.into_iter().chain(["/etc/ucx".into(), ".".into()]).chain(named);
        let files: Vec<_> = folders.filter_map(|folder| std::fs::read(folder.join("ucx.conf")).ok()).collect();
        let text = String::from_utf8_lossy(&files.join(&b'\n')).replace('\u{feff}', "");
        let in_files = text.lines().filter_map(|line| Some(line.split_once('=')?.0.trim().to_owned()));
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).chain(in_files);
        Self(names.filter_map(|name| Some(name.strip_prefix("UCX_")?.to_owned())).collect())
    }

    fn has(&self, name: &CStr) -> bool {
        self.0.contains(&*name.to_string_lossy())
    }

    /// Call this once, when the library has just been loaded.
    pub fn set_global_defaults(&self, api: &Api) {
        // SAFETY: the names and values are C strings, and no thread of UCX's runs yet.
        unsafe {
            for (name, value) in GLOBAL.into_iter().filter(|(name, _)| !self.has(name)) {
                (api.ucs_global_opts_set_value)(name.as_ptr(), value.as_ptr());
            }
            if !self.has(c"LOG_FILE") {
                (api.ucs_log_cleanup)();
                (api.ucs_global_opts_set_value)(c"LOG_FILE".as_ptr(), c"stderr".as_ptr());
                (api.ucs_log_init)();
            }
            (api.ucs_log_push_handler)(drop_needless_messages);
            if !self.has(c"HANDLE_ERRORS") && !self.has(c"DEBUG_SIGNO") {
                (api.ucs_debug_disable_signals)();
            }
        }
    }

    /// Runs `start` with the configuration for a new context.
    pub fn with_config<T>(
        &self,
        api: &Api,
        has_rdma: bool,
        start: impl FnOnce(Handle) -> Result<T, String>,
    ) -> Result<T, String> {
        let groups = CONTEXT.iter().chain(WITHOUT_RDMA.iter().filter(|_| !has_rdma));
        let (mut config, ours) = (null_mut(), groups.filter(|group| !group.iter().any(|it| self.has(it.0))));
        // SAFETY: the configuration is used only between its reading and its release. A release of UCX that lacks a
        // setting returns an error for it.
        unsafe {
            api.check((api.ucp_config_read)(null(), null(), &mut config))?;
            for (name, value) in ours.copied().flatten() {
                // Older releases take a transport's setting only without its prefix.
                let bare = name.to_bytes_with_nul().strip_prefix(b"TCP_").map(|bare| bare.as_ptr().cast());
                for name in bare.into_iter().chain([name.as_ptr()]) {
                    (api.ucp_config_modify)(config, name, value.as_ptr());
                }
            }
            let started = start(config);
            (api.ucp_config_release)(config);
            started
        }
    }
}

/// UCX warns of each of our defaults that this release lacks, or whose transport is not in use, and of a connection to
/// a peer that has just exited. A loss that matters we report ourselves. A log handler returns whether the message goes
/// on to the next one.
unsafe extern "C" fn drop_needless_messages(
    _file: Handle,
    _line: c_uint,
    _function: Handle,
    _level: c_int,
    _component: Handle,
    format: *const c_char,
    _arguments: Handle,
) -> c_int {
    // SAFETY: UCX passes the message's format, which is a C string.
    let format = unsafe { CStr::from_ptr(format) }.to_bytes();
    (!(format.starts_with(b"invalid configuration") || format.starts_with(b"tcp_ep %p: connection establishment")))
        .into()
}
