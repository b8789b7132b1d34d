//! Sort and top-k. Both order *entries*, each a position in a line with its first key, and then gather by them.
//!
//! Ties go to the lower position, which makes the network stable. A top-k keeps only the best of each tile, round
//! after round, until one tile holds a whole line.

use super::scalar::{memory_type, port_element, word_name};
use super::{BLOCK_THREADS, Code, Generator, Steps, Workspace};
use crate::cuda::step::Step;
use crate::error::Unsupported;
use crate::kernel::Function;
use crate::program::{Buffer, Lines, Operation, Sort};

/// The entries that a block sorts in shared memory, two for each thread.
const TILE: usize = 1024;

struct Order<'a> {
    lines: Lines,
    inputs: &'a [Buffer],
    keys: &'a [Function],
    /// What decides where there are no keys.
    comparator: Option<&'a Function>,
    /// The parameters that the keys and the comparator have for each input.
    sides: usize,
}

/// Entries in the workspace, of which each line has `length` and room for `pitch`.
#[derive(Clone, Copy)]
struct Entries {
    buffer: Buffer,
    length: usize,
    pitch: usize,
}

impl Generator {
    pub fn sort(&mut self, sort: &Sort, operation: &Operation) -> Steps {
        let Operation { inputs, outputs, .. } = operation;
        let (keys, comparator) =
            (sort.keys.as_deref().unwrap_or_default(), sort.keys.is_none().then_some(&sort.comparator));
        let order = Order { lines: sort.lines, inputs, keys, comparator, sides: 2 };
        let (mut workspace, mut steps) = (Workspace::default(), Vec::new());
        let entries = self.order(&order, sort.lines.length, &mut workspace, &mut steps)?;
        let is_in_place = |output: Buffer| inputs.iter().any(|input| input.overlaps(output));
        let targets: Vec<_> =
            outputs.iter().map(|&it| if is_in_place(it) { workspace.take(it.size) } else { it }).collect();
        steps.push(self.gather(&order, entries, sort.lines.length, &targets)?);
        let moved = targets.iter().zip(outputs).filter(|(source, target)| source != target);
        steps.extend(moved.map(|(&source, &target)| Step::Copy { source, target }));
        Ok(steps)
    }

    pub fn top_k(&mut self, lines: Lines, k: usize, key: &Function, operation: &Operation) -> Steps {
        let order =
            Order { lines, inputs: &operation.inputs, keys: std::slice::from_ref(key), comparator: None, sides: 1 };
        let mut steps = Vec::new();
        let entries = self.order(&order, k, &mut Workspace::default(), &mut steps)?;
        steps.push(self.gather(&order, entries, k, &operation.outputs)?);
        Ok(steps)
    }

    /// Adds the steps that put at least the first `wanted` entries of each line in order.
    fn order(
        &mut self,
        order: &Order,
        wanted: usize,
        workspace: &mut Workspace,
        steps: &mut Vec<Step>,
    ) -> Result<Entries, Unsupported> {
        let (mut source, mut length) = (None, order.lines.length);
        if length >= u32::MAX as usize {
            return Err(Unsupported(format!("sorting lines of {length} elements")));
        }
        let mut room = |length, pitch| Entries {
            buffer: workspace.take(order.lines.count() * pitch * 2 * order.key_bytes()),
            length,
            pitch,
        };
        while length > TILE && wanted <= TILE / 4 {
            let width = length.next_multiple_of(TILE);
            length = width / TILE * wanted;
            let target = room(length, length);
            steps.push(self.tiles(order, source.replace(target), target, width, [2, TILE], wanted)?);
        }
        let width = length.next_power_of_two();
        let entries = room(width, width);
        steps.push(self.tiles(order, source, entries, width, [2, width.min(TILE)], TILE)?);
        for run in (TILE.ilog2() + 1..=width.ilog2()).map(|it| 1usize << it) {
            for distance in (TILE.ilog2()..run.ilog2()).rev().map(|it| 1 << it) {
                let mut code = order.begin()?;
                let (pointer, run, distance) =
                    (code.writes(entries.buffer, order.entry_type()), code.number(run), code.number(distance));
                emit!(code, "sort_across_tiles<{width}>({pointer}, {run}, {distance}, before);");
                steps.push(self.launch(
                    "sort_across_tiles",
                    code,
                    order.lines.count() * width / 2 / BLOCK_THREADS,
                    BLOCK_THREADS,
                )?);
            }
            // Within a tile, the rest of every longer stage looks the same.
            steps.push(self.tiles(order, Some(entries), entries, width, [2 * TILE; 2], TILE)?);
        }
        Ok(entries)
    }

