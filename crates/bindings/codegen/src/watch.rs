//! What the core's profiling hook needs to know of each function: where among its arguments to find what.

use crate::model::{Direction, Form, Function, Parameter, Spec};

impl Function {
    /// Those that only compute a value, the tool interface and the libraries' own helpers are not.
    pub(crate) fn is_watched(&self) -> bool {
        !["returns", "tool", "private"].iter().any(|flag| self.has(flag))
    }

    fn find(&self, test: impl Fn(&Parameter) -> bool) -> Option<usize> {
        self.parameters.iter().position(test)
    }

    /// Each count that a datatype follows, with that datatype and the buffer before them.
    fn blocks(&self) -> Vec<String> {
        let after =
            |index: usize, meaning| (index..self.parameters.len()).find(|at| self.parameters[*at].meaning == meaning);
        let block = |(count, each): (usize, &Parameter)| {
            let first_buffer =
                self.find(|it| it.meaning == "buffer").filter(|at| *at < count && each.meaning == "count")?;
            let buffer = (first_buffer..count).rfind(|at| self.parameters[*at].meaning == "buffer")?;
            let datatype = after(count, "datatype").filter(|at| !self.parameters[*at].array)?;
            let is_for_each = self.name.to_lowercase().contains("alltoall") || self.name.contains("educe_scatter");
            let counts = match (each.array, is_for_each, self.name.contains("eighbor")) {
                (true, false, _) | (true, _, true) => return None,
                (true, true, false) => "Array",
                (false, true, false) => "ForEachRank",
                (false, ..) => "One",
            };
            Some(format!(
                "Block {{ buffer: {buffer}, count: {count}, datatype: {datatype}, counts: Counts::{counts} }}"
            ))
        };
        let mut blocks: Vec<_> = self.parameters.iter().enumerate().filter_map(block).collect();
        // A rank's own block of a scatter is the one that it receives.
        if self.name.to_lowercase().contains("scatter") {
            blocks.reverse();
        }
        blocks
    }

    /// The rank with this name, and the tag that follows it.
    fn peer(&self, name: &str) -> Option<(usize, usize)> {
        let rank = self.find(|each| each.name == name && each.meaning == "rank" && !each.by_pointer())?;
        self.parameters
            .get(rank + 1)
            .filter(|next| next.meaning == "tag" && !self.blocks().is_empty())
            .map(|_| (rank, rank + 1))
    }

    pub(crate) fn watched(&self) -> String {
        let requests = self.find(|each| each.meaning == "request" && each.direction == Some(Direction::InOut));
        let role = match &self.name[4..] {
            "Finalize" => "Finalize",
            "Start" | "Startall" => "Start",
            "Request_free" => "Free",
            "Wait" | "Waitall" => "CompleteAll",
            name if requests.is_some() && (name.starts_with("Wait") || name.starts_with("Test")) => "CompleteSome",
            _ if self.form == Some(Form::Persistent) => "Prepare",
            _ => "Other",
        };
        let is_poll = self.name.starts_with("MPI_Test") || self.name.ends_with("probe") || self.name == "MPI_Win_test";
        let given = |meaning: &str| self.find(|each| each.meaning == meaning && each.direction == Some(Direction::Out));
        format!(
            "Watched {{ name: {:?}, role: Role::{role}, blocks: &[{}], dest: {:?}, source: {:?}, comm: {:?}, \
             status: {:?}, flag: {:?}, new_request: {:?}, requests: {:?}, takes_array: {} }}",
            self.name,
            self.blocks().join(", "),
            self.peer("dest"),
            self.peer("source"),
            self.find(|each| each.meaning == "comm" && !each.by_pointer()),
            given("status").filter(|_| self.form == Some(Form::Blocking) && self.peer("source").is_some()),
            given("logical").filter(|_| is_poll),
            given("request"),
            requests,
            requests.is_some_and(|at| self.parameters[at].array),
        )
    }
}

impl Spec {
    /// A row for every function, so that a function's place in the table is its number.
    pub(crate) fn watched(&self) -> String {
        let rows: String = self.functions.iter().map(|function| function.watched() + ",\n").collect();
        format!("pub static CALLS: &[Watched] = &[\n{rows}];\n")
    }
}
