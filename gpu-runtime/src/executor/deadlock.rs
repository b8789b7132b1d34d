//! Recognises devices that wait for each other, and says who waits where.

use std::collections::BTreeMap;

use super::{Arrival, Device, Executor};
use crate::RuntimeError;
use crate::program::Thunk;

impl<D: Device> Executor<'_, D> {
    pub(super) fn check_for_deadlock(&self) -> Result<(), RuntimeError> {
        // While all the lanes are held, no device can start anything.
        let Some(lanes) = self.lanes.iter().map(|lane| lane.try_lock().ok()).collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        let (mut waiting, mut finished) = (BTreeMap::<usize, Vec<usize>>::new(), Vec::new());
        let mut receiving = Vec::new();
        for lane in &lanes {
            match lane.position.map(|position| &self.program.thunks[position]) {
                None => finished.push(lane.id),
                Some(&Thunk::Wait(collective))
                    if self.communicator.poll(lane.id, collective)? == Arrival::LacksPeers =>
                {
                    waiting.entry(collective).or_default().push(lane.id);
                }
                Some(Thunk::Message(message)) => match self.post.awaited(message, lane.id) {
                    Some(peer) => {
                        receiving.push(format!("  in {}: device {}, waiting for device {peer}", message.site, lane.id))
                    }
                    None => return Ok(()),
                },
                Some(_) => return Ok(()),
            }
        }
        let describe = |(&collective, devices): (&usize, &Vec<usize>)| {
            let plan = &self.program.collectives[collective];
            let mut absent: Vec<_> =
                devices.iter().filter_map(|&it| plan.groups.group_of(it)).flat_map(|it| it.0).copied().collect();
            absent.sort_unstable();
            absent.dedup();
            absent.retain(|it| devices.binary_search(it).is_err());
            format!("  in {}: {}, waiting for {}", plan.site, name_devices(devices), name_devices(&absent))
        };
        let mut waits: Vec<_> = waiting.iter().map(describe).chain(receiving).collect();
        if waits.is_empty() {
            return Ok(());
        }
        waits.extend((!finished.is_empty()).then(|| format!("  finished: {}", name_devices(&finished))));
        Err(RuntimeError::Deadlock { waits: waits.join("\n") })
    }
}

/// Ascending ids, with runs shortened: `devices 0-3, 7`.
fn name_devices(ids: &[usize]) -> String {
    let run =
        |run: &[usize]| if run.len() == 1 { run[0].to_string() } else { format!("{}-{}", run[0], run[run.len() - 1]) };
    let runs: Vec<_> = ids.chunk_by(|a, b| a + 1 == *b).map(run).collect();
    format!("device{} {}", if ids.len() == 1 { "" } else { "s" }, runs.join(", "))
}
