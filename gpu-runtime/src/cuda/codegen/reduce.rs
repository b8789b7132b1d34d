//! Kernels that reduce. A *row* is the points that one result folds, and a *team* is the threads that share a row.
//!
//! A team is neighbouring threads where rows are contiguous, and else neighbouring threads take neighbouring rows.
//! No team is larger than its row, so every member has a first element and reducers need no identity.
//! A kernel that needs one reduction for the next, as a softmax does, sweeps its rows again.

use super::body::{Body, Lanes, Work};
use super::scalar::type_name;
use super::{BLOCK_THREADS, Code, Generator, Steps, Workspace};
use crate::error::Unsupported;
use crate::kernel::{AxisSet, Kernel, NodeKind, Store};
use crate::program::Buffer;

const WARP: usize = 32;

/// The blocks that keep a large GPU busy.
const BUSY_BLOCKS: usize = 512;

/// Rows up to this length get one thread each.
const SHORT_ROW: usize = 16;

/// The nodes up to which a loop waits for memory rather than for arithmetic.
const SMALL_PROGRAM: usize = 32;

/// The 8-byte values that fit a block's shared memory.
const SHARED_VALUES: usize = 6144;

#[derive(Clone, Copy)]
struct Schedule {
    row_count: usize,
    /// The groups of lanes in a row.
    steps: usize,
    lanes: Option<Lanes>,
    is_contiguous: bool,
    team: usize,
    rows_per_block: usize,
    /// The blocks that share a row. If there are several, a second kernel joins what they found.
    parts: usize,
}

impl Schedule {
    fn new(body: Body) -> Self {
        let kernel = body.kernel;
        let (row_count, length) = (kernel.count(kernel.parallel_axes()), kernel.count(kernel.reduced_axes()));
        let sum_count: usize = kernel.reductions.iter().map(|it| it.inputs.len()).sum();
        let mut schedule = if length > SHORT_ROW && rows_are_contiguous(body) && sum_count * WARP <= SHARED_VALUES {
            let lanes = body.lanes(kernel.reduced_axes()).filter(|_| length >= 4 * WARP);
            Self::contiguous(row_count, length / lanes.map_or(1, |lanes| lanes.count), lanes)
        } else {
            let is_serial = length <= SHORT_ROW
                || row_count >= BUSY_BLOCKS * BLOCK_THREADS / 2
                || sum_count * BLOCK_THREADS > SHARED_VALUES;
            let rows_per_block =
                row_count.next_power_of_two().clamp(WARP / 4, if is_serial { BLOCK_THREADS / 2 } else { WARP });
            let team = if is_serial { 1 } else { power_of_two_below(length / 2).min(BLOCK_THREADS / rows_per_block) };
            Self { row_count, steps: length, lanes: None, is_contiguous: false, team, rows_per_block, parts: 1 }
        };
        let steps_each = schedule.steps / schedule.team;
        if steps_each >= 32 && !kernel.revisits_rows() && sum_count * WARP <= SHARED_VALUES && sum_count > 0 {
            schedule.parts = (steps_each / 8).min(2 * BUSY_BLOCKS / schedule.blocks()).max(1);
        }
        schedule
    }

    fn contiguous(row_count: usize, steps: usize, lanes: Option<Lanes>) -> Self {
        let team =
            power_of_two_below(steps / 2).min(if row_count < BUSY_BLOCKS { 2 * BLOCK_THREADS } else { BLOCK_THREADS });
        let rows_per_block = (BLOCK_THREADS / 2 / team).min(row_count.next_power_of_two()).max(WARP.div_ceil(team));
        Self { row_count, steps, lanes, is_contiguous: true, team, rows_per_block, parts: 1 }
    }

    fn blocks(self) -> usize {
        self.row_count.div_ceil(self.rows_per_block) * self.parts
    }
}

fn power_of_two_below(count: usize) -> usize {
    1 << count.max(1).ilog2()
}

/// Whether the largest load takes smaller steps within rows than between them.
fn rows_are_contiguous(body: Body) -> bool {
    let kernel = body.kernel;
    let within_rows = body.loads().filter(|(_, access)| access.address.axes() & kernel.reduced_axes() != 0);
    within_rows.max_by_key(|&(id, _)| kernel.count(kernel.varies[id])).is_none_or(|(_, access)| {
        let least =
            |axes: AxisSet| body.axes(axes & access.address.axes()).map(|it| access.address.strides[it].abs()).min();
        least(kernel.parallel_axes()).is_none_or(|between| least(kernel.reduced_axes()) < Some(between))
    })
}

/// For each reduction, the number of sweeps that must come before its own.
fn sweeps(kernel: &Kernel) -> Vec<usize> {
    let (mut of_nodes, mut of_reductions) = (Vec::<usize>::new(), vec![0; kernel.reductions.len()]);
    for node in &kernel.nodes {
        let latest = |ids: &[crate::kernel::NodeId]| ids.iter().map(|id| of_nodes[id.index()]).max().unwrap_or(0);
        of_nodes.push(match node.kind {
            NodeKind::Reduced { reduction, .. } => {
                of_reductions[reduction] = latest(&kernel.reductions[reduction].inputs);
                of_reductions[reduction] + 1
            }
            ref kind => latest(&kind.operands()),
        });
    }
    of_reductions
}

