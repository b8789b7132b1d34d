//! The `key=value` pairs after an instruction's operands.

use std::sync::Arc;

use hlo_proto::result_accuracy::{Mode, Specs};
use smallvec::SmallVec;

use super::Draft;
use crate::admit::{self, Checked};
use crate::op::declaration::{Attribute, Callees, Presence, Visitor, declare};
use crate::text::fault::{Fault, Parsed};
use crate::text::parse::{Parser, Scope};
use crate::text::{Cursor, Text};
use crate::{CollectiveKind, Computation, ComputationId, Dims, Metadata, Op, Opcode, Precision};

/// The keys that any instruction may have.
const COMMON_KEYS: &[&str] = &[
    "metadata",
    "sharding",
    "frontend_attributes",
    "backend_config",
    "control-predecessors",
    "parameter_replication",
    "result_accuracy",
    "origin",
    "statistics",
];

impl<'a> Parser<'a> {
    pub(super) fn attribute(&mut self, scope: &Scope<'a>, draft: &mut Draft<'a>) -> Parsed {
        let (start, key) = (self.cursor.at(), self.cursor.word("an attribute")?);
        let span = self.cursor.since(start);
        if draft.keys.contains(&key) {
            return Err(Fault::new(span, format!("the instruction has `{key}` already")));
        }
        draft.keys.push(key);
        self.cursor.expect(b'=')?;
        let is_known = self.common_attribute(scope, draft, key)?
            || self.op_attribute(draft, key)?
            || self.callee_attribute(draft, key)?
            || self.redundant_attribute(&mut draft.op, key)?;
        if is_known {
            return Ok(());
        }
        let mut keys = Callees::of(draft.op.opcode()).keys();
        declare(&mut draft.op, &mut Keys(|key, _| keys.push(key)));
        keys.extend(COMMON_KEYS);
        Err(Fault::unknown(span, &format!("`{}` attribute", draft.op.opcode()), key, keys))
    }

