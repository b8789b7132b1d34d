//! One instruction in text, from the `=` on: its shape, its opcode and its operands.

mod attributes;

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::fault::{Fault, Parsed};
use super::parse::{Parser, Scope};
use crate::admit::{self, Checked, MAX_DEPTH, require};
use crate::{
    Annotations, ArrayShape, Computation, ComputationId, Instruction, InstructionId, Layout, Metadata, Op, Opcode,
    Shape, Sharding, ShardingKind, infer_shape,
};

/// The most parts in all the shapes and shardings that a text leaves out. Each `tuple(x, x)` doubles the size of a shape.
const MAX_INFERRED_PARTS: usize = 1 << 24;

/// An instruction that is being read.
struct Draft<'a> {
    op: Op,
    /// Where the opcode stands.
    span: Range<usize>,
    /// The `async-start` around `op`, if the opcode is a short form such as `all-to-all-start`.
    wrapper: Option<Op>,
    operands: SmallVec<[InstructionId; 4]>,
    called: SmallVec<[Option<ComputationId>; 2]>,
    keys: SmallVec<[&'a str; 8]>,
    predecessors: Vec<InstructionId>,
    metadata: Option<Arc<Metadata>>,
    /// With the length of its text.
    sharding: Option<(Sharding, usize)>,
    annotations: Option<Box<Annotations>>,
}

impl<'a> Parser<'a> {
    /// An instruction that is an operand of another has no attributes: a comma after it starts the next operand.
    pub(super) fn instruction(
        &mut self,
        scope: &mut Scope<'a>,
        name: Option<&str>,
        is_operand: bool,
    ) -> Parsed<InstructionId> {
        let declared: Option<Shape> = if self.cursor.is_at_shape() { self.cursor.value()? } else { None };
        let mut draft = self.opcode()?;
        self.operands(scope, &mut draft, declared.as_ref())?;
        while !is_operand && self.cursor.eat(b',') {
            self.attribute(scope, &mut draft)?;
        }
        let span = draft.span.clone();
        let here = |message| Fault::new(span.clone(), message);
        let mut called = draft.complete(&scope.computation).map_err(here)?;
        if draft.wrapper.is_some() {
            called = SmallVec::from_elem(self.wrap(&scope.computation, &mut draft, declared.as_ref(), &called)?, 1);
        }
        let shape = match declared {
            Some(shape) => shape,
            None => self.infer(&scope.computation, &draft, &called).map_err(here)?,
        };
        if let Some(origin) = draft.annotations.as_ref().and_then(|it| it.origin.as_ref()) {
            admit::origin(origin, &shape).map_err(here)?;
        }
        let sharding = draft.sharding.map(|(it, length)| self.for_each_leaf(it, length, &shape).map(Arc::new));
        let sharding = sharding.transpose().map_err(here)?;
        let mut instruction = Instruction::new(draft.op, shape, draft.operands).calling(called);
        match name {
            Some(name) => instruction.set_name(name),
            None if is_operand => instruction.set_name(format!("{}.anon", instruction.name())),
            None => {}
        }
        instruction.set_metadata(draft.metadata);
        instruction.set_sharding(sharding);
        if let Some(annotations) = draft.annotations {
            *instruction.annotations_mut() = *annotations;
        }
        let id = scope.add(instruction, span);
        scope.computation.set_control_predecessors(id, draft.predecessors);
        Ok(id)
    }

