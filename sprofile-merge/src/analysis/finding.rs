//! A conclusion, with what it rests on.

use serde::Serialize;
use serde_json::Value;

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub kind: &'static str,
    pub text: String,
    /// The time that it cost, by which findings are ranked. Absent for a failure, which comes first.
    pub cost_ns: Option<u64>,
    /// What shows more, given the same logs.
    pub command: String,
    /// The same as words: a subcommand and its options.
    #[serde(skip)]
    pub view: Vec<String>,
    /// An object: the figures and names in the text.
    #[serde(flatten)]
    pub evidence: Value,
}

impl Finding {
    /// `view` is a subcommand and its options.
    pub fn new(kind: &'static str, text: String, evidence: Value, view: &[&str]) -> Self {
        let words = ["sprofile-merge"].iter().chain(view).map(|word| quoted(word));
        let (command, view) =
            (Vec::from_iter(words).join(" "), view.iter().map(|&word| word.into()));
        Self { kind, text, cost_ns: None, command, view: view.collect(), evidence }
    }

    pub fn costing(self, cost_ns: u64) -> Self {
        Self { cost_ns: Some(cost_ns), ..self }
    }
}

/// As a POSIX shell reads it back.
fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=:./,@".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn recorded_text_stays_one_word_of_a_command() {
        let words = ["file=a.csv", "it's $(x)", "api[7]", ""].map(super::quoted);
        assert_eq!(words, ["file=a.csv", r"'it'\''s $(x)'", "'api[7]'", "''"]);
    }
}
