//! Divisions of the devices into classes. Each is stored once, so a module's many values cost no more than its few
//! distinct divisions.

use std::hash::Hash;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// Names one division within a [`Lattice`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Classes(usize);

impl Classes {
    /// All devices together.
    pub const ALL: Self = Self(0);
    /// Each device alone.
    pub const NONE: Self = Self(1);
}

#[derive(Debug)]
pub(super) struct Lattice {
    device_count: usize,
    /// The class of each device, numbered in the order of first members.
    divisions: IndexSet<Box<[u32]>, FxBuildHasher>,
    meets: FxHashMap<(Classes, Classes), Classes>,
}

impl Lattice {
    pub fn new(device_count: usize) -> Self {
        // With one device the two would be the same; the extra entry keeps their numbers apart.
        let alone = (0..device_count.max(2) as u32).collect();
        let divisions = [vec![0; device_count].into(), alone].into_iter().collect();
        Self { device_count, divisions, meets: FxHashMap::default() }
    }

    pub fn device_count(&self) -> usize {
        self.device_count
    }

    pub fn class(&self, classes: Classes, device: usize) -> u32 {
        self.divisions[classes.0][device]
    }

    /// The division in which devices with equal keys are together.
    pub fn by_key<K: Hash + Eq>(&mut self, key: impl Fn(&Self, usize) -> K) -> Classes {
        let division = numbered((0..self.device_count).map(|device| key(self, device))).collect();
        Classes(self.divisions.insert_full(division).0)
    }

    /// The coarsest division that refines both.
    pub fn meet(&mut self, a: Classes, b: Classes) -> Classes {
        let (a, b) = (a.min(b), a.max(b));
        if a == b || a == Classes::ALL {
            return b;
        }
        if let Some(&known) = self.meets.get(&(a, b)) {
            return known;
        }
        let meet = self.by_key(|lattice, device| (lattice.class(a, device), lattice.class(b, device)));
        self.meets.insert((a, b), meet);
        meet
    }

    pub fn meet_all(&mut self, all: impl IntoIterator<Item = Classes>) -> Classes {
        all.into_iter().fold(Classes::ALL, |a, b| self.meet(a, b))
    }

    /// Whether each group lies within one class.
    pub fn keeps_together(&self, classes: Classes, groups: &[Vec<usize>]) -> bool {
        classes == Classes::ALL || groups.iter().all(|group| self.is_one_class(classes, group))
    }

    pub fn is_one_class(&self, classes: Classes, group: &[usize]) -> bool {
        group.iter().all(|&device| self.class(classes, device) == self.class(classes, group[0]))
    }
}

/// For each key, how many distinct keys came before its first occurrence.
pub(super) fn numbered<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> impl Iterator<Item = u32> {
    let mut seen = IndexSet::with_hasher(FxBuildHasher);
    keys.map(move |key| seen.insert_full(key).0 as u32)
}

/// The positions of equal keys.
pub(super) fn group_by<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (position, number) in numbered(keys).enumerate() {
        groups.resize(groups.len().max(number as usize + 1), Vec::new());
        groups[number as usize].push(position);
    }
    groups
}
