//! The small messages by which processes end a round together, ask where the others are, and call a round off.

use std::collections::BTreeMap;

use super::mpi::{Mpi, Request};
use crate::RuntimeError;

pub(super) const CONTROL_TAG: u32 = 0;
const MAX_TEXT_BYTES: usize = 16 << 10;

/// The kind, the sender, the round and the length of the text.
const HEADER_BYTES: usize = 4 * size_of::<u64>();

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Notice {
    /// To rank 0: the sender has done its part of the round.
    Finished,
    /// From rank 0: all have.
    Released,
    /// The round has failed, for the reason in the text.
    Aborted,
    Question,
    /// The text says where the sender's devices are.
    Answer,
}

/// What this process has heard. Rounds are numbered from 1, alike in all processes.
pub(super) struct Control {
    pub round: u64,
    /// The last round that each rank has finished, and the last that all have.
    pub finished: Vec<u64>,
    pub released: u64,
    pub aborted: BTreeMap<u64, String>,
    pub answers: Vec<Option<String>>,
    /// `None` once MPI has been left.
    pub standing: Option<Request>,
    /// Leaked, since a receive into it is always under way.
    inbox: &'static mut [u8],
    outbox: Vec<(Request, Vec<u8>)>,
}

impl Control {
    pub fn new(mpi: &Mpi) -> Result<Self, RuntimeError> {
        let inbox = vec![0; HEADER_BYTES + MAX_TEXT_BYTES].leak();
        // SAFETY: the inbox lives for ever, and is read only between receives.
        let standing = Some(unsafe { mpi.receive(None, CONTROL_TAG, inbox.as_mut_ptr(), inbox.len())? });
        let (finished, answers) = (vec![0; mpi.size], vec![None; mpi.size]);
        Ok(Self {
            round: 0,
            finished,
            released: 0,
            aborted: BTreeMap::new(),
            answers,
            standing,
            inbox,
            outbox: Vec::new(),
        })
    }

    pub fn tell(&mut self, mpi: &Mpi, peer: usize, notice: Notice, text: &str) -> Result<(), RuntimeError> {
        let text = &text.as_bytes()[..text.len().min(MAX_TEXT_BYTES)];
        let header = [notice as u64, mpi.rank as u64, self.round, text.len() as u64].map(u64::to_le_bytes);
        let message = [header.as_flattened(), text].concat();
        // SAFETY: the outbox keeps the message until it has gone, and the process's `Control` is never dropped.
        self.outbox.push((unsafe { mpi.send(peer, CONTROL_TAG, message.as_ptr(), message.len())? }, message));
        Ok(())
    }

    pub fn tell_all(&mut self, mpi: &Mpi, notice: Notice, text: &str) -> Result<(), RuntimeError> {
        (0..mpi.size).filter(|&peer| peer != mpi.rank).try_for_each(|peer| self.tell(mpi, peer, notice, text))
    }

    pub fn has_unsent(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// Takes in what has arrived, and answers questions with `status`.
    pub fn listen(&mut self, mpi: &Mpi, status: &dyn Fn() -> String) -> Result<(), RuntimeError> {
        while self.standing.as_mut().map_or(Ok(false), |it| mpi.is_done(it))? {
            let word = |at: usize| self.inbox[8 * at..].first_chunk().map_or(0, |&it| u64::from_le_bytes(it));
            let (kind, sender, round) = (word(0), word(1) as usize % mpi.size, word(2));
            let text = String::from_utf8_lossy(&self.inbox[HEADER_BYTES..][..MAX_TEXT_BYTES.min(word(3) as usize)])
                .into_owned();
            // SAFETY: as in `new`.
            self.standing = Some(unsafe { mpi.receive(None, CONTROL_TAG, self.inbox.as_mut_ptr(), self.inbox.len())? });
            match kind {
                _ if kind == Notice::Finished as u64 => self.finished[sender] = round,
                _ if kind == Notice::Released as u64 => self.released = round,
                _ if kind == Notice::Aborted as u64 => {
                    _ = self.aborted.entry(round).or_insert(format!("rank {sender} stopped the run: {text}"))
                }
                _ if kind == Notice::Question as u64 => self.tell(mpi, sender, Notice::Answer, &status())?,
                _ => self.answers[sender] = Some(text),
            }
        }
        self.outbox.retain_mut(|(request, _)| !mpi.is_done(request).unwrap_or(false));
        Ok(())
    }
}
