//! The classes of what a collective yields, from the classes of what its members send.

use hlo_ir::{Collective, CollectiveKind, Instruction};

use super::ReplicationError;
use super::classes::{Classes, Lattice, numbered};
use super::walk::{States, Walk};
use crate::DeviceGroups;

impl Walk<'_> {
    /// The states of the result, without what a start adds to it. `path` has the devices that get here together.
    pub(super) fn exchanged(
        &mut self,
        instruction: &Instruction,
        collective: &Collective,
        operands: &[&States],
        path: Classes,
    ) -> Result<States, ReplicationError> {
        if collective.kind == CollectiveKind::RaggedAllToAll || !collective.slice_sizes.is_empty() {
            return Ok(operands[1].iter().map(|_| self.unknown(Classes::NONE)).collect());
        }
        let mut sent: Vec<_> = operands.iter().map(|it| it[0].classes).collect();
        if collective.kind == CollectiveKind::AllToAll {
            sent = vec![self.lattice.meet_all(sent); operands.len()];
        }
        // Channels differ between collectives that are otherwise alike.
        let mut plain = collective.clone();
        plain.channel_id = plain.channel_id.map(|_| 1);
        let is_plain_fold = self.dependence_of(instruction) == Classes::ALL;
        let result = |sent| {
            let key = (plain.clone(), sent, path);
            let classes = match self.exchanges.get(&key) {
                Some(&known) => known,
                None => {
                    let groups = DeviceGroups::new(collective, self.grid.replicas, self.grid.partitions)
                        .map_err(|reason| ReplicationError { instruction: instruction.name().into(), reason })?;
                    let classes = received(&mut self.lattice, collective.kind, &groups, sent, path);
                    *self.exchanges.entry(key).or_insert(classes)
                }
            };
            Ok(self.unknown(if is_plain_fold { classes } else { Classes::NONE }))
        };
        sent.into_iter().map(result).collect()
    }
}

/// What decides the value that a device receives.
#[derive(PartialEq, Eq, Hash)]
enum Source {
    Zeros,
    /// The operand of a device of this class.
    One(u32),
    /// The operands of a group whose members have this sequence of classes, and the part of them if it is only one.
    Group(u32, Option<usize>),
    /// Its peers may be at other instructions. This is its group, its class in the path, and the part.
    Meeting(usize, u32, Option<usize>),
}

fn received(
    lattice: &mut Lattice,
    kind: CollectiveKind,
    groups: &DeviceGroups,
    sent: Classes,
    path: Classes,
) -> Classes {
    use CollectiveKind::{AllGather, AllReduce, Broadcast, Permute};
    let sequence = |group: &Vec<usize>| group.iter().map(|&it| lattice.class(sent, it)).collect::<Vec<_>>();
    let sequences: Vec<_> = numbered(groups.groups().iter().map(sequence)).collect();
    let is_in_step: Vec<_> = groups.groups().iter().map(|group| lattice.is_one_class(path, group)).collect();
    let mut sources = vec![None; lattice.device_count()];
    groups.pairs().iter().for_each(|&(source, target)| sources[target] = Some(source));
    lattice.by_key(|lattice, device| {
        let Some((group, rank)) = groups.position(device) else {
            return Source::Zeros;
        };
        let part = (!matches!(kind, AllGather | AllReduce | Broadcast)).then_some(rank);
        match kind {
            _ if !is_in_step[group] => Source::Meeting(group, lattice.class(path, device), part),
            Broadcast => Source::One(lattice.class(sent, groups.groups()[group][0])),
            Permute => sources[device].map_or(Source::Zeros, |source| Source::One(lattice.class(sent, source))),
            _ => Source::Group(sequences[group], part),
        }
    })
}
