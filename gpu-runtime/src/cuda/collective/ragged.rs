//! Ragged all-to-all. NCCL takes sizes from the host, so the tables are gathered and read first.
//!
//! Every member reads the tables of all, so that a faulty entry stops all of them and none is left waiting.

use std::collections::BTreeMap;
use std::time::Duration;

use hlo_ir::{CollectiveKind, ElementType};

use super::{CollectiveConfig, CollectiveThunk, Communicators, Participant};
use crate::RuntimeError;
use crate::cuda::DeviceSlice;

/// Rows that go from one rank to another, where they would lie on the device that worked this out.
struct Move {
    origin: usize,
    target: usize,
    source: DeviceSlice,
    destination: DeviceSlice,
}

impl CollectiveThunk {
    /// # Safety
    /// As for [`CollectiveThunk::start`].
    pub(super) unsafe fn start_ragged(
        &self,
        communicators: &Communicators,
        participants: &[Participant],
        timeout: Duration,
    ) -> Result<(), RuntimeError> {
        let (table, _) = self.config.ragged.expect("only a ragged all-to-all comes here");
        let size = self.config.largest_group();
        let config = CollectiveConfig {
            kind: CollectiveKind::AllGather,
            operands: vec![table; 3],
            ragged: None,
            ..self.config.clone()
        };
        let gathered = |it: &Participant, number: usize| {
            it.destinations[1].part(number * size * table.size_bytes(), size * table.size_bytes())
        };
        let tables: Vec<_> = participants
            .iter()
            .map(|it| Participant::new(it.device, it.stream, &it.sources[1..], [0, 1, 2].map(|n| gathered(it, n))))
            .collect();
        let mut moves = BTreeMap::new();
        // SAFETY: as the caller promises, and each move has been checked against the slices.
        unsafe {
            Self { config }.start(communicators, &tables, timeout)?;
            for participant in participants {
                communicators.wait(participant.stream, timeout)?;
                let bytes =
                    participant.stream.read(participant.destinations[1].part(0, 3 * size * table.size_bytes()))?;
                let numbers: Vec<_> =
                    bytes.chunks(table.element_type.size_bytes()).map(|it| integer(it, table.element_type)).collect();
                moves.insert(participant.device, self.moves(participant, &numbers)?);
            }
            for participant in participants.iter().filter(|_| size == 1) {
                moves[&participant.device]
                    .iter()
                    .try_for_each(|it| participant.stream.copy(it.destination, it.source))?;
            }
            self.each_rank(communicators, participants, |rank| {
                for &Move { origin, target, source, destination } in &moves[&rank.participant.device] {
                    if origin == rank.rank {
                        rank.send(self.config.operands[0], source, target)?;
                    }
                    if target == rank.rank {
                        rank.receive(self.config.operands[0], destination, origin)?;
                    }
                }
                Ok(())
            })
        }
    }

    /// `tables` holds the input offsets of all members, then their sizes, and then their output offsets.
    fn moves(&self, participant: &Participant, tables: &[i128]) -> Result<Vec<Move>, RuntimeError> {
        let (Some((table, row_elements)), Some((members, _))) =
            (self.config.ragged, self.config.groups.group_of(participant.device))
        else {
            return Ok(Vec::new());
        };
        let (row_bytes, mut moves) = (row_elements * self.config.operands[0].element_type.size_bytes(), Vec::new());
        for position in 0..tables.len() / 3 {
            let (origin, entry) = (position / table.element_count, position % table.element_count);
            let [from, rows, to] = [0, 1, 2].map(|number| tables[number * tables.len() / 3 + position]);
            if rows == 0 || row_bytes == 0 {
                continue;
            }
            let locate = |name: &str, slice: DeviceSlice, start: i128| {
                let (length, device) = (slice.size_bytes / row_bytes, members[origin]);
                if rows < 0 || start < 0 || start + rows > length as i128 {
                    return Err(self.failed(format!(
                        "entry {entry} of device {device} names {rows} rows from {start}, but the {name} has {length}"
                    )));
                }
                Ok(slice.part(start as usize * row_bytes, rows as usize * row_bytes))
            };
            let (source, destination) =
                (locate("input", participant.sources[0], from)?, locate("output", participant.destinations[0], to)?);
            moves.push(Move { origin, target: entry * members.len() / table.element_count, source, destination });
        }
        Ok(moves)
    }
}

fn integer(bytes: &[u8], ty: ElementType) -> i128 {
    let is_negative = ty.is_signed() && bytes[bytes.len() - 1] >= 0x80;
    bytes.iter().rev().fold(-i128::from(is_negative), |number, &byte| number << 8 | i128::from(byte))
}
