//! Derives a function's nonblocking and persistent forms from its blocking one.

use crate::parse::parameter;
use crate::{Form, Function, unprefixed};

impl Function {
    pub(crate) fn forms(mut self) -> Vec<Self> {
        let server = unprefixed(&self.name).to_lowercase();
        self.flags.entry("by".into()).or_insert(server);
        if !self.has("nonblocking") && !self.has("persistent") {
            return vec![self];
        }
        let mut forms = vec![Self { form: Some(Form::Blocking), ..self.clone() }];
        self.parameters.pop_if(|last| last.meaning == "status");
        if let Some(letter) = self.flag("nonblocking") {
            let letter = if letter.is_empty() { "I" } else { letter };
            let name = match self.name.strip_prefix("MPI_File_") {
                Some(access) => format!("MPI_File_i{access}"),
                None => format!("MPI_{letter}{}", unprefixed(&self.name).to_lowercase()),
            };
            forms.push(self.with_request(name, Form::Nonblocking));
        }
        if self.has("persistent") {
            self.flags.remove("hot");
            let is_collective = self.parameters.iter().all(|parameter| parameter.meaning != "tag");
            self.parameters.extend(parameter("info").filter(|_| is_collective));
            forms.push(self.with_request(format!("{}_init", self.name), Form::Persistent));
        }
        forms
    }

    fn with_request(&self, name: String, form: Form) -> Self {
        let parameters = self.parameters.iter().cloned().chain(parameter("out request")).collect();
        Self { name, parameters, flags: self.flags.clone(), form: Some(form) }
    }
}