    fn opcode(&mut self) -> Parsed<Draft<'a>> {
        let (start, word) = (self.cursor.at(), self.cursor.word("an opcode")?);
        let span = self.cursor.since(start);
        let short_form = || match word.rsplit_once('-').and_then(|(it, part)| Some((Opcode::from_name(it)?, part)))? {
            (inner, "start") => Some((blank(inner), Some(blank(Opcode::AsyncStart)))),
            (_, "update") => Some((Op::AsyncUpdate, None)),
            (_, "done") => Some((Op::AsyncDone, None)),
            _ => None,
        };
        let known = Opcode::from_name(word).map(blank);
        let old = known.is_none().then(|| Op::from_old_name(word)).flatten();
        let keys = old.iter().map(|_| "direction").collect();
        let known = known.or(old);
        let Some((op, wrapper)) = known.map(|op| (op, None)).or_else(short_form) else {
            return Err(Fault::unknown(span, "opcode", word, Opcode::ALL.iter().map(|it| it.name())));
        };
        Ok(Draft {
            op,
            span,
            wrapper,
            operands: SmallVec::new(),
            called: SmallVec::new(),
            keys,
            predecessors: Vec::new(),
            metadata: None,
            sharding: None,
            annotations: None,
        })
    }

    /// What stands in the parentheses.
    fn operands(&mut self, scope: &mut Scope<'a>, draft: &mut Draft<'a>, declared: Option<&Shape>) -> Parsed {
        self.cursor.expect(b'(')?;
        match (&mut draft.op, declared) {
            (Op::Parameter { .. } | Op::Constant(_), None) => {
                return Err(Fault::new(draft.span.clone(), format!("a {} needs its shape", draft.op.opcode())));
            }
            (Op::Parameter { number }, _) => *number = self.cursor.value()?,
            (Op::Constant(value), Some(shape)) => {
                let elided_bytes = self.cursor.elided_bytes;
                **value = self.cursor.literal(&shape.map_arrays(&mut |it| it.clone().with_layout(Layout::RowMajor)))?;
                if self.cursor.elided_bytes > elided_bytes {
                    draft.annotations.get_or_insert_default().is_elided = true;
                }
            }
            _ => {
                while self.cursor.peek() != b')' {
                    draft.operands.push(self.operand(scope)?);
                    if !self.cursor.eat(b',') && self.cursor.peek() != b')' {
                        return Err(self.cursor.expected("`,` or `)`"));
                    }
                }
            }
        }
        self.cursor.expect(b')')
    }

    fn operand(&mut self, scope: &mut Scope<'a>) -> Parsed<InstructionId> {
        let before = self.cursor;
        let declared: Option<Shape> = if self.cursor.is_at_shape() { self.cursor.value()? } else { None };
        let (start, name) = (self.cursor.at(), self.cursor.name("an operand")?);
        if self.cursor.peek() == b'(' {
            self.cursor = before;
            self.cursor.descend()?;
            let id = self.instruction(scope, None, true)?;
            self.cursor.ascend();
            return Ok(id);
        }
        let span = self.cursor.since(start);
        let Some(declared) = declared else {
            return scope.find(name, span);
        };
        if scope.is_fragment && !scope.names.contains_key(name) {
            let parameter = Op::Parameter { number: scope.computation.parameters().len() };
            let id = scope.add(Instruction::new(parameter, declared, []).named(name), span);
            scope.names.insert(name, id);
            return Ok(id);
        }
        let id = scope.find(name, span)?;
        match scope.computation[id].shape() {
            shape if shape.is_compatible(&declared) => Ok(id),
            shape => Err(self.cursor.fault(before.at(), format!("`{name}` is {shape}, not {declared}"))),
        }
    }

    /// Moves the op of a short form into a computation of its own, and makes the draft its `async-start`.
    fn wrap(
        &mut self,
        outer: &Computation,
        draft: &mut Draft<'a>,
        declared: Option<&Shape>,
        called: &[ComputationId],
    ) -> Parsed<ComputationId> {
        let Some(result) = declared.and_then(|it| it.at(&[1])) else {
            return Err(Fault::new(draft.span.clone(), "this start needs a shape of the form `((operands), result)`"));
        };
        let mut scope = Scope::new("async_wrapped");
        for (number, &operand) in draft.operands.iter().enumerate() {
            let parameter = Instruction::new(Op::Parameter { number }, outer[operand].shape().clone(), []);
            scope.add(parameter.named("async_param"), draft.span.clone());
        }
        let op = std::mem::replace(&mut draft.op, draft.wrapper.take().expect("the draft is a short form"));
        if let Op::AsyncStart { execution_thread, .. } = &draft.op {
            scope.computation.set_execution_thread(execution_thread);
        }
        let name = op.opcode().name();
        let mut inner = Instruction::new(op, result.clone(), scope.computation.parameters().iter().copied());
        inner.set_metadata(draft.metadata.clone());
        if let Some(outer) = &draft.annotations {
            inner.annotations_mut().backend_config.clone_from(&outer.backend_config);
            inner.annotations_mut().frontend_attributes.clone_from(&outer.frontend_attributes);
        }
        let root = scope.add(inner.named(name).calling(called.iter().copied()), draft.span.clone());
        scope.computation.set_root(root);
        self.finish(scope, draft.span.clone())
    }

    /// One sharding for a whole tuple stands for one for each leaf, or for the tuple itself if it has none.
    fn for_each_leaf(&mut self, sharding: Sharding, length: usize, shape: &Shape) -> Checked<Sharding> {
        if !shape.is_tuple() || matches!(sharding.kind, ShardingKind::Tuple(_)) {
            return Ok(sharding);
        }
        let count = shape.leaf_count().max(1);
        count_inferred(&mut self.inferred_parts, count.saturating_mul(length))?;
        Ok(ShardingKind::Tuple(vec![sharding; count]).into())
    }

    fn infer(&mut self, computation: &Computation, draft: &Draft<'_>, called: &[ComputationId]) -> Checked<Shape> {
        let operands: Vec<_> = draft.operands.iter().map(|&id| computation[id].shape()).collect();
        let called: Vec<_> = called.iter().map(|&id| &self.module[id]).collect();
        let shape = infer_shape(&draft.op, &operands, &called, None);
        let shape = shape.map_err(|error| format!("`{}` {error}", draft.op.opcode()))?;
        admit_inferred(&shape, 0, &mut self.inferred_parts)?;
        Ok(with_inferred_layout(shape, &draft.op, operands.first().and_then(|it| it.as_array())))
    }
}

