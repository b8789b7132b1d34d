//! Loops and conditionals.

use hlo_ir::{ComputationId, Instruction, InstructionId};

use super::ReplicationError;
use super::classes::Classes;
use super::walk::{Place, State, States, Walk};

impl Walk<'_> {
    /// Devices that take the same branch agree where that branch does. A value that is the same in all branches does
    /// not depend on the choice.
    pub(super) fn branch(
        &mut self,
        instruction: &Instruction,
        operands: &[&States],
        place: Place,
    ) -> Result<States, ReplicationError> {
        let selector = operands[0][0].classes;
        let inner = Place { path: self.lattice.meet(place.path, selector), is_in_branch: true, ..place };
        let mut results = self.call(instruction.called()[0], &operands[1..2], inner)?;
        for (&branch, operand) in instruction.called().iter().zip(&operands[1..]).skip(1) {
            let others = self.call(branch, &[operand], inner)?;
            for (result, other) in results.iter_mut().zip(others).filter(|(a, b)| a.value != b.value) {
                let classes = self.lattice.meet_all([selector, result.classes, other.classes]);
                *result = self.unknown(classes);
            }
        }
        Ok(results)
    }

    /// Takes the state to stay as it starts, and gives that up leaf by leaf until a round changes nothing. What does
    /// change is equal afterwards only among devices that went round equally often.
    pub(super) fn repeat(
        &mut self,
        site: (ComputationId, InstructionId),
        first: &States,
        place: Place,
    ) -> Result<States, ReplicationError> {
        let called = self.module[site.0][site.1].called();
        let (mut state, mut trips) = (first.clone(), Classes::ALL);
        loop {
            let before = (state.clone(), trips);
            let inner = Place { path: self.lattice.meet(place.path, trips), ..place };
            let verdict = self.call(called[1], &[&state], inner)?[0].classes;
            trips = self.lattice.meet(trips, verdict);
            if self.options.same_trip_count.contains(&site) {
                let (grid, line) = (self.grid, self.options.across.other());
                let lines = self.lattice.by_key(|_, device| grid.coordinate(line, device));
                if self.lattice.meet(trips, lines) != lines {
                    trips = lines;
                }
            }
            let inner = Place { path: self.lattice.meet(place.path, trips), ..place };
            let next = self.call(called[0], &[&state], inner)?;
            for ((now, next), first) in state.iter_mut().zip(next).zip(first).filter(|(it, _)| it.0.value != it.1.value)
            {
                let value = if now.value == first.value { self.values.fresh() } else { now.value };
                *now = State { classes: self.lattice.meet(now.classes, next.classes), value };
            }
            if (&state, trips) == (&before.0, before.1) {
                break;
            }
        }
        let last = |(state, &first): (&State, &State)| {
            let classes = self.lattice.meet(state.classes, trips);
            if state.value == first.value { first } else { self.unknown(classes) }
        };
        Ok(state.iter().zip(first).map(last).collect())
    }
}
