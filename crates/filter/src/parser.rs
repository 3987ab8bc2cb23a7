//! From tokens to a tree, by recursive descent. Unknown variables, functions and properties are refused here.

use std::ops::Range;

use leveret_codec::{Properties, Table};

use super::FilterError;
use super::lexer::{Lexer, Token};
use super::pattern::Pattern;
use super::syntax::{Binary, Expression, Macro, Node, Unary};
use super::value::Value;

/// Bounds both the parser's recursion and the height of the tree. CEL asks for at least 32.
const MAX_DEPTH: usize = 64;
const MAX_PATTERNS: usize = 8;

type Parsed<T = Expression> = Result<T, FilterError>;

struct Parser<'a> {
    source: &'a str,
    lexer: Lexer<'a>,
    token: Token,
    span: Range<usize>,
    /// Where the token before this one ended.
    end: usize,
    depth: usize,
    locals: Vec<&'a str>,
    reads_body: bool,
    patterns: usize,
}

/// A whole expression, and what it will cost.
pub(super) struct Program {
    pub(super) root: Expression,
    pub(super) reads_body: bool,
    pub(super) patterns: usize,
}

pub(super) fn parse(source: &str) -> Parsed<Program> {
    let mut lexer = Lexer::new(source);
    let (token, span) = lexer.next_token()?;
    let mut parser =
        Parser { source, lexer, token, span, end: 0, depth: 0, locals: Vec::new(), patterns: 0, reads_body: false };
    let root = parser.expression()?;
    if parser.token != Token::End {
        return Err(parser.expected("an operator"));
    }
    parser.require_condition(&root)?;
    Ok(Program { root, reads_body: parser.reads_body, patterns: parser.patterns })
}

fn is_property(name: &str) -> bool {
    use leveret_codec::Value::{Integer, String, Table as Nested};
    let samples = [String(b""), Integer(0), Nested(Table::default())];
    samples.into_iter().any(|sample| Properties::default().set(name, sample).is_some())
}

impl<'a> Parser<'a> {
    fn error(&self, offset: usize, reason: impl Into<String>) -> FilterError {
        FilterError::at(self.source, offset, reason)
    }

    fn expected(&self, what: &str) -> FilterError {
        let found = if self.token == Token::End { "the end".into() } else { format!("`{:.30}`", self.text()) };
        self.error(self.span.start, format!("expected {what}, found {found}"))
    }

    fn too_deep(&self, offset: usize) -> FilterError {
        self.error(offset, format!("the expression nests more than {MAX_DEPTH} levels deep"))
    }

    fn require_condition(&self, expression: &Expression) -> Parsed<()> {
        let refusal = || self.error(expression.span.start, "expected a condition, but this is never true or false");
        expression.may_be_bool().then_some(()).ok_or_else(refusal)
    }

