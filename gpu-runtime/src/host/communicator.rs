//! The communicator of devices in one process. The last to start a collective queues it for any free thread.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{HostProgram, Memory};
use crate::RuntimeError;
use crate::executor::{Arrival, Communicator};

pub(super) struct SharedMemory {
    host: Arc<HostProgram>,
    memories: Vec<Memory>,
    /// For each collective, one for each of its groups.
    meetings: Vec<Vec<Meeting>>,
    /// For each device, how often it has started each collective.
    start_counts: Vec<Vec<AtomicU64>>,
    /// The collectives and groups that all members have started.
    ready: Mutex<VecDeque<(usize, usize)>>,
    ready_count: AtomicUsize,
    origin: Instant,
}

#[derive(Default)]
#[repr(align(64))]
struct Meeting {
    /// Counted over all rounds. A member starts the next only after it has seen this one end.
    arrivals: AtomicU64,
    finished_rounds: AtomicU64,
    /// When the last round ended, or will have ended once the link's delay is over.
    end_nanoseconds: AtomicU64,
}

impl SharedMemory {
    pub fn new(host: Arc<HostProgram>, memories: Vec<Memory>) -> Self {
        let plans = &host.program.collectives;
        let meetings =
            plans.iter().map(|plan| plan.groups.groups().iter().map(|_| Meeting::default()).collect()).collect();
        let start_counts = memories.iter().map(|_| plans.iter().map(|_| AtomicU64::new(0)).collect()).collect();
        Self {
            host,
            memories,
            meetings,
            start_counts,
            ready: Mutex::default(),
            ready_count: AtomicUsize::new(0),
            origin: Instant::now(),
        }
    }

    /// Forgets what a failed run left under way.
    pub fn reset(&mut self) {
        self.meetings.iter_mut().flatten().for_each(|meeting| *meeting = Meeting::default());
        self.start_counts.iter_mut().flatten().for_each(|count| *count.get_mut() = 0);
        self.ready.get_mut().unwrap_or_else(PoisonError::into_inner).clear();
        *self.ready_count.get_mut() = 0;
    }

    /// The number of `device`'s group, its size and its meeting.
    fn meeting(&self, device: usize, collective: usize) -> Option<(usize, u64, &Meeting)> {
        let groups = &self.host.program.collectives[collective].groups;
        let (group, _) = groups.position(device)?;
        Some((group, groups.groups()[group].len() as u64, &self.meetings[collective][group]))
    }

    fn execute(&self, collective: usize, group: usize) -> Result<(), RuntimeError> {
        let (host, meeting) = (&*self.host, &self.meetings[collective][group]);
        let plan = &host.program.collectives[collective];
        // SAFETY: all the members have started it, and none goes on with its buffers before the round has finished.
        unsafe { host.collectives[collective].run(plan, &plan.groups.groups()[group], &self.memories, &host.team)? };
        meeting.end_nanoseconds.store((self.origin.elapsed() + host.link_delay).as_nanos() as u64, Relaxed);
        meeting.finished_rounds.fetch_add(1, Release);
        Ok(())
    }
}

impl Communicator for SharedMemory {
    fn start(&self, device: usize, collective: usize) -> Result<(), RuntimeError> {
        let host = &*self.host;
        let plan = &host.program.collectives[collective];
        let Some((group, size, meeting)) = self.meeting(device, collective) else {
            for buffer in plan.transfers.iter().map(|transfer| transfer.destination) {
                // SAFETY: the buffer is this device's, and is in no one's group.
                unsafe { self.memories[device].address(buffer).slice_mut::<u8>(buffer.size) }.fill(0);
            }
            return Ok(());
        };
        self.start_counts[device][collective].fetch_add(1, Relaxed);
        if !(meeting.arrivals.fetch_add(1, AcqRel) + 1).is_multiple_of(size) {
            return Ok(());
        }
        // Without a core to spare, waiting for a free thread would only hold the peers up.
        if host.team.thread_count() <= self.memories.len() || plan.bytes() < 4096 {
            return self.execute(collective, group);
        }
        self.ready.lock().unwrap_or_else(PoisonError::into_inner).push_back((collective, group));
        self.ready_count.fetch_add(1, Release);
        Ok(())
    }

    fn poll(&self, device: usize, collective: usize) -> Result<Arrival, RuntimeError> {
        let Some((_, size, meeting)) = self.meeting(device, collective) else { return Ok(Arrival::Done) };
        let round = self.start_counts[device][collective].load(Relaxed);
        let is_delayed =
            || !self.host.link_delay.is_zero() && self.finished_at(device, collective) > Some(Instant::now());
        Ok(if meeting.finished_rounds.load(Acquire) >= round && !is_delayed() {
            Arrival::Done
        } else if meeting.arrivals.load(Acquire) >= round * size {
            Arrival::UnderWay
        } else {
            Arrival::LacksPeers
        })
    }

    fn progress(&self) -> Result<bool, RuntimeError> {
        if self.ready_count.fetch_update(Acquire, Relaxed, |count| count.checked_sub(1)).is_err() {
            return Ok(false);
        }
        let next = self.ready.lock().unwrap_or_else(PoisonError::into_inner).pop_front();
        next.map_or(Ok(false), |(collective, group)| self.execute(collective, group).map(|()| true))
    }

    fn finished_at(&self, device: usize, collective: usize) -> Option<Instant> {
        let (.., meeting) = self.meeting(device, collective)?;
        Some(self.origin + Duration::from_nanos(meeting.end_nanoseconds.load(Relaxed)))
    }
}