    /// Runs the stages from `runs[0]` to `runs[1]` on lines padded to `width`, and keeps the first `kept` of each tile.
    fn tiles(
        &mut self,
        order: &Order,
        source: Option<Entries>,
        target: Entries,
        width: usize,
        runs: [usize; 2],
        kept: usize,
    ) -> Result<Step, Unsupported> {
        let (mut code, count, entry) = (order.begin()?, order.lines.count(), order.entry_type());
        let tile = (count * width).next_power_of_two().clamp(64, TILE);
        emit!(code, "const auto load = [&](u64 line, u64 at) {{");
        emit!(code, "{entry} entry = {{0, PADDING}};");
        emit!(code, "if (line < {count} && at < {}) {{", source.map_or(order.lines.length, |it| it.length));
        match source {
            Some(Entries { buffer, pitch, .. }) => {
                emit!(code, "entry = {}[line * {pitch} + at];", code.reads(buffer, entry))
            }
            None if order.keys.is_empty() => code.line("entry.position = at;"),
            None => code.line("entry.position = at, entry.key = key0(line, at, at);"),
        }
        ["}", "return entry;", "};"].into_iter().for_each(|line| code.line(line));
        emit!(code, "const auto store = [&](u64 line, u64 at, {entry} entry) {{");
        let (pointer, pitch) = (code.writes(target.buffer, entry), target.pitch);
        emit!(
            code,
            "if (line < {count} && at % {TILE} < {kept}) {pointer}[line * {pitch} + at / {TILE} * {kept} + at % {TILE}] = entry;"
        );
        code.line("};");
        emit!(code, "__shared__ {entry} tile[{tile}];");
        emit!(code, "sort_tile<{tile}, {width}>(tile, {}, {}, load, before, store);", runs[0], runs[1]);
        self.launch("sort_tiles", code, (count * width).div_ceil(tile), tile / 2)
    }

    /// Writes the first `kept` elements of each line. A target without an input gets their positions.
    fn gather(
        &mut self,
        order: &Order,
        entries: Entries,
        kept: usize,
        targets: &[Buffer],
    ) -> Result<Step, Unsupported> {
        let (Lines { outer, length, inner }, mut code) = (order.lines, Code::default());
        code.header = include_str!("sort.cuh");
        code.each_point(outer * kept * inner);
        code.coordinates("point", &[("outer".into(), outer), ("at".into(), kept), ("inner".into(), inner)]);
        let pointer = code.reads(entries.buffer, order.entry_type());
        emit!(code, "const Index position = {pointer}[(outer * {inner} + inner) * {} + at].position;", entries.pitch);
        for (number, &target) in targets.iter().enumerate() {
            let ty = word_name(target.size / (outer * kept * inner));
            let element =
                |&input| format!("{}[(outer * {length} + position) * {inner} + inner]", code.reads(input, ty));
            let value = order.inputs.get(number).map_or("position".into(), element);
            emit!(code, "{}[point] = {value};", code.writes(target, ty));
        }
        self.launch_each("sort_gather", code, outer * kept * inner)
    }
}

impl Order<'_> {
    fn key_bytes(&self) -> usize {
        self.keys.first().map_or(4, |key| key.outputs[0].width)
    }

    fn entry_type(&self) -> &'static str {
        if self.key_bytes() == 8 { "Entry<u64>" } else { "Entry<u32>" }
    }

    /// A kernel that has `before(line, a, b)`.
    fn begin(&self) -> Result<Code, Unsupported> {
        let mut code = Code::default();
        code.header = include_str!("sort.cuh");
        for (number, key) in self.keys.iter().enumerate() {
            self.apply(&mut code, &format!("key{number}"), key)?;
        }
        self.comparator.iter().try_for_each(|comparator| self.apply(&mut code, "less", comparator))?;
        emit!(code, "const auto before = [&](u64 line, {0} a, {0} b) {{", self.entry_type());
        code.line("if (a.key != b.key) return a.key < b.key;");
        for number in 1..self.keys.len() {
            let [x, y] = ["a", "b"].map(|it| format!("key{number}(line, {it}.position, {it}.position)"));
            emit!(code, "if (const auto x = {x}, y = {y}; x != y) return x < y;");
        }
        if self.comparator.is_some() {
            code.line("if (const bool x = less(line, a.position, b.position); x != (bool)less(line, b.position, a.position)) return x;");
        }
        code.line("return a.position < b.position;");
        code.line("};");
        Ok(code)
    }

    /// Declares `name(line, left, right)`, which applies `function` to the elements at two positions of a line.
    fn apply(&self, code: &mut Code, name: &str, function: &Function) -> Result<(), Unsupported> {
        let Lines { length, inner, .. } = self.lines;
        code.function(&format!("{name}_of"), function)?;
        emit!(code, "const auto {name} = [&](Index line, Index left, Index right) {{");
        emit!(code, "const Index start = line / {inner} * {} + line % {inner};", length * inner);
        let element = |port: &crate::kernel::Port| {
            let pointer = code.reads(self.inputs[port.array / self.sides], memory_type(port.width, port.carrier));
            port_element(*port, &pointer, &format!("start + {} * {inner}", ["left", "right"][port.array % self.sides]))
        };
        let arguments: Vec<_> = function.inputs.iter().map(element).collect();
        code.call(&format!("{name}_of"), function, &arguments);
        emit!(code, "return ({})r0;", word_name(function.outputs[0].carrier.size_bytes()));
        code.line("};");
        Ok(())
    }
}
