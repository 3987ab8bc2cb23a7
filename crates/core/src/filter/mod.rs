//! Filters: CEL expressions over a message's `routing_key`, `headers`, `properties` and JSON `body`.
//!
//! The `cel` crate is not used. Its values own their contents, it compiles a pattern at each call of `matches`, and
//! even its parser alone brings the ANTLR runtime, where the grammar takes a few hundred lines. Here values borrow
//! from the message, names and patterns are resolved once, and every step is paid for from a budget.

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
use serde::Serialize;

use self::evaluate::Evaluation;
use self::fault::Fault;
pub(crate) use self::subject::Subject;
use self::syntax::{Expression, Node};
use crate::Parts;

const MAX_SOURCE_BYTES: usize = 4096;

#[derive(Debug)]
pub struct Filter {
    source: Box<str>,
    /// `None` for a stored filter that is not valid today.
    root: Option<Expression>,
}

/// What a filter makes of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Match,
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
    pub reason: String,
}

impl Filter {
    pub fn compile(source: &str) -> Result<Self, FilterError> {
        if source.len() > MAX_SOURCE_BYTES {
            let reason = format!("the expression is longer than {MAX_SOURCE_BYTES} bytes");
            return Err(FilterError::at(source, MAX_SOURCE_BYTES, reason));
        }
        Ok(Self { root: Some(parser::parse(source)?), source: source.into() })
    }

    /// Stands in for a stored binding that this version cannot use. It never finishes.
    pub(crate) fn unusable() -> Self {
        Self { root: None, source: Box::default() }
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }

    pub fn evaluate(&self, message: &Parts<'_>) -> Result<bool, EvaluationError> {
        self.run(&Subject::new(message, &Bump::new()), |fault| EvaluationError { reason: fault.to_string() })
    }

    /// Whether the filter can be evaluated, and is true.
    pub fn matches(&self, message: &Parts<'_>) -> bool {
        self.test(&Subject::new(message, &Bump::new())) == Verdict::Match
    }

    pub(crate) fn test(&self, subject: &Subject<'_>) -> Verdict {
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
    pub(crate) fn objection(&self, subject: &Subject<'_>) -> Option<String> {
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
