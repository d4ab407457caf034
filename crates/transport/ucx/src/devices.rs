//! The networks that this host has, and those that UCX has chosen.

use crate::api::Handle;
use rankwire_engine::Finding;
use std::collections::BTreeSet;
use std::path::Path;

/// The transports of UCX that move bytes without a CPU at the other end.
const RDMA_TRANSPORTS: [&str; 3] = ["rc_", "dc_", "srd"];
/// The kernel modules with which an adapter reaches a GPU's memory.
const GPUDIRECT_MODULES: [&str; 3] = ["/sys/module/nvidia_peermem", "/sys/module/nv_peer_mem", "/sys/module/amdgpu"];

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}

/// The host's RDMA adapters that have a port up.
pub struct Adapters(Vec<String>);

impl Adapters {
    pub fn find() -> Self {
        let is_up = |name: &String| {
            let ports = Path::new("/sys/class/infiniband").join(name).join("ports");
            let state = |port: &String| std::fs::read_to_string(ports.join(port).join("state")).unwrap_or_default();
            names_in(&ports).iter().any(|port| state(port).contains("ACTIVE"))
        };
        Self(names_in("/sys/class/infiniband").into_iter().filter(is_up).collect())
    }

    /// A container may show an adapter in sysfs and lack its device files.
    pub fn are_usable(&self) -> bool {
        !self.0.is_empty() && Path::new("/dev/infiniband").exists()
    }

    /// UCX passes over a transport that cannot wake a sleeper if it is asked for wake-ups, and EFA's cannot.
    pub fn can_wake(&self) -> bool {
        let driver = |name| Path::new("/sys/class/infiniband").join(name).join("device/driver").read_link();
        !self.0.iter().any(|name| driver(name).is_ok_and(|driver| driver.ends_with("efa")))
    }

    /// Says so if `transports` leave a faster network unused.
    pub fn unused(&self, transports: &Transports) -> Option<Finding> {
        let (unused, remedy) = match (&self.0[..], names_in("/sys/class/cxi")) {
            _ if transports.has_rdma() => return None,
            ([], slingshot) if slingshot.is_empty() => return None,
            ([], slingshot) => (slingshot, "UCX has no transport for Slingshot; use the system's MPI between nodes"),
            (adapters, _) if !self.are_usable() => (adapters.into(), "give the container /dev/infiniband"),
            (adapters, _) => {
                (adapters.into(), "install a UCX with its verbs module, and check UCX_TLS and UCX_NET_DEVICES")
            }
        };
        let reason = format!("this host has {}, which UCX does not use", unused.join(", "));
        Some(Finding { remedy: Some(remedy), ..Finding::fails("RDMA", None, reason, "TCP") })
    }
}

pub fn has_gpudirect() -> bool {
    GPUDIRECT_MODULES.iter().any(|module| Path::new(module).exists())
}

/// Transports with their devices, as in `rc_mlx5/mlx5_0:1` or `tcp/eth0`.
#[derive(Clone, Default)]
pub struct Transports {
    names: BTreeSet<String>,
    /// Whether an endpoint has a lane for atomics. Without one, UCX sends a message for the other end's CPU.
    pub(crate) has_atomics: bool,
}

impl Transports {
    /// Those in what one of UCX's functions prints about `subject`. No call that older releases have returns them.
    ///
    /// # Safety
    /// `print` takes `subject`.
    pub unsafe fn printed_by(print: unsafe extern "C" fn(Handle, *mut libc::FILE), subject: Handle) -> Self {
        let (mut start, mut len) = (std::ptr::null_mut(), 0);
        // SAFETY: closing the stream leaves `len` bytes from `malloc` at `start`, which are ours.
        unsafe {
            let stream = libc::open_memstream(&mut start, &mut len);
            if stream.is_null() {
                return Self::default();
            }
            print(subject, stream);
            libc::fclose(stream);
            let found = Self::parse(&String::from_utf8_lossy(std::slice::from_raw_parts(start.cast(), len)));
            libc::free(start.cast());
            found
        }
    }

    fn parse(text: &str) -> Self {
        let lines = text.lines().filter(|line| line.contains(" resource ") || line.contains(" lane["));
        let has_atomics = lines.clone().any(|line| line.contains(" amo#"));
        let named = lines.filter_map(|line| {
            let (transport, device) = line.split_whitespace().find(|word| word.contains('/'))?.split_once('/')?;
            // An endpoint's lane has the resource's index before it, and the path's after.
            let device =
                if transport.contains(':') { device.rsplit_once('.').map_or(device, |it| it.0) } else { device };
            (!["memory", "cuda", "rocm_cpy", "rocm_ipc"].contains(&device))
                .then(|| format!("{}/{device}", transport.rsplit(':').next().unwrap_or(transport)))
        });
        Self { names: named.filter(|name| !name.starts_with("self/")).collect(), has_atomics }
    }

    pub fn has_rdma(&self) -> bool {
        self.names.iter().any(|name| RDMA_TRANSPORTS.iter().any(|start| name.starts_with(start)))
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn add(&mut self, more: Self) {
        self.names.extend(more.names);
    }
}

impl std::fmt::Display for Transports {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.names.iter().map(String::as_str).collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transports_are_read_from_a_context_and_from_an_endpoint() {
        let context = "#      resource 0  :  md 0  dev 0  flags -- self/memory0\n#  resource 1 :  md 1 dev 1 flags -- tcp/eth0.5\n";
        let endpoint =
            "#       peer: a:7\n#    lane[0]:  3:rc_mlx5/mlx5_0:1.0 md[2]  -> md[2]/ib/sysdev[255] amo#0 am\n";
        let [context, endpoint] = [context, endpoint].map(Transports::parse);
        assert_eq!([context.to_string(), endpoint.to_string()], ["tcp/eth0.5", "rc_mlx5/mlx5_0:1"]);
        assert!(endpoint.has_rdma() && endpoint.has_atomics && !context.has_rdma() && !context.has_atomics);
        assert!(Adapters(vec!["mlx5_0".into()]).unused(&endpoint).is_none());
        let finding = Adapters(vec!["mlx5_0".into()]).unused(&context).unwrap();
        assert_eq!((finding.works, &*finding.reason), (false, "this host has mlx5_0, which UCX does not use"));
    }
}
