//! Hands a collective to NCCL once all of this process's members have come to it.
//!
//! The last to come makes the calls of all, as one group. So no thread waits inside NCCL for another, every GPU gets
//! its collectives in the order of the schedule, and devices that wait for each other in vain are seen on the host,
//! before any GPU hangs.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::Participant;
use crate::RuntimeError;
use crate::cuda::backend::{COMMUNICATORS, CudaProgram};
use crate::cuda::station::Station;
use crate::executor::{Arrival, Communicator};
use crate::program::Buffer;

/// The state of one run.
pub(in crate::cuda) struct Rendezvous<'a> {
    cuda: &'a CudaProgram,
    stations: &'a [Arc<Station>],
    /// For each station, the collectives that it has started and NCCL has not got.
    waiting: Mutex<Vec<VecDeque<usize>>>,
    /// Whether the host waits for each collective, so that a trace can tell when it ended.
    is_timed: bool,
}

impl<'a> Rendezvous<'a> {
    pub fn new(cuda: &'a CudaProgram, stations: &'a [Arc<Station>], is_timed: bool) -> Self {
        Self { cuda, stations, waiting: Mutex::new(vec![VecDeque::new(); stations.len()]), is_timed }
    }

    fn waiting(&self) -> MutexGuard<'_, Vec<VecDeque<usize>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn position(&self, device: usize) -> usize {
        self.cuda.placement.position(device).expect("only this process's devices are run")
    }

    fn issue(&self, collective: usize, members: &[usize], group_size: usize) -> Result<(), RuntimeError> {
        let (exchange, stations) =
            (&self.cuda.plan.exchanges[collective], members.iter().map(|&it| &*self.stations[it]));
        let mut participants = Vec::new();
        for station in stations.clone() {
            station.communication.wait_for(&station.events[collective].ready)?;
            let locate = |buffers: &[Buffer]| buffers.iter().map(|&it| station.locate(it)).collect::<Vec<_>>();
            participants.push(Participant::new(
                station.id,
                &station.communication,
                locate(&exchange.sources),
                locate(&exchange.destinations),
            ));
        }
        // SAFETY: the schedule leaves the buffers alone from the start to the wait, and the events order the streams so.
        unsafe { exchange.thunk.start(&COMMUNICATORS, &participants, self.cuda.timeout) }.map_err(
            |error| match error {
                RuntimeError::Failed { reason, .. } => self.cuda.program.collectives[collective].site.failed(reason),
                other => other,
            },
        )?;
        for station in stations {
            // SAFETY: as above.
            unsafe { station.run(exchange.folds.get(&group_size).map_or(&[], Vec::as_slice), &station.communication) }?;
            station.communication.record(&station.events[collective].done)?;
            station.events[collective].is_pending.store(true, Relaxed);
        }
        Ok(())
    }
}

impl Communicator for Rendezvous<'_> {
    fn start(&self, device: usize, collective: usize) -> Result<(), RuntimeError> {
        let position = self.position(device);
        self.stations[position].compute.record(&self.stations[position].events[collective].ready)?;
        let (mut waiting, mut changed) = (self.waiting(), vec![position]);
        waiting[position].push_back(collective);
        while let Some(position) = changed.pop() {
            let (Some(&first), id) = (waiting[position].front(), &self.stations[position].id) else { continue };
            let group =
                self.cuda.program.collectives[first].groups.group_of(*id).map_or(std::slice::from_ref(id), |it| it.0);
            let members: Vec<_> = group.iter().filter_map(|&it| self.cuda.placement.position(it)).collect();
            if members.iter().all(|&it| waiting[it].front() == Some(&first)) {
                self.issue(first, &members, group.len())?;
                members.iter().for_each(|&it| _ = waiting[it].pop_front());
                changed.extend(members);
            }
        }
        Ok(())
    }

    fn poll(&self, device: usize, collective: usize) -> Result<Arrival, RuntimeError> {
        let position = self.position(device);
        if self.waiting()[position].contains(&collective) {
            return Ok(Arrival::LacksPeers);
        }
        let station = &self.stations[position];
        if station.events[collective].is_pending.swap(false, Relaxed) {
            station.compute.wait_for(&station.events[collective].done)?;
        }
        if self.is_timed {
            COMMUNICATORS.wait(&station.compute, self.cuda.timeout)?;
        }
        Ok(Arrival::Done)
    }

    fn progress(&self) -> Result<bool, RuntimeError> {
        Ok(false)
    }

    fn finished_at(&self, _: usize, _: usize) -> Option<Instant> {
        None
    }
}
