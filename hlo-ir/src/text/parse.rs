//! From text to a module: its computations and the names in them.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Cursor;
use super::fault::{Fault, Parsed};
use super::header::assumed_signature;
use crate::{
    Computation, ComputationId, Instruction, InstructionId, Metadata, Module, ReadError, Shape, Signature, admit,
};

/// Reads HLO text as XLA's parser does. Shapes are not checked against each other: [`verify`](crate::verify) does that.
///
/// The header, `ENTRY`, `ROOT`, `%`, signatures, layouts, operands' shapes and most results' shapes may be left out.
/// Bare instructions make an entry, whose parameters are the operands that have a shape but no definition.
///
/// ```
/// let module = hlo_ir::parse_module("y = f32[4] add(f32[4] x, x)")?;
/// assert_eq!(module.entry().parameters().len(), 1);
/// # Ok::<(), hlo_ir::ReadError>(())
/// ```
///
/// # Errors
/// At the first fault, with its line and column.
pub fn parse_module(text: &str) -> Result<Module, ReadError> {
    parse_with_places(text, Tail::Refused).map(|(module, _)| module)
}

/// Where in a text each computation and each instruction stands, by their ids.
#[derive(Default)]
pub(crate) struct Places(Vec<(Range<usize>, Vec<Range<usize>>)>);

impl Places {
    /// An error without a message at the place of an instruction, or else of a computation.
    pub fn point_at(&self, text: &str, owner: ComputationId, id: Option<InstructionId>) -> Option<ReadError> {
        let (computation, instructions) = self.0.get(owner.index())?;
        let span = id.map_or(Some(computation), |id| instructions.get(id.index()))?;
        Some(Fault::new(span.clone(), "").in_text(text))
    }
}

/// What becomes of text after the entry that starts no computation.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tail {
    Refused,
    Ignored,
}

pub(crate) fn parse_with_places(text: &str, tail: Tail) -> Result<(Module, Places), ReadError> {
    let parser = Parser {
        cursor: Cursor::new(text),
        module: Module::empty(""),
        computations: FxHashMap::default(),
        places: Places::default(),
        last_metadata: None,
        inferred_parts: 0,
    };
    parser.module(tail).map_err(|fault| fault.in_text(text))
}

pub(super) struct Parser<'a> {
    pub cursor: Cursor<'a>,
    pub module: Module,
    computations: FxHashMap<&'a str, ComputationId>,
    places: Places,
    /// Neighbours often come from one line of source, and then share their metadata.
    pub last_metadata: Option<(&'a str, Option<Arc<Metadata>>)>,
    /// The size of all the shapes and shardings that were left out so far.
    pub inferred_parts: usize,
}

/// A computation that is being read.
pub(super) struct Scope<'a> {
    pub computation: Computation,
    pub names: FxHashMap<&'a str, InstructionId>,
    /// Whether an operand that has a shape but no definition is a parameter.
    pub is_fragment: bool,
    places: Vec<Range<usize>>,
}

impl Scope<'_> {
    pub fn new(name: &str) -> Self {
        Self {
            computation: Computation::new(name),
            names: FxHashMap::default(),
            is_fragment: false,
            places: Vec::new(),
        }
    }

    pub fn add(&mut self, instruction: Instruction, place: Range<usize>) -> InstructionId {
        self.places.push(place);
        self.computation.add(instruction)
    }

    pub fn find(&self, name: &str, span: Range<usize>) -> Parsed<InstructionId> {
        let unknown = || Fault::unknown(span, "earlier instruction", name, self.names.keys().copied());
        self.names.get(name).copied().ok_or_else(unknown)
    }
}

impl<'a> Parser<'a> {
    fn module(mut self, tail: Tail) -> Parsed<(Module, Places)> {
        let mut header = self.cursor.header()?;
        let (mut entry, mut last) = (None, None);
        while last.is_none() || !self.cursor.is_at_end() {
            let start = self.cursor.at();
            if entry.is_some() && tail == Tail::Ignored && !self.is_at_computation() {
                break;
            }
            if entry.is_none() && self.is_at_instruction() {
                let (id, is_single) = self.fragment()?;
                // XLA names and schedules a lone instruction so.
                header.is_scheduled |= is_single && header.name.is_none();
                header.name.get_or_insert("_");
                last = Some(id);
                continue;
            }
            let is_entry = !matches!(self.cursor.after_name(), Some(b'{' | b'(')) && self.cursor.eat_word("ENTRY");
            if is_entry && entry.is_some() {
                return Err(self.cursor.fault(start, "the module has an `ENTRY` already"));
            }
            last = Some(self.computation()?);
            entry = if is_entry { last } else { entry };
        }
        let mut module = self.module;
        module.set_entry(entry.or(last).expect("the loop reads at least one computation"));
        if entry.is_none() && header.config.entry_layout.as_ref().is_some_and(|it| !it.fits(module.entry())) {
            return Err(self.cursor.expected("the `ENTRY` that the header describes"));
        }
        module.set_name(header.name.map_or_else(|| format!("module_{}", module.entry().name()), String::from));
        let layout = header.config.entry_layout.take();
        let layout = layout.unwrap_or_else(|| assumed_signature(&header.config, module.entry()));
        header.config.entry_layout = Some(layout).filter(|it| *it != Signature::of(module.entry()));
        *module.config_mut() = header.config;
        if header.is_scheduled {
            for (id, _) in module.ids().into_iter().zip(module.fusion_bodies()).filter(|(_, fused)| !fused) {
                let order = module[id].ids();
                module[id].set_schedule(Some(order));
            }
        }
        Ok((module, self.places))
    }

