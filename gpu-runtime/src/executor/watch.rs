//! Recognises devices that wait for each other or too long, and says who waits where.

use std::collections::BTreeMap;

use super::{Arrival, Device, Executor, Lane};
use crate::RuntimeError;
use crate::program::Thunk;

/// Where a device is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Whereabouts {
    /// At the thunk with this position.
    Waiting(usize),
    Computing,
    Finished,
}

impl<D: Device> Executor<'_, D> {
    /// Fails if the devices are in a deadlock, one has waited too long, or another process has failed.
    pub(super) fn watch(&self) -> Result<(), RuntimeError> {
        let spread = &self.program.spread;
        spread.world.map_or(Ok(()), |world| world.listen(&|| self.report()))?;
        // While all the lanes are held, no device can start anything.
        let lanes: Vec<_> = self.lanes.iter().filter_map(|lane| lane.try_lock().ok()).collect();
        let mut is_deadlock = lanes.len() == self.lanes.len() && lanes.iter().any(|lane| lane.position.is_some());
        let mut is_overdue = false;
        for lane in &lanes {
            let is_hopeless = match lane.position.map(|position| &self.program.thunks[position]) {
                None => continue,
                Some(&Thunk::Wait(collective)) => match self.communicator.poll(lane.id, collective)? {
                    Arrival::Done => None,
                    arrival => Some(arrival == Arrival::LacksPeers),
                },
                Some(Thunk::Message(message)) => Some(self.post.awaited(message, lane.id).is_some()),
                Some(_) => None,
            };
            is_deadlock &= is_hopeless == Some(true);
            is_overdue |=
                is_hopeless.is_some() && lane.waiting_since.is_some_and(|since| since.elapsed() > spread.timeout);
        }
        if !is_deadlock && !is_overdue {
            return Ok(());
        }
        let waits = self.describe(lanes.iter().map(|lane| &**lane));
        if is_deadlock {
            return Err(RuntimeError::Deadlock { waits });
        }
        let waits =
            spread.world.map_or_else(|| Ok(waits.clone()), |world| world.survey(&|| waits.clone()).map(|it| it.0))?;
        Err(RuntimeError::Timeout { timeout: spread.timeout, waits })
    }

    fn report(&self) -> String {
        // Another thread may hold a waiting lane for a moment.
        let hold = |lane| {
            (0..1000).find_map(|_| std::sync::Mutex::try_lock(lane).inspect_err(|_| std::thread::yield_now()).ok())
        };
        let lanes: Vec<_> = self.lanes.iter().filter_map(hold).collect();
        self.describe(lanes.iter().map(|lane| &**lane))
    }

    /// A line for each place where this process has devices. Those that are not among `lanes` are at work.
    fn describe<'a>(&self, lanes: impl Iterator<Item = &'a Lane<D>>) -> String
    where
        D: 'a,
    {
        let mut places: BTreeMap<_, _> =
            self.program.spread.local_devices.clone().map(|id| (id, Whereabouts::Computing)).collect();
        let whereabouts = |position: usize| match self.program.thunks[position] {
            Thunk::Wait(_) | Thunk::Message(_) => Whereabouts::Waiting(position),
            _ => Whereabouts::Computing,
        };
        places.extend(lanes.map(|lane| (lane.id, lane.position.map_or(Whereabouts::Finished, whereabouts))));
        let mut devices = BTreeMap::<Whereabouts, Vec<usize>>::new();
        places.into_iter().for_each(|(id, place)| devices.entry(place).or_default().push(id));
        let line = |(place, ids): (Whereabouts, Vec<usize>)| {
            let thunk =
                if let Whereabouts::Waiting(position) = place { Some(&self.program.thunks[position]) } else { None };
            let (site, mut absent): (_, Vec<_>) = match thunk {
                Some(&Thunk::Wait(collective)) => {
                    let plan = &self.program.collectives[collective];
                    (
                        &plan.site,
                        ids.iter().filter_map(|&it| plan.groups.group_of(it)).flat_map(|it| it.0).copied().collect(),
                    )
                }
                Some(Thunk::Message(message)) => {
                    (&message.site, ids.iter().filter_map(|&it| self.post.awaited(message, it)).collect())
                }
                _ if place == Whereabouts::Finished => return format!("  finished: {}", name_all("device", &ids)),
                _ => return format!("  computing: {}", name_all("device", &ids)),
            };
            absent.sort_unstable();
            absent.dedup();
            absent.retain(|it| ids.binary_search(it).is_err());
            let awaited = if absent.is_empty() {
                String::new()
            } else {
                format!(", waiting for {}", name_all("device", &absent))
            };
            format!("  in {site}: {}{awaited}", name_all("device", &ids))
        };
        devices.into_iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

/// Ascending numbers, with runs shortened: `devices 0-3, 7`.
pub(crate) fn name_all(noun: &str, numbers: &[usize]) -> String {
    let run =
        |run: &[usize]| if run.len() == 1 { run[0].to_string() } else { format!("{}-{}", run[0], run[run.len() - 1]) };
    let runs: Vec<_> = numbers.chunk_by(|a, b| a + 1 == *b).map(run).collect();
    format!("{noun}{} {}", if numbers.len() == 1 { "" } else { "s" }, runs.join(", "))
}
