//! Which of a program's devices this process holds.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::Duration;

use hlo_ir::{Module, Op};

use super::Site;
use crate::error::Unsupported;
use crate::executor::name_all;
use crate::{LoadOptions, RuntimeError, World};

pub(crate) struct Spread {
    pub world: Option<World>,
    pub local_devices: Range<usize>,
    /// The longest that a device waits.
    pub timeout: Duration,
}

impl Spread {
    /// With a world, this makes sure that all its processes load the same.
    pub fn new(module: &Module, options: &LoadOptions) -> Result<Self, RuntimeError> {
        let (timeout, count) = (options.timeout(), module.device_count());
        let Some(world) = options.world else { return Ok(Self { world: None, local_devices: 0..count, timeout }) };
        let mut hasher = DefaultHasher::new();
        (env!("CARGO_PKG_VERSION"), options.device, module.replica_count(), module.partition_count()).hash(&mut hasher);
        for (_, computation) in module.iter() {
            // Names and source paths may differ from machine to machine.
            computation.iter().for_each(|(_, it)| (it.op(), it.shape(), it.operands(), it.called()).hash(&mut hasher));
            computation.schedule().hash(&mut hasher);
        }
        let own = format!(
            "`{}` for {count} {:?} devices, with fingerprint {:016x}",
            module.name().escape_debug(),
            options.device,
            hasher.finish()
        );
        let mut ranks = BTreeMap::<_, (String, Vec<usize>)>::new();
        for (rank, bytes) in world.all_gather(own.into_bytes(), timeout)?.iter().enumerate() {
            let text = String::from_utf8_lossy(bytes);
            ranks.entry(text.rsplit(' ').next().map(str::to_owned)).or_insert((text.into(), Vec::new())).1.push(rank);
        }
        if ranks.len() > 1 {
            let mut programs: Vec<_> = ranks.into_values().collect();
            programs.sort_by_key(|(_, ranks)| ranks[0]);
            let lines = programs.iter().map(|(text, ranks)| format!("\n  {}: {text}", name_all("rank", ranks)));
            return Err(RuntimeError::Peer {
                reason: format!("the processes have different modules or options:{}", lines.collect::<String>()),
            });
        }
        let mut instructions = module.iter().flat_map(|(_, computation)| computation.iter());
        if let Some((_, send)) =
            instructions.find(|(_, it)| matches!(it.op(), Op::Send(transfer) if !transfer.is_host_transfer))
        {
            return Err(
                Site::new(module, send).unsupported(Unsupported("a send between devices in several processes".into()))
            );
        }
        Ok(Self { world: Some(world), local_devices: world.devices_of(world.rank(), count), timeout })
    }
}