    fn is_at_computation(&self) -> bool {
        self.cursor.peek() == b'%' || self.cursor.after_name() == Some(b'{') || { self.cursor }.eat_word("ENTRY")
    }

    fn is_at_instruction(&self) -> bool {
        let mut ahead = self.cursor;
        ahead.eat_word("ROOT");
        matches!(ahead.after_name(), Some(b'=' | b'[')) || self.cursor.peek() == b'('
    }

    /// Instructions up to the end of the text, and whether there is just one.
    fn fragment(&mut self) -> Parsed<(ComputationId, bool)> {
        let (start, mut scope) = (self.cursor.at(), Scope { is_fragment: true, ..Scope::new("_") });
        let count = self.instructions(&mut scope, Cursor::is_at_end)?;
        Ok((self.finish(scope, start..start)?, count == 1))
    }

    fn computation(&mut self) -> Parsed<ComputationId> {
        let (start, name) = (self.cursor.at(), self.cursor.name("a computation")?);
        let span = self.cursor.since(start);
        if self.computations.contains_key(name) {
            return Err(Fault::new(span, format!("there is a computation `{name}` already")));
        }
        if !matches!(self.cursor.peek(), b'{' | b'(') {
            return Err(match strsim::osa_distance(&name[..name.len().min(16)].to_lowercase(), "hlomodule") {
                ..=2 => Fault::new(span, "the header is spelled `HloModule`, and comes first"),
                _ => self.cursor.expected(&format!("the signature or the `{{` of the computation `{name}`")),
            });
        }
        let result = if self.cursor.peek() == b'(' { Some(self.signature()?) } else { None };
        let id = self.body(name, span)?;
        let found = self.module[id].result_shape();
        if let Some((declared, span)) = result.filter(|(declared, _)| !declared.is_compatible(found)) {
            return Err(Fault::new(span, format!("`{name}` is declared to yield {declared}, but its root is {found}")));
        }
        if self.cursor.eat(b',') {
            self.cursor.one_of("computation attribute", &["execution_thread"])?;
            self.module[id].set_execution_thread(&self.cursor.assigned::<String>()?);
        }
        self.computations.insert(name, id);
        Ok(id)
    }

    /// The result's shape and its place. The parameters say nothing that their instructions do not.
    fn signature(&mut self) -> Parsed<(Shape, Range<usize>)> {
        self.cursor.each(b'(', b')', |cursor| {
            cursor.name("the name of a parameter")?;
            cursor.expect(b':')?;
            cursor.value::<Shape>().map(drop)
        })?;
        self.cursor.expect_str("->")?;
        let start = self.cursor.at();
        Ok((self.cursor.value()?, self.cursor.since(start)))
    }

    fn body(&mut self, name: &str, place: Range<usize>) -> Parsed<ComputationId> {
        let mut scope = Scope::new(name);
        self.cursor.expect(b'{')?;
        self.instructions(&mut scope, |cursor| cursor.peek() == b'}')?;
        self.cursor.expect(b'}')?;
        self.finish(scope, place)
    }

    /// Reads at least one instruction, and gives their number.
    fn instructions(&mut self, scope: &mut Scope<'a>, is_over: impl Fn(&Cursor<'a>) -> bool) -> Parsed<usize> {
        let (mut root, mut count) = (None, 0);
        loop {
            let start = self.cursor.at();
            let is_root = self.cursor.eat_word("ROOT") && self.cursor.peek() != b'=';
            if is_root && root.is_some() {
                return Err(self.cursor.fault(start, "the computation has a `ROOT` already"));
            }
            let name_start = if is_root { self.cursor.at() } else { start };
            let name = match () {
                () if !is_root && self.cursor.at() > start => Some("ROOT"),
                () if scope.is_fragment && self.cursor.is_at_shape() => None,
                () => Some(self.cursor.name(if count == 0 { "an instruction" } else { "an instruction or `}`" })?),
            };
            let span = self.cursor.since(name_start);
            name.map_or(Ok(()), |_| self.cursor.expect(b'='))?;
            let id = self.instruction(scope, name, false)?;
            if let Some(name) = name.filter(|name| scope.names.insert(name, id).is_some()) {
                return Err(Fault::new(span, format!("the computation has an instruction `{name}` already")));
            }
            root = if is_root { Some(id) } else { root };
            count += 1;
            if is_over(&self.cursor) {
                scope.computation.set_root(root.unwrap_or(id));
                return Ok(count);
            }
        }
    }

    pub(super) fn finish(&mut self, scope: Scope<'_>, place: Range<usize>) -> Parsed<ComputationId> {
        admit::parameters(&scope.computation).map_err(|message| Fault::new(place.clone(), message))?;
        self.places.0.push((place, scope.places));
        Ok(self.module.add(scope.computation))
    }

    /// The name of a computation, or one that is written in place.
    pub(super) fn callee(&mut self) -> Parsed<ComputationId> {
        let start = self.cursor.at();
        if self.cursor.peek() == b'{' {
            self.cursor.descend()?;
            let id = self.body("_", start..start)?;
            self.cursor.ascend();
            return Ok(id);
        }
        let name = self.cursor.name("a computation")?;
        let known = self.computations.keys().copied();
        let unknown = || Fault::unknown(self.cursor.since(start), "earlier computation", name, known);
        self.computations.get(name).copied().ok_or_else(unknown)
    }
}
