//! The local half of a reduction among devices that NCCL has no op for.

use super::scalar::{memory_type, port_element, type_name};
use super::{Code, Generator};
use crate::cuda::step::Step;
use crate::error::Unsupported;
use crate::kernel::Function;
use crate::program::Buffer;

impl Generator {
    /// Folds the `count` arrays that follow each other in `source` into `target`, in order.
    pub fn fold(
        &mut self,
        reducer: &Function,
        source: Buffer,
        count: usize,
        target: Buffer,
    ) -> Result<Step, Unsupported> {
        let (mut code, ports) = (Code::default(), &reducer.outputs);
        let (length, ty) = (target.size / reducer.result_widths()[0], memory_type(ports[0].width, ports[0].carrier));
        code.function("combine", reducer)?;
        code.each_point(length);
        let (from, to) = (code.reads(source, ty), code.writes(target, ty));
        let sums: Vec<_> = ports.iter().map(|port| format!("sum{}", port.part)).collect();
        for (sum, &port) in sums.iter().zip(ports) {
            emit!(code, "{} {sum} = {};", type_name(port.carrier), port_element(port, &from, "point"));
        }
        let next: Vec<_> =
            ports.iter().map(|&it| port_element(it, &from, &format!("rank * {length} + point"))).collect();
        emit!(
            code,
            "for (Index rank = 1; rank < {count}; rank++) combine({0}, {0}, {1});",
            sums.join(", "),
            next.join(", ")
        );
        sums.iter().zip(ports).for_each(|(sum, &port)| emit!(code, "{} = {sum};", port_element(port, &to, "point")));
        self.launch_each("fold_ranks", code, length)
    }
}
