//! Derives a function's nonblocking and persistent forms from its blocking one.

use crate::model::{Direction, Form, Function, Parameter, unprefixed};

fn parameter(meaning: &str, direction: Option<Direction>) -> Parameter {
    Parameter { name: meaning.into(), meaning: meaning.into(), direction, array: false }
}

impl Function {
    pub(crate) fn forms(mut self) -> Vec<Self> {
        let server = unprefixed(&self.name).to_lowercase();
        self.flags.entry("by".into()).or_insert(server);
        if !self.has("nonblocking") && !self.has("persistent") {
            return vec![self];
        }
        let mut forms = vec![Self { form: Some(Form::Blocking), ..self.clone() }];
        self.flags.retain(|flag, forms| flag != "fast" || forms != "blocking");
        self.parameters.pop_if(|last| last.meaning == "status");
        if let Some(letter) = self.flag("nonblocking") {
            let letter = if letter.is_empty() { "I" } else { letter };
            let name = match self.name.strip_prefix("MPI_File_") {
                Some(access) => format!("MPI_File_i{access}"),
                None => format!("MPI_{letter}{}", unprefixed(&self.name).to_lowercase()),
            };
            forms.push(self.with_request(name, Form::Nonblocking));
        }
        self.flags.retain(|flag, _| flag != "hot" && flag != "fast");
        if self.has("enqueue") {
            let name = format!("MPIX_{}_enqueue", unprefixed(&self.name));
            forms.push(Self { name, form: Some(Form::Enqueued), ..self.clone() });
        }
        if self.has("persistent") {
            let is_collective = self.parameters.iter().all(|parameter| parameter.meaning != "tag");
            self.parameters.extend(is_collective.then(|| parameter("info", None)));
            forms.push(self.with_request(format!("{}_init", self.name), Form::Persistent));
        }
        forms
    }

    fn with_request(&self, name: String, form: Form) -> Self {
        let parameters = self.parameters.iter().cloned().chain([parameter("request", Some(Direction::Out))]).collect();
        Self { name, parameters, flags: self.flags.clone(), form: Some(form) }
    }
}
