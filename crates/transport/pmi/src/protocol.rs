//! The requests that Rankwire's launcher serves, and its replies.
//!
//! Any PMI-1 client may talk on the inherited socket. A Rankwire process instead sends `rankwire_join` there with a
//! socket of its own attached, and gets all that it needs in one reply on that socket. The inherited one stays clean
//! for the next program that the rank runs.

use crate::spawn::{SlotRequest, Slots, from_word, to_word};
use crate::wire::Line;
use crate::{PmiError, Result};

/// Changes whenever the launcher and a library of different builds would misunderstand each other.
pub const VERSION: u32 = 4;
/// The longest key and value of one `put`, counting C's terminator.
pub const MAX_KEY: usize = 64;
pub const MAX_VALUE: usize = 16384;

/// The key under which the launcher answers with a node's name, followed by the node's index.
pub const HOST_KEY: &str = "rankwire-host-";
/// The key, followed by a rank, that has a value once that rank's program has ended and the job has gone on.
pub const EXITED_KEY: &str = "rankwire-exited-";
pub(crate) const SOCKET_PREFIX: &str = "rankwire-job-";
/// Stands for the launcher itself in a socket's name. That socket takes only `Inspect`.
pub const LAUNCHER_NODE: u32 = u32::MAX;

/// The abstract socket of one node's daemon. It serves the job's own user only.
pub fn socket_name(job: u64, node: u32) -> String {
    format!("{SOCKET_PREFIX}{job:016x}-{node}")
}

/// What the launcher leaves in a rank's environment so that it can be found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchInfo {
    pub rank: u32,
    /// The inode of the socket in `PMI_FD`, which tells it from whatever else may come to have that number.
    pub inode: u64,
    pub socket: String,
}

impl LaunchInfo {
    pub const VARIABLE: &str = "RANKWIRE_INTERNAL_LAUNCHER";

    pub fn encode(&self) -> String {
        format!("{VERSION}:{}:{}:{}", self.rank, self.inode, self.socket)
    }

    pub(crate) fn decode(text: &str) -> Result<Self> {
        let launch_info = match text.split(':').collect::<Vec<_>>()[..] {
            [version, rank, inode, socket] if version.parse() == Ok(VERSION) => rank
                .parse()
                .ok()
                .zip(inode.parse().ok())
                .map(|(rank, inode)| Self { rank, inode, socket: socket.into() }),
            _ => None,
        };
        launch_info.ok_or_else(|| {
            PmiError(
                "the launcher is from another version of Rankwire: use the mpirun installed with this library".into(),
            )
        })
    }
}

/// Why a rank ends its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The program asked for it.
    Request,
    /// The rank cannot go on. Ranks that have been told to save their state may still do so.
    Failure,
}

/// How a rank uses MPI. It can change any number of times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// It has called `MPI_Init`, which every other rank must call too.
    World,
    /// It has started a session after all its earlier use had ended.
    Resumed,
    /// It has finalized all that it started, and may exit.
    Ended,
}

impl Usage {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::World => "world",
            Self::Resumed => "resumed",
            Self::Ended => "ended",
        }
    }
}

impl std::str::FromStr for Usage {
    type Err = ();

