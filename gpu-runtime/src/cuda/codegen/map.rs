//! Kernels without reductions: a thread for each few points, or tiles through shared memory where they transpose.

use super::body::{Body, Work};
use super::scalar::type_name;
use super::{BLOCK_THREADS, Code, Generator, Steps};
use crate::kernel::Access;

const TILE: usize = 32;

/// As many tiles of 8-byte elements as fit a block's shared memory.
const MAX_TILES: usize = 5;

/// Fewer points are better spread over more threads.
const MIN_VECTOR_POINTS: usize = 1024;

impl Generator {
    pub(super) fn map(&mut self, body: Body) -> Steps {
        if let Some(across) = body.loads().find_map(|(_, access)| transposed_axis(body, access)) {
            return self.transpose(body, across);
        }
        let (mut code, points) = (Code::default(), body.kernel.count(!0));
        let lanes = body.lanes(!0).filter(|_| points >= MIN_VECTOR_POINTS);
        let count = points / lanes.map_or(1, |lanes| lanes.count);
        code.each_point(count);
        body.coordinates(&mut code, "point", !0, lanes);
        let stores: Vec<_> = body.kernel.stores.iter().collect();
        body.points(&mut code, lanes, &Work { stores: &stores, ..Work::default() })?;
        Ok(vec![self.launch_each("map", code, count)?])
    }

    /// A warp reads along the axis `across`, and writes along the innermost.
    fn transpose(&mut self, body: Body, across: usize) -> Steps {
        let (mut code, axes) = (Code::default(), &body.kernel.axes);
        let along = axes.len() - 1;
        let loads = body.loads().filter(|(_, access)| transposed_axis(body, access) == Some(across));
        let loads: Vec<_> = loads.take(MAX_TILES).collect();
        let grid_axis = |axis: usize| match axis == across || axis == along {
            true => (format!("tile{axis}"), axes[axis].size.div_ceil(TILE)),
            false => (format!("i{axis}"), axes[axis].size),
        };
        let grid: Vec<_> = (0..axes.len()).map(grid_axis).collect();
        code.reach(body.kernel.count(!0));
        code.coordinates("blockIdx.x", &grid);
        for (id, _) in &loads {
            // The spare column puts the elements of a column into different banks.
            emit!(code, "__shared__ {} staged{id}[{TILE}][{TILE} + 1];", type_name(body.kernel.nodes[*id].carrier));
        }
        emit!(code, "const int x = threadIdx.x % {TILE};");
        let sweep = |code: &mut Code, fast: usize, slow: usize| {
            code.line("#pragma unroll");
            emit!(code, "for (int sweep = 0; sweep < {TILE}; sweep += {}) {{", BLOCK_THREADS / TILE);
            emit!(code, "const int y = sweep + threadIdx.x / {TILE};");
            emit!(code, "const Index i{fast} = tile{fast} * {TILE} + x, i{slow} = tile{slow} * {TILE} + y;");
            emit!(code, "if (i{fast} >= {} || i{slow} >= {}) continue;", axes[fast].size, axes[slow].size);
        };
        sweep(&mut code, across, along);
        for &(id, access) in &loads {
            let value = body.load(&mut code, id, access);
            emit!(code, "staged{id}[y][x] = {value};");
        }
        code.line("}");
        code.line("__syncthreads();");
        sweep(&mut code, along, across);
        let staged: Vec<_> = loads.iter().map(|&(id, _)| (id, format!("staged{id}[x][y]"))).collect();
        let stores: Vec<_> = body.kernel.stores.iter().collect();
        body.points(&mut code, None, &Work { stores: &stores, staged: &staged, ..Work::default() })?;
        code.line("}");
        Ok(vec![self.launch("transpose", code, grid.iter().map(|axis| axis.1).product(), BLOCK_THREADS)?])
    }
}

/// The axis along which a load is contiguous, if it jumps along the innermost one and both would half fill a tile.
fn transposed_axis(body: Body, access: &Access) -> Option<usize> {
    let (innermost, outer) = access.address.strides.split_last()?;
    let fills = |axis: usize| body.kernel.axes[axis].size >= TILE / 2;
    let jumps = access.offset.is_none() && innermost.unsigned_abs() >= TILE as u64 / 2 && fills(outer.len());
    (0..outer.len()).find(|&axis| jumps && outer[axis].abs() == 1 && fills(axis))
}