    fn text(&self) -> &'a str {
        &self.source[self.span.clone()]
    }

    fn advance(&mut self) -> Parsed<Token> {
        let (token, span) = self.lexer.next_token()?;
        self.end = std::mem::replace(&mut self.span, span).end;
        Ok(std::mem::replace(&mut self.token, token))
    }

    fn eat(&mut self, symbol: &str) -> Parsed<bool> {
        if self.text() == symbol { self.advance().map(|_| true) } else { Ok(false) }
    }

    fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.eat(symbol)? { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn word(&mut self) -> Parsed<&'a str> {
        let word = self.text();
        if self.token == Token::Word { self.advance().map(|_| word) } else { Err(self.expected("a name")) }
    }

    /// Makes an expression of all that has been read since `start`.
    fn finish(&self, start: usize, node: Node) -> Parsed {
        let height = 1 + node.children().iter().map(|child| child.height).max().unwrap_or(0);
        if height > MAX_DEPTH {
            return Err(self.too_deep(start));
        }
        match &node {
            Node::And(terms) | Node::Or(terms) => terms.iter().try_for_each(|term| self.require_condition(term))?,
            Node::Unary(Unary::Not, operand) => self.require_condition(operand)?,
            Node::Conditional(parts) => self.require_condition(&parts[0])?,
            Node::Macro(kind, parts) if *kind != Macro::Map => self.require_condition(&parts[1])?,
            _ => {}
        }
        Ok(Expression { node, span: start..self.end, height })
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Parsed) -> Parsed {
        self.depth += 1;
        let parsed = if self.depth > MAX_DEPTH { Err(self.too_deep(self.span.start)) } else { parse(self) };
        self.depth -= 1;
        parsed
    }

    fn expression(&mut self) -> Parsed {
        self.nested(|parser| {
            let start = parser.span.start;
            let condition = parser.disjunction()?;
            if parser.eat("?")? { parser.branches(start, condition) } else { Ok(condition) }
        })
    }

    fn branches(&mut self, start: usize, condition: Expression) -> Parsed {
        let then = self.nested(Self::disjunction)?;
        self.expect(":")?;
        let otherwise = self.expression()?;
        self.finish(start, Node::Conditional([condition, then, otherwise].into()))
    }

    fn disjunction(&mut self) -> Parsed {
        self.chain("||", Node::Or, |parser| parser.chain("&&", Node::And, |parser| parser.infix(0)))
    }

    /// A run of `&&` or of `||` is one node, so that its length does not count as depth.
    fn chain(&mut self, symbol: &str, join: fn(Vec<Expression>) -> Node, term: fn(&mut Self) -> Parsed) -> Parsed {
        let start = self.span.start;
        let first = term(self)?;
        if self.text() != symbol {
            return Ok(first);
        }
        let mut terms = vec![first];
        while self.eat(symbol)? {
            terms.push(term(self)?);
        }
        self.finish(start, join(terms))
    }

    fn infix(&mut self, least_precedence: u8) -> Parsed {
        let start = self.span.start;
        let mut left = self.prefixed()?;
        while let Some(operator) = Binary::spelt(self.text())
            && let Some(precedence) = operator.precedence().filter(|precedence| *precedence >= least_precedence)
        {
            self.advance()?;
            let right = self.infix(precedence + 1)?;
            left = self.finish(start, Node::Binary(operator, [left, right].into()))?;
        }
        Ok(left)
    }

    fn prefixed(&mut self) -> Parsed {
        let start = self.span.start;
        let Some(operator) = Unary::spelt(self.text()).filter(|_| self.token == Token::Symbol) else {
            return self.member();
        };
        self.advance()?;
        let node = if operator == Unary::Negate && self.token == Token::Int(i64::MIN.unsigned_abs()) {
            self.advance().map(|_| Node::Constant(Value::Int(i64::MIN)))?
        } else {
            Node::Unary(operator, self.nested(Self::prefixed)?.into())
        };
        self.finish(start, node)
    }

    fn member(&mut self) -> Parsed {
        let start = self.span.start;
        let mut operand = self.primary()?;
        loop {
            let node = if self.eat(".")? {
                self.selection(operand)?
            } else if self.eat("[")? {
                let index = self.expression()?;
                self.expect("]")?;
                Node::Binary(Binary::Index, [operand, index].into())
            } else {
                return Ok(operand);
            };
            operand = self.finish(start, node)?;
        }
    }

    /// What follows a dot.
    fn selection(&mut self, operand: Expression) -> Parsed<Node> {
        let start = self.span.start;
        let name = self.word()?;
        if !self.eat("(")? {
            if matches!(operand.node, Node::Properties) && !is_property(name) {
                return Err(self.error(start, format!("unknown property `{name}`")));
            }
            return Ok(Node::Field(operand.into(), name.as_bytes().into()));
        }
        match Macro::spelt(name) {
            Some(kind) => self.comprehension(kind, operand),
            None => self.call(start, name, Some(operand)),
        }
    }

    fn comprehension(&mut self, kind: Macro, mut range: Expression) -> Parsed<Node> {
        let variable = self.word()?;
        self.expect(",")?;
        self.locals.push(variable);
        let mut each = self.expression()?;
        // `list.map(x, keep, result)` is a filter and then a map.
        if kind == Macro::Map && self.eat(",")? {
            range = self.finish(range.span.start, Node::Macro(Macro::Filter, [range, each].into()))?;
            each = self.expression()?;
        }
        self.locals.pop();
        self.expect(")")?;
        Ok(Node::Macro(kind, [range, each].into()))
    }

    /// Reads items between commas, up to and including `close`.
    fn sequence(&mut self, close: &str, has_keys: bool) -> Parsed<Vec<Expression>> {
        let mut items = Vec::new();
        while self.text() != close {
            items.push(self.expression()?);
            if has_keys {
                self.expect(":")?;
                items.push(self.expression()?);
            }
            if !self.eat(",")? {
                break;
            }
        }
        self.expect(close).map(|()| items)
    }

    fn call(&mut self, start: usize, name: &str, receiver: Option<Expression>) -> Parsed<Node> {
        let arguments = self.sequence(")", false)?;
        self.resolve_call(start, name, receiver, arguments)
    }

    fn resolve_call(
        &mut self,
        start: usize,
        name: &str,
        receiver: Option<Expression>,
        arguments: Vec<Expression>,
    ) -> Parsed<Node> {
        let is_method = receiver.is_some();
        let mut arguments = receiver.into_iter().chain(arguments);
        let arguments = (arguments.next(), arguments.next(), arguments.next());
        let usage = if let Some(function) = Unary::spelt(name) {
            match arguments {
                (Some(operand), None, _) if !is_method || function == Unary::Size => {
                    return Ok(Node::Unary(function, operand.into()));
                }
                _ => format!("{name}(value)"),
            }
        } else if let Some(method) = Binary::spelt(name).filter(|method| method.precedence().is_none()) {
            match arguments {
                (Some(text), Some(part), None) if is_method => return Ok(Node::Binary(method, [text, part].into())),
                _ => format!("text.{name}(part)"),
            }
        } else {
            match (name, arguments) {
                ("has", (Some(Expression { node: Node::Field(map, field), .. }), None, _)) if !is_method => {
                    return Ok(Node::Has(map, field));
                }
                ("has", _) => r#"has(map.field)` or `"field" in map"#.into(),
                ("matches", (Some(text), Some(Expression { node: Node::String(pattern), span, .. }), None)) => {
                    return Ok(Node::Matches(text.into(), self.pattern(span.start, &pattern)?.into()));
                }
                ("matches", _) => r#"text.matches("a literal pattern")"#.into(),
                _ => return Err(self.error(start, format!("unknown function `{name}`"))),
            }
        };
        Err(self.error(start, format!("wrong use of `{name}`; write `{usage}`")))
    }

    fn pattern(&mut self, start: usize, pattern: &[u8]) -> Parsed<Pattern> {
        self.patterns += 1;
        if self.patterns > MAX_PATTERNS {
            return Err(self.error(start, format!("the expression has more than {MAX_PATTERNS} patterns")));
        }
        Pattern::compile(&String::from_utf8_lossy(pattern)).map_err(|reason| self.error(start, reason))
    }

    fn primary(&mut self) -> Parsed {
        let start = self.span.start;
        let text = self.text();
        if self.token == Token::End || self.token == Token::Symbol && !matches!(text, "(" | "[" | "{") {
            return Err(self.expected("a value"));
        }
        let node = match self.advance()? {
            Token::Int(number) => Node::Constant(Value::Int(
                number.try_into().map_err(|_| self.error(start, "the number is too large for an int"))?,
            )),
            Token::Uint(number) => Node::Constant(Value::Uint(number)),
            Token::Double(number) => Node::Constant(Value::Double(number)),
            Token::String(contents) => Node::String(contents),
            Token::Bytes(contents) => Node::Bytes(contents),
            Token::Word if self.eat("(")? => self.call(start, text, None)?,
            Token::Word => self.variable(start, text)?,
            _ if text == "[" => Node::List(self.sequence("]", false)?),
            _ if text == "{" => Node::Map(self.sequence("}", true)?),
            _ => return self.expression().and_then(|inner| self.expect(")").map(|()| inner)),
        };
        self.finish(start, node)
    }

    fn variable(&mut self, start: usize, name: &str) -> Parsed<Node> {
        Ok(match (name, self.locals.iter().rev().position(|local| *local == name)) {
            ("true" | "false", _) => Node::Constant(Value::Bool(name == "true")),
            ("null", _) => Node::Constant(Value::Null),
            (_, Some(index)) => Node::Local(index),
            ("routing_key", _) => Node::RoutingKey,
            ("headers", _) => Node::Headers,
            ("properties", _) => Node::Properties,
            ("body", _) => {
                self.reads_body = true;
                Node::Body
            }
            _ => {
                let hint = if self.source[..start].ends_with('-') {
                    r#"a name with a hyphen is written as in headers["x-name"]"#
                } else {
                    "there are routing_key, headers, properties and body"
                };
                return Err(self.error(start, format!("unknown variable `{name}`; {hint}")));
            }
        })
    }
}
