//! Gathers jobs into the resident kernel's commands.

use std::collections::VecDeque;

use smallvec::SmallVec;

pub const COMMAND_WORDS: usize = 128;
const HEADER_WORDS: usize = 2;
pub const MOST_ADDRESSES: usize = COMMAND_WORDS - HEADER_WORDS - 1;
/// A block has this many bytes in flight at once.
const ONE_PASS: u64 = 32 << 10;

/// A copy, or a fold of inputs into outputs.
pub struct Job {
    pub number: u64,
    len: u32,
    shape: Shape,
    /// The inputs, and then the outputs.
    addresses: SmallVec<[u64; 4]>,
}

pub type Jobs = SmallVec<[Job; 4]>;

/// What the jobs of one command have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Shape {
    inputs: u8,
    outputs: u8,
    how: u32,
}

impl Job {
    /// `None` if it is empty, or a command has no room for the addresses. `how` is the operator, as `stream_operator` gives it.
    pub fn new(len: u64, how: u32, inputs: &[usize], outputs: &[usize]) -> Option<Self> {
        let addresses: SmallVec<[u64; 4]> = inputs.iter().chain(outputs).map(|&address| address as u64).collect();
        let fits = len > 0 && addresses.len() <= MOST_ADDRESSES && addresses.iter().all(|address| address >> 56 == 0);
        let shape = Shape { inputs: inputs.len() as u8, outputs: outputs.len() as u8, how };
        fits.then_some(Self { number: 0, len: len.try_into().ok()?, shape, addresses })
    }

    pub fn numbered(self, number: u64) -> Self {
        Self { number, ..self }
    }
}

/// The jobs at the front of a queue that go together.
pub struct Command {
    pub jobs: usize,
    bytes_read: u64,
}

impl Command {
    /// The queue is not empty.
    pub fn next(queue: &VecDeque<Job>) -> Self {
        let (first, mut command, mut longest) = (&queue[0], Self { jobs: 0, bytes_read: 0 }, 0);
        let most = (COMMAND_WORDS - HEADER_WORDS) / (1 + first.addresses.len());
        for job in queue.iter().take(most).take_while(|job| job.shape == first.shape) {
            let bytes = u64::from(job.len) * u64::from(job.shape.inputs);
            longest = bytes.max(longest);
            // A block gives each job an equal team, so a long one must not have many short ones beside it.
            if (command.jobs + 1).next_power_of_two() as u64 * longest > 4 * ONE_PASS.max(command.bytes_read + bytes) {
                break;
            }
            command = Self { jobs: command.jobs + 1, bytes_read: command.bytes_read + bytes };
        }
        command
    }

    pub fn blocks_wanted(&self) -> usize {
        self.bytes_read.div_ceil(ONE_PASS).next_power_of_two() as usize
    }

    /// Takes the jobs, and adds their words for so many blocks, a power of two. Gives the last job's number.
    pub fn encode(self, queue: &mut VecDeque<Job>, blocks: usize, generation: u32, words: &mut Vec<u64>) -> u64 {
        let (Shape { inputs, outputs, how }, number) = (queue[0].shape, queue[self.jobs - 1].number);
        words.push(
            u64::from(generation) | (self.jobs as u64) << 32 | u64::from(inputs) << 40 | u64::from(outputs) << 48,
        );
        words.push(u64::from(how) | u64::from(blocks.ilog2()) << 32);
        for job in queue.drain(..self.jobs) {
            words.push(job.len.into());
            words.extend(job.addresses);
        }
        number
    }
}