    fn from_str(word: &str) -> Result<Self, ()> {
        [Self::World, Self::Resumed, Self::Ended].into_iter().find(|usage| usage.word() == word).ok_or(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Init,
    Join {
        rank: u32,
    },
    /// Asks for slots for a spawned job, without joining. They are given back when the connection closes.
    Lease(SlotRequest),
    /// Asks, without joining, what the ranks are doing: those of the whole job, or of this node.
    Inspect {
        whole: bool,
        stacks: bool,
    },
    /// Offers a thread's stack, on the attached socket. It has no reply.
    Stack,
    Maxes,
    AppNum,
    StoreName,
    UniverseSize,
    Put {
        key: String,
        value: String,
    },
    Get {
        key: String,
    },
    Barrier,
    /// Lets other nodes get what this one's ranks have put, with no barrier. It has no reply.
    Publish,
    /// It has no reply.
    Usage(Usage),
    /// Asks for a memory file to keep the rank's profile in.
    Profile,
    Finalize,
    Abort {
        code: i32,
        cause: Cause,
    },
}

impl Request {
    pub fn parse(line: &Line) -> Result<Self> {
        let bounded = |name: &str, limit: usize| match line.require::<String>(name)? {
            text if text.len() < limit => Ok(text),
            _ => Err(PmiError(format!("the {name} in the PMI message {line} is {limit} bytes or longer"))),
        };
        Ok(match line.command() {
            "init" => Self::Init,
            "rankwire_join" => Self::Join { rank: line.require("rank")? },
            "rankwire_lease" => Self::Lease(
                from_word(&line.require::<String>("request")?)
                    .ok_or_else(|| PmiError(format!("the PMI message {line} has no valid request")))?,
            ),
            "rankwire_inspect" => Self::Inspect {
                whole: line.require("whole").unwrap_or(false),
                stacks: line.require("stacks").unwrap_or(false),
            },
            rankwire_stack::REQUEST => Self::Stack,
            "get_maxes" => Self::Maxes,
            "get_appnum" => Self::AppNum,
            "get_my_kvsname" => Self::StoreName,
            "get_universe_size" => Self::UniverseSize,
            "put" => Self::Put { key: bounded("key", MAX_KEY)?, value: bounded("value", MAX_VALUE)? },
            "get" => Self::Get { key: bounded("key", MAX_KEY)? },
            "barrier_in" => Self::Barrier,
            "finalize" => Self::Finalize,
            "abort" => Self::Abort {
                code: line.require("exitcode").unwrap_or(1),
                cause: if line.field("cause") == Some("failure") { Cause::Failure } else { Cause::Request },
            },
            "rankwire_profile" => Self::Profile,
            "rankwire_publish" => Self::Publish,
            "rankwire_usage" => Self::Usage(line.require("usage")?),
            _ => return Err(PmiError(format!("the PMI request {line} is not supported"))),
        })
    }
}

/// The job as the launcher describes it. The node's shared memory is attached to the message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobInfo {
    pub id: u64,
    pub secret: u128,
    pub size: u32,
    pub node: u32,
    pub appnum: u32,
    pub universe_size: u32,
    pub mapping: String,
}

impl JobInfo {
    pub(crate) fn parse(line: &Line) -> Result<Self> {
        Ok(Self {
            id: line.require("id")?,
            secret: line.require("secret")?,
            size: line.require("size")?,
            node: line.require("node")?,
            appnum: line.require("appnum")?,
            universe_size: line.require("universe")?,
            mapping: line.require("mapping")?,
        })
    }
}

pub enum Reply<'a> {
    Init,
    JobInfo(JobInfo),
    /// The asker was started by a rank's MPI program, so it is a job of its own.
    Alone,
    /// Another process is this rank at present.
    Taken,
    Leased(Slots),
    /// The file is attached.
    Profile,
    /// A file with the answer to `Inspect` is attached.
    Survey,
    Maxes,
    AppNum(u32),
    StoreName(u64),
    UniverseSize(u32),
    Put,
    Get(Option<&'a str>),
    Barrier,
    Finalize,
}

impl Reply<'_> {
    pub fn encode(&self) -> String {
        let words = match self {
            Self::Init => "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
            Self::JobInfo(JobInfo { id, secret, size, node, appnum, universe_size, mapping }) => format!(
                "rankwire_welcome id={id} secret={secret} size={size} node={node} appnum={appnum} \
                 universe={universe_size} mapping={mapping}"
            ),
            Self::Leased(slots) => format!("rankwire_leased slots={}", to_word(slots)),
            Self::Alone => "rankwire_alone".into(),
            Self::Profile => "rankwire_profile_file".into(),
            Self::Survey => "rankwire_survey".into(),
            Self::Taken => "rankwire_taken".into(),
            Self::Maxes => format!("maxes rc=0 kvsname_max=256 keylen_max={MAX_KEY} vallen_max={MAX_VALUE}"),
            Self::AppNum(appnum) => format!("appnum rc=0 appnum={appnum}"),
            Self::StoreName(id) => format!("my_kvsname rc=0 kvsname=rankwire_{id:x}"),
            Self::UniverseSize(size) => format!("universe_size rc=0 size={size}"),
            Self::Put => "put_result rc=0".into(),
            Self::Get(Some(value)) => format!("get_result rc=0 value={value}"),
            Self::Get(None) => "get_result rc=-1 msg=key_not_found".into(),
            Self::Barrier => "barrier_out rc=0".into(),
            Self::Finalize => "finalize_ack rc=0".into(),
        };
        format!("cmd={words}\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Lines;

    fn line(text: &str) -> Line {
        let mut lines = Lines::default();
        lines.push(text.as_bytes());
        lines.pop().unwrap().unwrap()
    }

    #[test]
    fn job_info_survives_the_wire() {
        let mapping = "(vector,(0,2,2))".into();
        let sent = JobInfo { id: 7, secret: u128::MAX, size: 4, node: 1, appnum: 2, universe_size: 9, mapping };
        assert_eq!(JobInfo::parse(&line(&Reply::JobInfo(sent.clone()).encode())), Ok(sent));
    }

    #[test]
    fn bad_requests_are_quoted() {
        let error = |text: &str| Request::parse(&line(text)).unwrap_err().0;
        assert_eq!(error("cmd=put value=1\n"), "the PMI message \"cmd=put value=1\" has no valid key");
        assert_eq!(error("mcmd=spawn\n"), "the PMI request \"mcmd=spawn\" is not supported");
        assert!(error(&format!("cmd=get key={}\n", "k".repeat(64))).ends_with("64 bytes or longer"));
    }

    #[test]
    fn launch_info_of_another_version_is_refused() {
        let launch_info = LaunchInfo { rank: 3, inode: 99, socket: socket_name(1, 0) };
        assert_eq!(LaunchInfo::decode(&launch_info.encode()), Ok(launch_info));
        assert!(LaunchInfo::decode("0:3:99:x").unwrap_err().0.contains("another version"));
    }
}
