//! Loops, conditionals and calls. Only exact values cross the border of a loop or leave a branch.

use hlo_ir::{Builder, ElementType, InstructionId, Op};

use super::scope::{Need, Scope};
use super::value::{Value, capacity, ids};

/// What is known of `values`, said of `ids`.
fn carried(values: &[Value], ids: &[InstructionId]) -> Vec<Value> {
    values.iter().zip(ids).map(|(value, &id)| value.moved(id)).collect()
}

impl Scope<'_, '_> {
    pub fn control(&self) {
        let results = match self.random.below(5) {
            0 | 1 => self.repeat(),
            2 | 3 => self.branch(),
            _ => self.call(),
        };
        results.into_iter().for_each(|it| self.keep(it));
    }

    fn pick_several(&self, need: Need) -> Vec<Value> {
        (0..self.random.within(1..=3)).map(|_| self.pick(need)).collect()
    }

    /// Values with room to change: their bounds also hold for whatever takes their places.
    fn pick_state(&self) -> Vec<Value> {
        let roomy = |it: Value| Value { bound: it.bound.max(capacity(self.ty(it)).min(11.0)), ..it };
        self.pick_several(Need::Exact).into_iter().map(roomy).collect()
    }

    /// An `s32[]` from `-margin` up to `limit + margin`, and whether it is the same on all devices.
    fn selector(&self, limit: usize, margin: usize) -> (InstructionId, bool) {
        let index = self.index(&[], limit, margin).id;
        match self.device_count() > 1 && self.is_uniform && self.random.one_in(2) {
            true => (self.agreed(index), true),
            false => (index, false),
        }
    }

    /// What follows `old` in a loop: itself, an update of it, or any value of its shape.
    fn successor(&self, old: Value) -> InstructionId {
        let new = match self.random.below(6) {
            0 => old,
            1 => self.update(Need::Exact, old),
            2 | 3 => self.arithmetic(old),
            _ => self.like(Need::Exact, old),
        };
        self.fit(new, old.bound).id
    }

    fn repeat(&self) -> Vec<Value> {
        let (b, state) = (self.b, self.pick_state());
        let fixed = self.random.within(0..=4);
        let (count, is_uniform) =
            if self.random.one_in(3) { self.selector(4, 0) } else { (b.scalar(ElementType::S32, fixed), true) };
        let is_fixed = matches!(b.computation()[count].op(), Op::Constant(_));
        let first = [vec![b.scalar(ElementType::S32, 0), count], ids(&state)].concat();
        let condition =
            |b: &Builder<'_>, s: &[InstructionId]| if is_fixed { b.lt(s[0], fixed) } else { b.lt(s[0], s[1]) };
        let last = b.while_loop(&first, condition, |b, s| {
            let state = carried(&state, &s[2..]);
            let body = self.inner(b, &[&[Value::integer(s[0])], &state[..]].concat(), is_uniform);
            body.take_steps(self.random.within(1..=4));
            [b.add(s[0], 1), s[1]].into_iter().chain(state.iter().map(|&it| body.successor(it))).collect()
        });
        carried(&state, &last[2..])
    }

    fn branch(&self) -> Vec<Value> {
        let (b, models) = (self.b, self.pick_state());
        let count = self.random.choose(&[1, 2, 2, 2, 3]);
        let (index, is_uniform) = self.selector(count, 1);
        let mut operands = vec![if count == 2 && !self.random.one_in(3) { b.gt(index, 0) } else { index }];
        let branch = |_| {
            let inputs = [self.pick_several(Need::Any), models[self.random.below(2)..].to_vec()].concat();
            let tuple = b.tuple(&ids(&inputs));
            operands.push(tuple);
            b.callee("branch", &[b.shape(tuple)], |inner, parameters| {
                let scope = self.inner(inner, &carried(&inputs, &inner.elements(parameters[0])), is_uniform);
                scope.take_steps(self.random.below(3));
                let result =
                    |&model| scope.fit(scope.shaped(Need::Exact, self.ty(model), &self.dims(model)), model.bound).id;
                inner.tuple(&models.iter().map(result).collect::<Vec<_>>())
            })
        };
        let branches: Vec<_> = (0..count).map(branch).collect();
        carried(&models, &b.elements(b.emit_calling(Op::Conditional, &operands, &branches)))
    }

    /// One computation, called once or twice.
    fn call(&self) -> Vec<Value> {
        let (b, inputs) = (self.b, self.pick_several(Need::Any));
        let shapes: Vec<_> = inputs.iter().map(|it| b.shape(it.id)).collect();
        let mut outputs = Vec::new();
        let callee = b.callee("function", &shapes, |b, parameters| {
            let scope = self.inner(b, &carried(&inputs, parameters), true);
            scope.take_steps(self.random.within(1..=3));
            outputs = scope.results();
            b.tuple(&ids(&outputs))
        });
        let mut calls = vec![ids(&inputs)];
        if self.random.one_in(2) {
            let other =
                |&it: &Value| if it.bound < 1.0 { it.id } else { self.fit(self.like(Need::Exact, it), it.bound).id };
            calls.push(inputs.iter().map(other).collect());
        }
        let call = |operands: &Vec<_>| b.emit_calling(Op::Call { is_composite: false }, operands, &[callee]);
        calls.iter().flat_map(|operands| carried(&outputs, &b.elements(call(operands)))).collect()
    }
}