    fn common_attribute(&mut self, scope: &Scope<'a>, draft: &mut Draft<'a>, key: &str) -> Parsed<bool> {
        let (cursor, annotations) = (&mut self.cursor, &mut draft.annotations);
        match key {
            "metadata" => draft.metadata = self.metadata()?,
            "sharding" => {
                let start = cursor.at();
                draft.sharding = Some((cursor.value()?, cursor.since(start).len()));
            }
            "frontend_attributes" => annotations.get_or_insert_default().frontend_attributes = cursor.value()?,
            "backend_config" => annotations.get_or_insert_default().backend_config = cursor.quoted_or_braced()?,
            "control-predecessors" => cursor.each(b'{', b'}', |cursor| {
                let (start, name) = (cursor.at(), cursor.name("an instruction")?);
                scope.find(name, cursor.since(start)).map(|id| draft.predecessors.push(id))
            })?,
            "parameter_replication" => annotations.get_or_insert_default().parameter_replication = cursor.value()?,
            "result_accuracy" => {
                let specs = Some(cursor.value()?).filter(|it| *it != Specs::Mode(Mode::Default as i32));
                annotations.get_or_insert_default().result_accuracy = specs;
            }
            "origin" => annotations.get_or_insert_default().origin = Some(cursor.origin()?),
            "statistics" => {
                let statistics: hlo_proto::StatisticsViz = cursor.value()?;
                annotations.get_or_insert_default().statistics =
                    Some(statistics).filter(|it| !it.statistics.is_empty());
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn metadata(&mut self) -> Parsed<Option<Arc<Metadata>>> {
        if let Some((_, metadata)) = self.last_metadata.as_ref().filter(|(text, _)| self.cursor.eat_str(text)) {
            return Ok(metadata.clone());
        }
        let (start, rest) = (self.cursor.at(), self.cursor.rest());
        let metadata: Metadata = self.cursor.value()?;
        let metadata = (metadata != Metadata::default()).then(|| Arc::new(metadata));
        self.last_metadata = Some((&rest[..self.cursor.since(start).len()], metadata.clone()));
        Ok(metadata)
    }

    /// An attribute from the op table. In a short form, the wrapped op has the first claim to a key.
    fn op_attribute(&mut self, draft: &mut Draft<'a>, key: &str) -> Parsed<bool> {
        let mut reader = Reader { cursor: &mut self.cursor, key, outcome: None };
        std::iter::once(&mut draft.op).chain(&mut draft.wrapper).for_each(|op| declare(op, &mut reader));
        reader.outcome.transpose().map(|it| it.is_some())
    }

    fn callee_attribute(&mut self, draft: &mut Draft<'a>, key: &str) -> Parsed<bool> {
        let (single, list) = match Callees::of(draft.op.opcode()) {
            Callees::Fixed(keys) => (keys, None),
            Callees::Listed { list, short } => (short, Some(list)),
        };
        if let Some(position) = single.iter().position(|it| *it == key) {
            draft.called.resize(draft.called.len().max(single.len()), None);
            draft.called[position] = Some(self.callee()?);
        } else if list == Some(key) {
            self.cursor.expect(b'{')?;
            while !self.cursor.eat(b'}') {
                draft.called.push(Some(self.callee()?));
                if self.cursor.peek() != b'}' {
                    self.cursor.expect(b',')?;
                }
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// An attribute that repeats what others say, or that only older dumps have.
    fn redundant_attribute(&mut self, op: &mut Op, key: &str) -> Parsed<bool> {
        let cursor = &mut self.cursor;
        match (op, key) {
            (Op::Map, "dimensions") | (_, "outer_dimension_partitions") => drop(cursor.value::<Dims>()?),
            (Op::Collective(it), "dimensions") if it.kind == CollectiveKind::RaggedAllToAll => {
                cursor.value::<Dims>()?;
            }
            (Op::AsyncUpdate | Op::AsyncDone, "calls") => drop(self.callee()?),
            (Op::AsyncUpdate | Op::AsyncDone, "async_execution_thread") => drop(cursor.quoted()?),
            (_, "async_group_id") => drop(cursor.value::<i64>()?),
            (Op::Collective(it) | Op::CollectiveStart(it), "all_reduce_id") => it.channel_id = cursor.value()?,
            (Op::Collective(_) | Op::CollectiveStart(_), "mode") => {
                let modes = ["cross_replica", "cross_partition", "cross_replica_and_partition", "flattened_id"];
                cursor.one_of("group mode", &modes)?;
            }
            (Op::CopyStart { cross_program_prefetch_index }, "is_cross_program_prefetch") => {
                *cross_program_prefetch_index = cursor.value::<bool>()?.then_some(0);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl Draft<'_> {
    /// Checks that nothing is missing, fills in what follows from the operands, and gives the callees.
    pub(super) fn complete(&mut self, computation: &Computation) -> Checked<SmallVec<[ComputationId; 2]>> {
        let (opcode, mut missing) = (self.op.opcode(), None);
        let note = |key, presence| {
            if presence == Presence::Required && !self.keys.contains(&key) {
                missing.get_or_insert(key);
            }
        };
        declare(&mut self.op, &mut Keys(note));
        let callee_keys = match Callees::of(opcode) {
            Callees::Listed { list, .. } if opcode == Opcode::Conditional && self.called.is_empty() => &[list][..],
            Callees::Listed { short, .. } => &short[..short.len().min(self.called.len())],
            Callees::Fixed(keys) => keys,
        };
        let absent = (0..callee_keys.len()).find(|&at| self.called.get(at).is_none_or(Option::is_none));
        if let Some(key) = missing.or(absent.map(|at| callee_keys[at])) {
            return Err(format!("`{opcode}` needs the attribute `{key}`"));
        }

        let first = self.operands.first().map(|&id| computation[id].shape());
        admit::op(&mut self.op, first, self.operands.len())?;
        match (&mut self.op, first) {
            (Op::Outfeed { shape, .. }, Some(first)) if !self.keys.contains(&"outfeed_shape") => {
                **shape = first.clone()
            }
            (Op::Dot(dot) | Op::ScaledDot(dot), _) => regularize(&mut dot.precision.operands),
            (Op::RaggedDot(ragged), _) => regularize(&mut ragged.dot.precision.operands),
            (Op::Convolution(convolution), _) => regularize(&mut convolution.precision.operands),
            (Op::CustomCall(call), _) => regularize(&mut call.precision.operands),
            _ => {}
        }
        Ok(self.called.iter().flatten().copied().collect())
    }
}

/// A list of nothing but defaults is the empty list, and a short one is filled up with them.
fn regularize(precisions: &mut Vec<Precision>) {
    let length = if precisions.iter().all(|&it| it == Precision::Default) { 0 } else { precisions.len().max(2) };
    precisions.resize(length, Precision::Default);
}

/// Reads the value of the attribute called `key`, if the op has one.
struct Reader<'a, 'text> {
    cursor: &'a mut Cursor<'text>,
    key: &'a str,
    outcome: Option<Parsed>,
}

impl Visitor for Reader<'_, '_> {
    fn visit<S, T: Text<S>, W>(&mut self, attribute: Attribute<W>, value: &mut T) {
        if self.outcome.is_none() && attribute.key == self.key {
            self.outcome = Some(T::parse(self.cursor).map(|parsed| *value = parsed));
        }
    }
}

/// Shows a function each key.
struct Keys<F: FnMut(&'static str, Presence)>(F);

impl<F: FnMut(&'static str, Presence)> Visitor for Keys<F> {
    fn visit<S, T, W>(&mut self, attribute: Attribute<W>, _: &mut T) {
        self.0(attribute.key, attribute.presence);
    }
}
