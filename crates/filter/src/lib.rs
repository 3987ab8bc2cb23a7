//! Filters: CEL expressions over a message's `routing_key`, `headers`, `properties` and JSON `body`.
//!
//! The `cel` crate is not used. Its values own their contents, it compiles a pattern at each call of `matches`, and
//! even its parser alone brings the ANTLR runtime, where the grammar takes a few hundred lines. Here values borrow
//! from the message, names and patterns are resolved once, and every step is paid for from a budget.

#![warn(missing_docs)]

mod evaluate;
mod fault;
mod functions;
mod json;
mod lexer;
mod operators;
mod parser;
mod pattern;
mod pattern_cost;
mod subject;
mod syntax;
#[cfg(test)]
mod tests;
mod value;

use bumpalo::Bump;
use leveret_codec::Properties;
use serde::Serialize;

use self::evaluate::Evaluation;
use self::fault::Fault;
pub use self::subject::{MessageView, Subject};
use self::syntax::{Expression, Node};

const MAX_SOURCE_BYTES: usize = 4096;

/// An expression that has been compiled, and is true or false for each message.
#[derive(Debug)]
pub struct Filter {
    source: Box<str>,
    /// `None` for a stored filter that is not valid today.
    root: Option<Expression>,
    reads_body: bool,
    patterns: usize,
}

/// What a filter makes of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The expression is true.
    Match,
    /// The expression is false.
    Mismatch,
    /// The message does not suit the expression, as when a field is missing. That counts as a mismatch.
    Unsuitable,
    /// One of our limits was reached, so the answer is not known.
    Unfinished,
}

/// Why an expression is refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("at position {position}: {reason}")]
pub struct FilterError {
    /// In characters, from 1.
    pub position: usize,
    /// In plain words.
    pub reason: String,
}

impl FilterError {
    fn at(source: &str, offset: usize, reason: impl Into<String>) -> Self {
        let position = source.char_indices().take_while(|(start, _)| *start < offset).count() + 1;
        Self { position, reason: reason.into() }
    }
}

/// Why a filter is neither true nor false for a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{reason}")]
pub struct EvaluationError {
    /// In plain words.
    pub reason: String,
}

impl Filter {
    /// Parses the expression, and resolves its names and patterns. That can take milliseconds.
    pub fn compile(source: &str) -> Result<Self, FilterError> {
        if source.len() > MAX_SOURCE_BYTES {
            let reason = format!("the expression is longer than {MAX_SOURCE_BYTES} bytes");
            return Err(FilterError::at(source, MAX_SOURCE_BYTES, reason));
        }
        let parser::Program { root, reads_body, patterns } = parser::parse(source)?;
        Ok(Self { root: Some(root), source: source.into(), reads_body, patterns })
    }

    /// Stands in for a stored binding that this version cannot use. It never finishes.
    pub fn unusable() -> Self {
        Self { root: None, source: Box::default(), reads_body: false, patterns: 0 }
    }

    /// The expression as it was written.
    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// Whether evaluating it may parse the body.
    pub fn reads_body(&self) -> bool {
        self.reads_body
    }

    /// About what it takes, with the caches that its patterns fill.
    pub fn memory_bytes(&self) -> usize {
        48 * self.source.len() + self.patterns * (64 << 10)
    }

    /// For one message on its own, with the reason if there is no answer.
    pub fn evaluate(&self, message: MessageView<'_>) -> Result<bool, EvaluationError> {
        self.run(&Subject::new(message, &Bump::new()), |fault| EvaluationError { reason: fault.to_string() })
    }

    /// Whether the filter can be evaluated, and is true.
    pub fn matches(&self, message: MessageView<'_>) -> bool {
        self.test(&Subject::new(message, &Bump::new())) == Verdict::Match
    }

    /// For routing, where all the filters that a message meets share one [`Subject`].
    pub fn test(&self, subject: &Subject<'_>) -> Verdict {
        match self.run(subject, |fault| fault.is_a_limit()) {
            Ok(true) => Verdict::Match,
            Ok(false) => Verdict::Mismatch,
            Err(true) => Verdict::Unfinished,
            Err(false) => Verdict::Unsuitable,
        }
    }

    fn run<E>(&self, subject: &Subject<'_>, report: impl FnOnce(Fault<'_>) -> E) -> Result<bool, E> {
        let arena = Bump::new();
        let Some(root) = &self.root else { return Err(report(Fault::Unusable)) };
        Evaluation::new(subject, &arena).condition(root, None).map_err(report)
    }

    /// In plain words, the part of the filter that keeps the message out. `None` if it is let in.
    pub fn objection(&self, subject: &Subject<'_>) -> Option<String> {
        let arena = Bump::new();
        let mut evaluation = Evaluation::new(subject, &arena);
        let Some(root) = &self.root else { return Some(Fault::Unusable.to_string()) };
        match evaluation.condition(root, None) {
            Ok(true) => return None,
            Ok(false) => {}
            Err(fault) if fault.is_a_limit() => {
                return Some(format!("the filter cannot finish, so the publish is nacked: {fault}"));
            }
            Err(fault) => return Some(format!("the filter cannot be evaluated: {fault}")),
        }
        let mut culprit = root;
        while let Node::And(terms) = &culprit.node
            && let Some(term) = terms.iter().find(|term| matches!(evaluation.condition(term, None), Ok(false)))
        {
            culprit = term;
        }
        let quote = |expression: &Expression| &self.source[expression.span.clone()];
        let mut objection = format!("the filter's `{}` is false", quote(culprit));
        if let Node::Binary(_, operands) = &culprit.node
            && let Some(operand) = operands.iter().find(|operand| !operand.is_literal())
            && let Ok(value) = evaluation.value(operand, None)
        {
            objection += &format!(": `{}` is {value}", quote(operand));
        }
        Some(objection)
    }
}

/// Takes the lines of `data` as an expression, a routing key, a body and encoded properties, and evaluates the
/// expression in each of the three ways.
#[doc(hidden)]
pub fn exercise_for_fuzzing(data: &[u8]) {
    let mut lines = data.splitn(4, |byte| *byte == b'\n');
    let mut next_line = || lines.next().unwrap_or_default();
    let Ok(filter) = Filter::compile(&String::from_utf8_lossy(next_line())) else { return };
    let routing_key = next_line();
    let body = next_line();
    // A filter only ever sees properties that are valid. The two bytes of flags say that there is none.
    let properties = Some(next_line()).filter(|given| Properties::decode(given).is_ok()).unwrap_or(&[0, 0]);
    let message = MessageView { routing_key, properties, body };
    let is_match = filter.matches(message);
    assert_eq!(filter.evaluate(message) == Ok(true), is_match);
    assert_eq!(filter.objection(&Subject::new(message, &Bump::new())).is_none(), is_match);
}