impl Generator {
    pub(super) fn reduce(&mut self, body: Body) -> Steps {
        let (kernel, schedule) = (body.kernel, Schedule::new(body));
        let (of_points, of_rows): (Vec<_>, Vec<_>) =
            kernel.stores.iter().partition(|store| store.access.address.axes() & kernel.reduced_axes() != 0);
        let (sweeps, all) = (sweeps(kernel), (0..kernel.reductions.len()).collect::<Vec<_>>());
        let mut writer = Writer::new(body, schedule)?;
        // An output may lie where an input does, so only the last sweep writes.
        if kernel.revisits_rows() {
            for sweep in 0..=sweeps.iter().copied().max().unwrap_or(0) {
                writer.sweep(&all.iter().copied().filter(|&it| sweeps[it] == sweep).collect::<Vec<_>>(), &[])?;
            }
            writer.sweep(&[], &of_points)?;
        } else {
            writer.sweep(&all, &of_points)?;
        }
        let mut steps = Vec::new();
        if schedule.parts > 1 {
            let (mut workspace, count) = (Workspace::default(), schedule.row_count * schedule.parts);
            let partials: Vec<_> = writer.sums(&all).iter().map(|_| workspace.take(8 * count)).collect();
            writer.store_partials(&all, &partials);
            steps.push(writer.launch(self)?);
            writer = Writer::new(body, Schedule::contiguous(schedule.row_count, schedule.parts, None))?;
            writer.join_partials(&all, &partials);
        }
        writer.store_rows(&of_rows, !of_points.is_empty())?;
        steps.push(writer.launch(self)?);
        Ok(steps)
    }
}

struct Writer<'a> {
    body: Body<'a>,
    schedule: Schedule,
    code: Code,
}

impl<'a> Writer<'a> {
    fn new(body: Body<'a>, schedule: Schedule) -> Result<Self, Unsupported> {
        let (Schedule { row_count, team, rows_per_block, parts, .. }, mut code) = (schedule, Code::default());
        match schedule.is_contiguous {
            true => emit!(code, "const int member = threadIdx.x % {team}, slot = threadIdx.x / {team};"),
            false => {
                emit!(code, "const int member = threadIdx.x / {rows_per_block}, slot = threadIdx.x % {rows_per_block};")
            }
        }
        emit!(code, "const Index part = blockIdx.x % {parts}, start = part * {team} + member;");
        // Threads without a row repeat the last one, since shuffles and barriers need them.
        emit!(code, "const Index wanted = (Index)(blockIdx.x / {parts}) * {rows_per_block} + slot;");
        emit!(code, "const bool has_row = wanted < {row_count};");
        emit!(code, "const Index row = has_row ? wanted : {row_count} - 1;");
        body.coordinates(&mut code, "row", body.kernel.parallel_axes(), None);
        let mut writer = Self { body, schedule, code };
        for (number, reduction) in body.kernel.reductions.iter().enumerate() {
            writer.code.function(&format!("combine{number}"), &reduction.combiner)?;
            writer.sums(&[number]).iter().for_each(|(sum, ty)| emit!(writer.code, "{ty} {sum} = 0;"));
        }
        Ok(writer)
    }

    fn launch(self, generator: &mut Generator) -> Result<crate::cuda::step::Step, Unsupported> {
        let kind = if self.schedule.is_contiguous { "reduce_rows" } else { "reduce_columns" };
        generator.launch(kind, self.code, self.schedule.blocks(), self.schedule.team * self.schedule.rows_per_block)
    }

    /// The name and the type of each result of these reductions.
    fn sums(&self, reductions: &[usize]) -> Vec<(String, &'static str)> {
        let kernel = self.body.kernel;
        let of_reduction = |&number: &usize| {
            let inputs = kernel.reductions[number].inputs.iter().enumerate();
            inputs.map(move |(result, &id)| (format!("sum{number}_{result}"), type_name(kernel.node(id).carrier)))
        };
        reductions.iter().flat_map(of_reduction).collect()
    }

    /// The statement that folds `values` into the sums of a reduction, or starts them with these if `is_first`.
    fn fold(&self, reduction: usize, is_first: Option<&str>, values: impl Fn(usize, &str) -> String) -> String {
        let sums: Vec<_> = self.sums(&[reduction]).into_iter().map(|it| it.0).collect();
        let values: Vec<_> = sums.iter().enumerate().map(|(result, sum)| values(result, sum)).collect();
        let combine = format!("combine{reduction}({0}, {0}, {1});", sums.join(", "), values.join(", "));
        let start: Vec<_> = sums.iter().zip(&values).map(|(sum, value)| format!("{sum} = {value}")).collect();
        is_first.map_or(combine.clone(), |is_first| format!("if ({is_first}) {}; else {combine}", start.join(", ")))
    }

