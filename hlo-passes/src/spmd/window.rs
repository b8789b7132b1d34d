//! Ops that read their operands through a window, so that a device needs a halo from its neighbours.

use hlo_ir::{
    Convolution, Dims, ElementType, Instruction, InstructionId, Op, PadDimension, Scatter, Shape, SliceDimension,
    WindowDimension,
};

use super::emitter::index_type;
use super::halo::{Run, run};
use super::local::Local;
use crate::sharding::rule::{Kind, Read, Sliding, simple_reducer};

/// `window` over an operand that already holds its padding and its holes.
fn over_halo(window: &mut WindowDimension) {
    (window.padding_low, window.padding_high, window.base_dilation) = (0, 0, 1);
}

impl<'l> Local<'l, '_> {
    fn cut_reads(&self) -> impl Iterator<Item = &'l Read> + use<'l> {
        let cuts = self.cuts;
        self.rule.reads.iter().filter(move |it| !cuts[it.factor].is_empty())
    }

    /// Replaces the operands by what this device's windows cover. `fill` is an operand's padding.
    pub fn read_windows(&mut self, fill: impl Fn(&Self, usize) -> Option<InstructionId>) {
        self.because("exchanges a halo");
        for Read { factor, array, dimension, sliding } in self.cut_reads() {
            self.operands[*array] =
                self.b.window(self.operands[*array], *dimension, &self.cuts[*factor], sliding, fill(self, *array));
        }
    }

    pub fn slice(&mut self, ranges: &[SliceDimension]) -> InstructionId {
        // What needs no communication goes first, so that less is sent.
        let whole = |(limit, stride)| SliceDimension { start: 0, limit, stride };
        let own = |(at, size)| if self.atoms(0, at).is_empty() { ranges[at] } else { whole((size, 1)) };
        let first: Vec<_> = self.b.dims(self.operands[0]).into_iter().enumerate().map(own).collect();
        self.operands[0] = self.b.slice(self.operands[0], &first);
        self.read_windows(|_, _| None);
        let mut rest: Vec<_> = self.b.dims(self.operands[0]).into_iter().map(|size| whole((size, 1))).collect();
        self.cut_reads().for_each(|read| rest[read.dimension].stride = ranges[read.dimension].stride);
        self.b.slice(self.operands[0], &rest)
    }

    pub fn reshape(&mut self) -> InstructionId {
        let (b, rule) = (self.b, self.rule);
        for group in rule.groups.iter().rev() {
            let (atoms, merged) = (&self.cuts[group.factor], group.dimensions[0].clone());
            let (count, dims) = (b.grids.count(atoms), b.dims(self.operands[0]));
            let sliding = rule.regrouping(group, count);
            if sliding.size != sliding.places {
                self.because("moves elements between tiles");
                let flat = [&dims[..merged.start], &[sliding.size as usize / count], &dims[merged.end..]].concat();
                let (value, size) =
                    (b.reshape(self.operands[0], &flat), rule.arrays[0].dims[merged.clone()].iter().product());
                self.operands[0] = b.retile(value, merged.start, atoms, size, sliding.span(count));
            }
        }
        self.unchanged()
    }

    pub fn pad(&mut self, padding: &[PadDimension]) -> InstructionId {
        self.read_windows(|this, _| Some(this.operands[1]));
        let own = |(at, padding): (usize, &PadDimension)| {
            if self.atoms(0, at).is_empty() { *padding } else { PadDimension::default() }
        };
        self.b.pad(self.operands[0], self.operands[1], &padding.iter().enumerate().map(own).collect::<Vec<_>>())
    }

    pub fn concatenate(&mut self, dimension: usize) -> InstructionId {
        let (atoms, reads) = (self.atoms(self.rule.result, dimension), &self.rule.reads);
        if atoms.is_empty() || reads.len() < self.operands.len() {
            // The operands of a roll are the whole array.
            for Read { array, sliding, .. } in reads {
                let needed = sliding.needed(1, 0);
                self.operands[*array] =
                    self.b.slice_along(self.operands[*array], dimension, needed.start as usize..needed.end as usize);
            }
            return self.unchanged();
        }
        self.because("moves elements between tiles");
        let (count, operands) = (self.b.grids.count(&atoms), &self.operands);
        let runs = |number| reads.iter().map(move |it| run(operands[it.array], &it.sliding, count, number));
        self.b.assemble(operands[0], (dimension, self.result_dims()[dimension]), &atoms, None, runs)
    }

    pub fn convolution(&mut self, convolution: &Convolution) -> InstructionId {
        let zero = |this: &Self, array: usize| this.b.scalar(this.b.element_type(this.operands[array]), 0);
        let (mut local, roles) = (convolution.clone(), &convolution.dimensions);
        for (array, at) in [(0, roles.input_feature), (1, roles.kernel_input_feature)] {
            let (atoms, size) = (self.atoms(array, at), self.rule.arrays[array].dims[at]);
            self.operands[array] = self.b.masked(self.operands[array], at, &atoms, size, zero(self, array));
        }
        self.read_windows(|this, array| Some(zero(this, array)));
        for (at, window) in
            local.window.iter_mut().enumerate().filter(|(at, _)| !self.atoms(0, roles.input_spatial[*at]).is_empty())
        {
            over_halo(window);
            window.size = self.b.dims(self.operands[1])[roles.kernel_spatial[at]];
        }
        // The groups are the rule's first factor.
        for count in [&mut local.feature_group_count, &mut local.batch_group_count].into_iter().filter(|it| **it > 1) {
            *count /= self.b.grids.count(&self.cuts[0]);
        }
        self.with_op(Op::Convolution(Box::new(local)))
    }

    pub fn reduce_window(&mut self, window: &[WindowDimension]) -> InstructionId {
        // The initial value of any other reducer must be its identity.
        let (combiner, count) =
            (simple_reducer(&self.b.module()[self.instruction.called()[0]]), self.operands.len() / 2);
        let neutral = |this: &Self, array| combiner.map_or(this.operands[count + array], |op| this.neutral(op, array));
        if let Some((dimension, atoms)) = self.cut_as(Kind::Scanned, 0).pop() {
            return self.scan(window, dimension, &atoms, neutral(self, 0));
        }
        self.read_windows(|this, array| Some(neutral(this, array)));
        let mut window = Box::<[_]>::from(window);
        self.cut_reads().for_each(|read| over_halo(&mut window[read.dimension]));
        self.with_op(Op::ReduceWindow { window })
    }

    /// A device repeats the selection of every window that touches its tile, and keeps what falls into that.
    ///
    /// No value could stand for padding under every selector, so positions are carried along, with -1 for padding.
    pub fn select_and_scatter(&mut self, window: &[WindowDimension]) -> InstructionId {
        let (b, mut local, mut moved) = (self.b, Box::<[_]>::from(window), Vec::new());
        self.because("exchanges a halo");
        for (at, atoms) in self.cut_as(Kind::Moved, 0) {
            let (count, tile) = (b.grids.count(&atoms), b.dims(self.operands[0])[at] as i64);
            let sliding = Sliding::window(self.rule.arrays[0].dims[at], self.rule.arrays[1].dims[at], &window[at]);
            let Sliding { size, places, stride, extent, low, .. } = sliding;
            let touching = |number: usize| {
                let own = (number as i64 * tile).min(size)..((number as i64 + 1) * tile).min(size);
                let first = ((own.start + low - extent).div_euclid(stride) + 1).clamp(0, places);
                first..if own.is_empty() {
                    first
                } else {
                    ((own.end - 1 + low).div_euclid(stride) + 1).clamp(first, places)
                }
            };
            let most = (0..count).map(|it| touching(it).count()).max().unwrap_or(0).max(1);
            let covered = |number: usize| {
                let (windows, start) = (touching(number), touching(number).start * stride - low);
                let end = if windows.is_empty() { start } else { (windows.end - 1) * stride - low + extent };
                let (from, end) = (start.clamp(0, size), end.clamp(0, size));
                Run { source: self.operands[0], from, to: from - start, length: end - from }
            };
            let sources = |number| {
                [Run {
                    source: self.operands[1],
                    from: touching(number).start,
                    to: 0,
                    length: touching(number).count() as i64,
                }]
            };
            let span = (most - 1) * stride as usize + extent as usize;
            let values = b.assemble(self.operands[0], (at, span), &atoms, None, |number| [covered(number)]);
            let sources = b.assemble(self.operands[1], (at, most), &atoms, None, sources);
            let table =
                |of: &dyn Fn(usize) -> i64| b.per_tile(&atoms, &(0..count).map(|it| Some(of(it))).collect::<Vec<_>>());
            moved.push(Halo {
                dimension: at,
                valid: [table(&|it| covered(it).to), table(&|it| covered(it).to + covered(it).length)],
                windows: table(&|it| touching(it).count() as i64),
                own: table(&|it| it as i64 * tile - (touching(it).start * stride - low) + tile),
            });
            (self.operands[0], self.operands[1]) = (values, sources);
            over_halo(&mut local[at]);
        }
        if moved.is_empty() { self.unchanged() } else { self.select_within(local, &moved) }
    }

    fn select_within(&self, window: Box<[WindowDimension]>, halos: &[Halo]) -> InstructionId {
        let (b, &[values, sources, initial]) = (self.b, &self.operands[..]) else {
            unreachable!("the verifier counts operands")
        };
        let (dims, places, element_type) = (b.dims(values), b.dims(sources), b.element_type(values));
        let total = dims.iter().product();
        let mut positions = b.reshape(b.iota(index_type(total), &[total], 0), &dims);
        for halo in halos {
            positions = b.select(b.within(&dims, halo.dimension, Some(halo.valid[0]), halo.valid[1]), positions, -1);
        }
        let pair = [Shape::scalar(element_type), Shape::scalar(index_type(total))];
        let selector = b.module()[self.instruction.called()[0]].clone();
        let choose = b.callee("select", &[pair.clone(), pair].concat(), |b, it| {
            let prefers = b.computation_mut().inline(&selector, &[it[0], it[2]])[selector.root()];
            let keeps = b.or(b.lt(it[3], 0), b.and(b.ge(it[1], 0), prefers));
            b.tuple(&[b.select(keeps, it[0], it[2]), b.select(keeps, it[1], it[3])])
        });
        let operands = [values, positions, b.scalar(element_type, 0), b.scalar(index_type(total), -1)];
        let mut chosen = b.element(b.emit_calling(Op::ReduceWindow { window }, &operands, &[choose]), 1);
        for halo in halos {
            chosen = b.select(b.within(&places, halo.dimension, None, halo.windows), chosen, -1);
        }
        let flat = Dims::from_elem(0, 1);
        let scatter = Scatter {
            inserted_window_dims: flat.clone(),
            scatter_dims_to_operand_dims: flat,
            index_vector_dim: dims.len(),
            ..Scatter::default()
        };
        let target = b.broadcast(initial, &[total], &[]);
        let scatter = Instruction::new(Op::Scatter(Box::new(scatter)), b.shape(target), [target, chosen, sources]);
        let mut result = b.reshape(b.insert(scatter.calling([self.instruction.called()[1]])), &dims);
        for halo in halos {
            let (tile, start) = (self.result_dims()[halo.dimension], b.convert(halo.own, ElementType::S64));
            let padded = b.pad_along(result, initial, halo.dimension, tile as i64, tile as i64);
            result = b.dynamic_slice_along(padded, halo.dimension, start, tile);
        }
        result
    }
}

/// What a device has assembled along one dimension of a `select-and-scatter`.
struct Halo {
    dimension: usize,
    /// Where the operand's elements begin and end.
    valid: [InstructionId; 2],
    /// How many of the windows exist.
    windows: InstructionId,
    /// Where the device's own tile begins, counted from one tile before the start.
    own: InstructionId,
}
