//! Walks an expression. Whatever takes time or memory in proportion to a value is paid for in steps.

use bumpalo::Bump;

use super::fault::{Fault, Outcome};
use super::subject::Subject;
use super::syntax::{Binary, Expression, Macro, Node};
use super::value::{List, Map, Value};

pub(super) struct Evaluation<'a, 'message> {
    subject: &'a Subject<'message>,
    /// For the strings, lists and maps that the expression builds.
    pub(super) arena: &'a Bump,
    steps_left: usize,
}

/// The variables of the enclosing macros, innermost first.
pub(super) type Scope<'scope, 'a> = Option<&'scope Local<'scope, 'a>>;

pub(super) struct Local<'scope, 'a> {
    value: Value<'a>,
    outer: Scope<'scope, 'a>,
}

impl Drop for Evaluation<'_, '_> {
    fn drop(&mut self) {
        self.subject.record_steps(self.subject.allowance().saturating_sub(self.steps_left));
    }
}

impl<'a, 'message> Evaluation<'a, 'message> {
    pub(super) fn new(subject: &'a Subject<'message>, arena: &'a Bump) -> Self {
        Self { subject, arena, steps_left: subject.allowance() }
    }

    #[inline]
    pub(super) fn pay(&mut self, steps: usize) -> Outcome<'a, ()> {
        let left = self.steps_left.checked_sub(steps);
        self.steps_left = left.unwrap_or(0);
        left.map(drop).ok_or(Fault::TooCostly)
    }

    #[inline]
    pub(super) fn pay_for_bytes(&mut self, len: usize) -> Outcome<'a, ()> {
        self.pay(len / 32)
    }

    #[inline]
    pub(super) fn condition(&mut self, expression: &'a Expression, scope: Scope<'_, 'a>) -> Outcome<'a, bool> {
        match self.value(expression, scope)? {
            Value::Bool(flag) => Ok(flag),
            other => Err(Fault::NotABool(other)),
        }
    }

    /// Small enough to inline, so that the commonest leaves cost no call.
    #[inline]
    pub(super) fn value(&mut self, expression: &'a Expression, scope: Scope<'_, 'a>) -> Outcome<'a> {
        self.pay(1)?;
        match &expression.node {
            Node::Constant(value) => Ok(*value),
            Node::String(text) => Ok(Value::String(text)),
            Node::Headers => Ok(Value::Map(Map::Table(self.subject.headers()))),
            node => match self.compute(node, scope)? {
                Value::Skipped => Err(Fault::BodyTooLarge),
                value => Ok(value),
            },
        }
    }

    fn compute(&mut self, node: &'a Node, scope: Scope<'_, 'a>) -> Outcome<'a> {
        match node {
            Node::Constant(_) | Node::String(_) | Node::Headers => unreachable!("`value` answers for these"),
            Node::Bytes(bytes) => Ok(Value::Bytes(bytes)),
            Node::List(elements) => self.list(elements, scope),
            Node::Map(keys_and_values) => self.map(keys_and_values, scope),
            Node::RoutingKey => Ok(Value::String(self.subject.message.routing_key)),
            Node::Properties => Ok(Value::Map(Map::Properties(self.subject.message.properties))),
            Node::Body => self.subject.body(),
            Node::Local(index) => {
                let local = std::iter::successors(scope, |local| local.outer).nth(*index);
                Ok(local.expect("resolved by the parser").value)
            }
            Node::Field(map, name) => self.field(map, name, scope)?.ok_or(Fault::NoField(Value::String(name))),
            Node::Has(map, name) => self.field(map, name, scope).map(|field| Value::Bool(field.is_some())),
            Node::Unary(function, operand) => {
                self.value(operand, scope).and_then(|operand| self.unary(*function, operand))
            }
            Node::Binary(operator, operands) => self.operation(*operator, operands, scope),
            Node::And(terms) => self.decide(false, terms, |this, term| this.condition(term, scope)),
            Node::Or(terms) => self.decide(true, terms, |this, term| this.condition(term, scope)),
            Node::Conditional(parts) => {
                let branch = if self.condition(&parts[0], scope)? { &parts[1] } else { &parts[2] };
                self.value(branch, scope)
            }
            Node::Matches(text, pattern) => match self.value(text, scope)? {
                Value::String(text) => self.pay(pattern.cost(text)).map(|()| Value::Bool(pattern.is_match(text))),
                other => Err(Fault::WrongOperand("matches", other.kind())),
            },
            Node::Macro(kind, parts) => self.comprehension(*kind, parts, scope),
        }
    }

    #[inline]
    fn field(&mut self, map: &'a Expression, name: &'a [u8], scope: Scope<'_, 'a>) -> Outcome<'a, Option<Value<'a>>> {
        match self.value(map, scope)? {
            Value::Map(map) => self.look_up(map, Value::String(name)),
            other => Err(Fault::NotAMap(other.kind())),
        }
    }

    #[inline]
    fn operation(&mut self, operator: Binary, [left, right]: &'a [Expression; 2], scope: Scope<'_, 'a>) -> Outcome<'a> {
        let left = self.value(left, scope)?;
        // `x in [a, b]` need not build its list.
        if let (Binary::In, Node::List(elements)) = (operator, &right.node) {
            let mut is_found = false;
            for element in elements {
                let element = self.value(element, scope)?;
                is_found = is_found || self.equal(left, element)?;
            }
            return Ok(Value::Bool(is_found));
        }
        let right = self.value(right, scope)?;
        self.binary(operator, left, right)
    }

    /// One `decisive` term settles the result, whatever faults the others have, before it or after.
    fn decide<T>(
        &mut self,
        decisive: bool,
        terms: impl IntoIterator<Item = T>,
        mut test: impl FnMut(&mut Self, T) -> Outcome<'a, bool>,
    ) -> Outcome<'a> {
        let mut undecided = Ok(Value::Bool(!decisive));
        for term in terms {
            match test(self, term) {
                Ok(flag) if flag == decisive => return Ok(Value::Bool(decisive)),
                Ok(_) => {}
                Err(Fault::TooCostly) => return Err(Fault::TooCostly),
                Err(fault) if fault.is_a_limit() => undecided = Err(fault),
                Err(fault) => undecided = undecided.and(Err(fault)),
            }
        }
        undecided
    }

    fn list(&mut self, elements: &'a [Expression], scope: Scope<'_, 'a>) -> Outcome<'a> {
        self.pay(elements.len())?;
        let values = self.arena.alloc_slice_fill_copy(elements.len(), Value::Null);
        for (value, element) in values.iter_mut().zip(elements) {
            *value = self.value(element, scope)?;
        }
        Ok(Value::List(List::Values(values)))
    }

    fn map(&mut self, keys_and_values: &'a [Expression], scope: Scope<'_, 'a>) -> Outcome<'a> {
        self.pay(keys_and_values.len())?;
        let pairs = keys_and_values.as_chunks().0;
        let entries = self.arena.alloc_slice_fill_copy(pairs.len(), (Value::Null, Value::Null));
        for (index, [key, value]) in pairs.iter().enumerate() {
            let key = self.value(key, scope)?;
            if !matches!(key, Value::Bool(_) | Value::Int(_) | Value::Uint(_) | Value::String(_))
                || self.search(&entries[..index], key)?.is_some()
            {
                return Err(Fault::BadKey(key));
            }
            entries[index] = (key, self.value(value, scope)?);
        }
        Ok(Value::Map(Map::Entries(entries)))
    }

    fn comprehension(&mut self, kind: Macro, [range, each]: &'a [Expression; 2], outer: Scope<'_, 'a>) -> Outcome<'a> {
        let elements: &mut dyn Iterator<Item = Value<'a>> = match self.value(range, outer)? {
            Value::List(list) => &mut list.iter(),
            Value::Map(map) => &mut map.iter().map(|(key, _)| key),
            other => return Err(Fault::WrongOperand(kind.spelling(), other.kind())),
        };
        let test = |this: &mut Self, value| this.condition(each, Some(&Local { value, outer }));
        if matches!(kind, Macro::All | Macro::Exists) {
            return self.decide(kind == Macro::Exists, elements, test);
        }
        let mut results = Vec::new();
        for value in elements {
            if kind == Macro::Map {
                results.push(self.value(each, Some(&Local { value, outer }))?);
            } else if test(self, value)? {
                results.push(value);
            }
        }
        Ok(if kind == Macro::ExistsOne {
            Value::Bool(results.len() == 1)
        } else {
            Value::List(List::Values(self.arena.alloc_slice_copy(&results)))
        })
    }
}