    fn open_loop(&mut self) {
        let Schedule { steps, team, parts, .. } = self.schedule;
        // Memory is kept busy only by several loads from each thread.
        if steps >= 4 * team * parts && self.body.kernel.nodes.len() <= SMALL_PROGRAM {
            self.code.line("#pragma unroll 4");
        }
        emit!(self.code, "for (Index step = start; step < {steps}; step += {}) {{", team * parts);
    }

    /// Goes through the row once, folding these reductions and doing these stores.
    fn sweep(&mut self, reductions: &[usize], stores: &[&Store]) -> Result<(), Unsupported> {
        if reductions.is_empty() && stores.is_empty() {
            return Ok(());
        }
        let (kernel, lanes) = (self.body.kernel, self.schedule.lanes);
        let is_first = if lanes.is_some() { "step == start && lane == 0" } else { "step == start" };
        let inputs = |number: usize| &kernel.reductions[number].inputs;
        let values: Vec<_> = reductions.iter().flat_map(|&it| inputs(it)).copied().collect();
        let fold = |&it: &usize| self.fold(it, Some(is_first), |result, _| format!("v{}", inputs(it)[result].0));
        let statements: Vec<_> = reductions.iter().map(fold).collect();
        self.code.line("if (has_row) {");
        self.open_loop();
        self.body.coordinates(&mut self.code, "step", kernel.reduced_axes(), lanes);
        self.body.points(
            &mut self.code,
            lanes,
            &Work { stores, values: &values, statements: &statements, staged: &[] },
        )?;
        self.code.line("}");
        self.code.line("}");
        self.join_team(reductions);
        Ok(())
    }

    /// Leaves the team's sums with its first member, and with all if they go on to use them.
    fn join_team(&mut self, reductions: &[usize]) {
        let Schedule { team, rows_per_block, is_contiguous, .. } = self.schedule;
        let (sums, all_need_them) = (self.sums(reductions), self.body.kernel.revisits_rows());
        let width = if is_contiguous { team.min(WARP) } else { 1 };
        if width > 1 && !sums.is_empty() {
            self.code.line("#pragma unroll");
            emit!(self.code, "for (int distance = 1; distance < {width}; distance *= 2) {{");
            for (sum, ty) in &sums {
                emit!(self.code, "const {ty} other_{sum} = __shfl_down_sync(~0u, {sum}, distance, {width});");
            }
            reductions
                .iter()
                .for_each(|&it| emit!(self.code, "{}", self.fold(it, None, |_, sum| format!("other_{sum}"))));
            self.code.line("}");
        }
        if team > width && !sums.is_empty() {
            for (sum, ty) in &sums {
                emit!(self.code, "__shared__ {ty} shared_{sum}[{}][{rows_per_block}];", team / width);
                emit!(self.code, "if (member % {width} == 0) shared_{sum}[member / {width}][slot] = {sum};");
            }
            self.code.line("__syncthreads();");
            let condition = if all_need_them { "" } else { "if (member == 0) " };
            emit!(self.code, "{condition}for (int other = 0; other < {}; other++) {{", team / width);
            for &reduction in reductions {
                emit!(
                    self.code,
                    "{}",
                    self.fold(reduction, Some("other == 0"), |_, sum| format!("shared_{sum}[other][slot]"))
                );
            }
            self.code.line("}");
        } else if width > 1 && all_need_them {
            sums.iter().for_each(|(sum, _)| emit!(self.code, "{sum} = __shfl_sync(~0u, {sum}, 0, {width});"));
        }
    }

    fn store_partials(&mut self, reductions: &[usize], partials: &[Buffer]) {
        for ((sum, ty), &buffer) in self.sums(reductions).into_iter().zip(partials) {
            let pointer = self.code.writes(buffer, ty);
            emit!(self.code, "if (has_row && member == 0) {pointer}[row * {} + part] = {sum};", self.schedule.parts);
        }
    }

    fn join_partials(&mut self, reductions: &[usize], partials: &[Buffer]) {
        self.open_loop();
        for ((sum, ty), &buffer) in self.sums(reductions).into_iter().zip(partials) {
            let pointer = self.code.reads(buffer, ty);
            emit!(self.code, "const {ty} partial_{sum} = {pointer}[row * {} + step];", self.schedule.steps);
        }
        for &reduction in reductions {
            emit!(self.code, "{}", self.fold(reduction, Some("step == start"), |_, sum| format!("partial_{sum}")));
        }
        self.code.line("}");
        self.join_team(reductions);
    }

    fn store_rows(&mut self, stores: &[&Store], others_may_read: bool) -> Result<(), Unsupported> {
        if stores.is_empty() {
            return Ok(());
        }
        if others_may_read && self.schedule.team > 1 {
            self.code.line("__syncthreads();");
        }
        self.code.line("if (has_row && member == 0) {");
        self.body.points(&mut self.code, None, &Work { stores, ..Work::default() })?;
        self.code.line("}");
        Ok(())
    }
}
