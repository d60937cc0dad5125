//! What is wrong with a configuration, where, and how to mend it.

use std::fmt::Display;

use super::node::Node;

#[derive(Default)]
pub struct Findings {
    /// Calls fail or go astray, or a promise is broken.
    pub errors: Vec<String>,
    /// It bites only in some cases, or could not be checked.
    pub warnings: Vec<String>,
}

impl Findings {
    pub fn error(&mut self, at: &Node, message: impl Display) {
        add_once(&mut self.errors, at, message);
    }

    pub fn warn(&mut self, at: &Node, message: impl Display) {
        add_once(&mut self.warnings, at, message);
    }
}

/// Many routes may lead to the same setting.
fn add_once(list: &mut Vec<String>, at: &Node, message: impl Display) {
    let line = format!("{}: {message}", at.path);
    if !list.contains(&line) {
        list.push(line);
    }
}
