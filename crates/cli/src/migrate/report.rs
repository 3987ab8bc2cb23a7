//! What the survey finds.

use crate::output::say_regardless;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Finding {
    Planned,
    Change,
    LeftBehind,
    /// Nothing moves while there is one.
    Obstacle,
}

const HEADINGS: [(Finding, &str); 4] = [
    (Finding::Planned, "To take over"),
    (Finding::Change, "Worth knowing"),
    (Finding::LeftBehind, "Will not carry over"),
    (Finding::Obstacle, "Stands in the way"),
];

#[derive(Default)]
pub(super) struct Report(Vec<(Finding, String)>);

impl Report {
    pub(super) fn add(&mut self, finding: Finding, line: impl Into<String>) {
        self.0.push((finding, line.into()));
    }

    pub(super) fn is_blocking(&self) -> bool {
        self.0.iter().any(|(finding, _)| *finding == Finding::Obstacle)
    }

    pub(super) fn print(&self) {
        for (kind, heading) in
            HEADINGS.into_iter().filter(|(kind, _)| self.0.iter().any(|(finding, _)| finding == kind))
        {
            say_regardless(format!("{heading}:"));
            for (_, line) in self.0.iter().filter(|(finding, _)| *finding == kind) {
                say_regardless(format!("  - {line}"));
            }
        }
    }
}
