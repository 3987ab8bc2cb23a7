//! A compiled expression: a tree in which every name has been resolved.

use std::ops::Range;

use super::pattern::Pattern;
use super::value::Value;

#[derive(Debug)]
pub(super) struct Expression {
    pub(super) node: Node,
    /// In bytes of the source.
    pub(super) span: Range<usize>,
    /// The longest way down to a leaf, which is how deep evaluating or dropping it recurses.
    pub(super) height: usize,
}

#[derive(Debug)]
pub(super) enum Node {
    Constant(Value<'static>),
    String(Box<[u8]>),
    Bytes(Box<[u8]>),
    List(Vec<Expression>),
    /// Keys and values in turn.
    Map(Vec<Expression>),
    RoutingKey,
    Headers,
    Properties,
    Body,
    /// A macro's variable, counted from the innermost.
    Local(usize),
    Field(Box<Expression>, Box<[u8]>),
    Has(Box<Expression>, Box<[u8]>),
    Unary(Unary, Box<Expression>),
    Binary(Binary, Box<[Expression; 2]>),
    And(Vec<Expression>),
    Or(Vec<Expression>),
    Conditional(Box<[Expression; 3]>),
    Matches(Box<Expression>, Box<Pattern>),
    /// What is ranged over, and what is evaluated for each element.
    Macro(Macro, Box<[Expression; 2]>),
}

/// Defines operations together with their spelling in the source.
macro_rules! spelt {
    ($name:ident { $($variant:ident = $spelling:literal),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum $name { $($variant),* }

        impl $name {
            pub(super) fn spelt(spelling: &str) -> Option<Self> {
                match spelling { $($spelling => Some(Self::$variant),)* _ => None }
            }

            pub(super) fn spelling(self) -> &'static str {
                match self { $(Self::$variant => $spelling),* }
            }
        }
    };
}

spelt!(Unary {
    Not = "!", Negate = "-", Size = "size",
    Bool = "bool", Int = "int", Uint = "uint", Double = "double", String = "string", Bytes = "bytes", Dyn = "dyn",
});

spelt!(Binary {
    Equal = "==", NotEqual = "!=", Less = "<", AtMost = "<=", Greater = ">", AtLeast = ">=", In = "in",
    Add = "+", Subtract = "-", Multiply = "*", Divide = "/", Remainder = "%",
    Index = "[]", Contains = "contains", StartsWith = "startsWith", EndsWith = "endsWith",
});

spelt!(Macro { All = "all", Exists = "exists", ExistsOne = "exists_one", Filter = "filter", Map = "map" });

impl Binary {
    /// How tightly it binds, if it is written between its operands.
    pub(super) fn precedence(self) -> Option<u8> {
        match self {
            Self::Multiply | Self::Divide | Self::Remainder => Some(2),
            Self::Add | Self::Subtract => Some(1),
            Self::Index | Self::Contains | Self::StartsWith | Self::EndsWith => None,
            _ => Some(0),
        }
    }
}

impl Node {
    pub(super) fn children(&self) -> &[Expression] {
        match self {
            Self::List(children) | Self::Map(children) | Self::And(children) | Self::Or(children) => children,
            Self::Field(child, _) | Self::Has(child, _) | Self::Unary(_, child) | Self::Matches(child, _) => {
                std::slice::from_ref(child)
            }
            Self::Binary(_, children) | Self::Macro(_, children) => &children[..],
            Self::Conditional(children) => &children[..],
            Self::Constant(_) | Self::String(_) | Self::Bytes(_) | Self::Local(_) => &[],
            Self::RoutingKey | Self::Headers | Self::Properties | Self::Body => &[],
        }
    }
}

impl Expression {
    pub(super) fn is_literal(&self) -> bool {
        matches!(self.node, Node::Constant(_) | Node::String(_) | Node::Bytes(_))
    }

    /// False if no message could make it true or false.
    pub(super) fn may_be_bool(&self) -> bool {
        match &self.node {
            Node::Constant(value) => matches!(value, Value::Bool(_)),
            Node::String(_) | Node::Bytes(_) | Node::List(_) | Node::Map(_) => false,
            Node::RoutingKey | Node::Headers | Node::Properties => false,
            Node::Unary(function, _) => matches!(function, Unary::Not | Unary::Bool | Unary::Dyn),
            Node::Binary(operator, _) => matches!(operator.precedence(), None | Some(0)),
            Node::Macro(kind, _) => !matches!(kind, Macro::Filter | Macro::Map),
            _ => true,
        }
    }
}
