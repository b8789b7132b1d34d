//! The ops that will be one kernel.

use hlo_ir::InstructionId;

use super::access::{Access, Index, Reuse, Runs};

/// The most ops of a kernel that compute something, and the most of any kind.
const MAX_COMPUTED: usize = 96;
const MAX_MEMBERS: usize = 240;

pub(super) struct Group {
    /// An op that is asked for at several indices is here once for each.
    pub members: Vec<Member>,
    pub outputs: Vec<InstructionId>,
    pub space: Space,
    /// When it runs: the place in the post order of its last op. All edges between groups lead to later ones.
    pub time: usize,
    /// The earliest time at which something may need one of its outputs.
    pub deadline: usize,
    /// Whether its root must be its only output.
    pub is_assembly: bool,
    pub computed_count: usize,
    /// The group that has taken it over, and where its members start there.
    pub merged_into: Option<(usize, usize)>,
}

pub(super) struct Member {
    pub id: InstructionId,
    pub access: Access,
}

/// What a kernel iterates over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Space {
    /// This many elements.
    Plain(usize),
    /// The operands of its reductions.
    Folded(Runs),
    /// Its outputs, and for each a window.
    Windowed,
    Library,
}

impl Group {
    pub fn has_room(&self, computed: usize, members: usize) -> bool {
        self.computed_count + computed <= MAX_COMPUTED && self.members.len() + members <= MAX_MEMBERS
    }

    /// Makes the elements of a plain kernel the results of a fold.
    pub fn become_results_of(&mut self, space: Space) {
        self.space = space;
        for Member { id, access } in &mut self.members {
            match access.index {
                Index::Whole => access.index = Index::Kept,
                Index::Projected(_) => access.index = Index::Other(id.index() as u64),
                _ => {}
            }
        }
    }

    /// Makes the elements of a plain kernel the operands of a fold.
    pub fn become_operands_of(&mut self, runs: &Runs) {
        self.space = Space::Folded(runs.clone());
        for member in
            self.members.iter_mut().filter(|it| matches!(&it.access.index, Index::Projected(own) if own == runs))
        {
            member.access = Access { index: Index::Kept, reuse: Reuse::Repeated };
        }
    }

    /// Takes over an earlier group that walks the same space, if that one can wait so long.
    pub fn absorb(&mut self, own_number: usize, earlier: &mut Self) -> bool {
        let fits =
            !self.is_assembly && !earlier.is_assembly && self.has_room(earlier.computed_count, earlier.members.len());
        if !fits || earlier.deadline <= self.time {
            return false;
        }
        match (self.space.clone(), earlier.space.clone()) {
            (a @ (Space::Plain(_) | Space::Folded(_)), b) if a == b => {}
            (Space::Plain(count), Space::Folded(runs)) if count == runs.element_count() => {
                self.become_operands_of(&runs)
            }
            (Space::Folded(runs), Space::Plain(count)) if count == runs.element_count() => {
                earlier.become_operands_of(&runs)
            }
            _ => return false,
        }
        earlier.merged_into = Some((own_number, self.members.len()));
        self.members.append(&mut earlier.members);
        self.outputs.append(&mut earlier.outputs);
        self.computed_count += earlier.computed_count;
        self.deadline = self.deadline.min(earlier.deadline);
        true
    }
}
