//! Refuses the patterns that would be slow to compile, which the limit on the compiled size notices only afterwards.
//!
//! Ignoring case visits every character of a class, and a class can have a million.

use regex_syntax::ast::{self, Ast, ClassSetItem, Flag};

const MAX_UNICODE_CLASSES: usize = 16;
const MAX_FOLDED_CHARACTERS: usize = 4096;

#[derive(Default)]
struct Cost {
    /// Anywhere in the pattern.
    ignores_case: bool,
    unicode_classes: usize,
    characters_in_ranges: usize,
    has_inner_negation: bool,
}

pub(super) fn check(pattern: &Ast) -> Result<(), String> {
    ast::visit(pattern, Cost::default())
}

impl ast::Visitor for Cost {
    type Output = ();
    type Err = String;

    fn visit_pre(&mut self, node: &Ast) -> Result<(), String> {
        let flags = match node {
            Ast::Flags(set) => Some(&set.flags),
            Ast::Group(group) => group.flags(),
            _ => None,
        };
        self.ignores_case |= flags.and_then(|flags| flags.flag_state(Flag::CaseInsensitive)) == Some(true);
        self.unicode_classes += usize::from(matches!(node, Ast::ClassUnicode(_)));
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), String> {
        match item {
            ClassSetItem::Unicode(_) => self.unicode_classes += 1,
            ClassSetItem::Range(range) => self.characters_in_ranges += range.end.c as usize - range.start.c as usize,
            ClassSetItem::Ascii(class) => self.has_inner_negation |= class.negated,
            ClassSetItem::Bracketed(class) => self.has_inner_negation |= class.negated,
            _ => {}
        }
        Ok(())
    }

    fn finish(self) -> Result<(), String> {
        let is_wide =
            self.unicode_classes > 0 || self.has_inner_negation || self.characters_in_ranges > MAX_FOLDED_CHARACTERS;
        if self.ignores_case && is_wide {
            Err("a pattern that ignores case cannot have Unicode classes, wide ranges or negation within a class"
                .into())
        } else if self.unicode_classes > MAX_UNICODE_CLASSES {
            Err(format!("the pattern has more than {MAX_UNICODE_CLASSES} Unicode classes"))
        } else {
            Ok(())
        }
    }
}