/// The op with the values that text assumes for the attributes that it leaves out.
fn blank(opcode: Opcode) -> Op {
    let mut op = Op::blank(opcode);
    match &mut op {
        Op::AsyncStart { execution_thread, .. } => *execution_thread = "main".into(),
        Op::Scan { is_associative, .. } => *is_associative = Some(false),
        Op::TopK { largest, .. } => *largest = true,
        _ => {}
    }
    op
}

/// As in XLA, an op that leaves the elements where they are keeps its operand's order of dimensions.
fn with_inferred_layout(shape: Shape, op: &Op, operand: Option<&ArrayShape>) -> Shape {
    let Some((array, operand)) = shape.as_array().zip(operand).filter(|(it, operand)| it.rank() == operand.rank())
    else {
        return shape;
    };
    let order = operand.layout().minor_to_major(operand.rank());
    let layout = match op {
        Op::Transpose { permutation } => {
            Layout::with_order(order.iter().filter_map(|old| permutation.iter().position(|it| it == old)))
        }
        _ if op.is_elementwise() || matches!(op, Op::Reverse { .. }) => Layout::with_order(order),
        _ => return shape,
    };
    array.clone().with_layout(layout).into()
}

/// Holds a shape that was left out to the limits of one that is written.
fn admit_inferred(shape: &Shape, depth: usize, parts: &mut usize) -> Checked {
    count_inferred(parts, 1)?;
    match shape {
        Shape::Tuple(elements) => {
            require!(depth < MAX_DEPTH, "tuples nest more than {MAX_DEPTH} deep");
            elements.iter().try_for_each(|element| admit_inferred(element, depth + 1, parts))
        }
        Shape::Array(array) | Shape::Buffer(array) => admit::rank(array.rank()).and_then(|()| admit::size(array)),
        Shape::Token | Shape::Opaque => Ok(()),
    }
}

fn count_inferred(parts: &mut usize, more: usize) -> Checked {
    *parts = parts.saturating_add(more);
    require!(*parts <= MAX_INFERRED_PARTS, "the shapes and shardings that the text leaves out are too large");
    Ok(())
}
