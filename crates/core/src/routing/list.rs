//! The routes that an index has in one place.

use leveret_store::{Keyed, SparseDeque};

/// In the order in which they were added. Removing one moves no other, however many there are.
#[derive(Default)]
pub(super) enum RouteList<T> {
    #[default]
    Empty,
    /// Most places have one, which is then found without a further cache miss.
    One(T),
    Many(Box<SparseDeque<T>>),
}

impl<T: Keyed> RouteList<T> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::One(_) => 1,
            Self::Many(routes) => routes.len(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its key must be higher than the others'.
    pub(super) fn push(&mut self, route: T) {
        let mut routes = match std::mem::take(self) {
            Self::Empty => return *self = Self::One(route),
            Self::One(first) => {
                let mut routes = Box::<SparseDeque<T>>::default();
                routes.push_back(first);
                routes
            }
            Self::Many(routes) => routes,
        };
        routes.push_back(route);
        *self = Self::Many(routes);
    }

    /// Returns whether the list is now empty.
    pub(super) fn remove(&mut self, key: u64) -> bool {
        match self {
            Self::One(route) if route.key() == key => *self = Self::Empty,
            Self::Many(routes) => _ = routes.remove(key),
            Self::One(_) | Self::Empty => {}
        }
        self.is_empty()
    }

    #[inline(always)]
    pub(super) fn for_each<'a>(&'a self, mut visit: impl FnMut(&'a T)) {
        match self {
            Self::Empty => {}
            Self::One(route) => visit(route),
            Self::Many(routes) => routes.iter().for_each(visit),
        }
    }
}
