//! Gives the registers of a list of steps their memory, reusing that of the dead ones.

use super::step::{Place, Step};

pub(super) const ALIGNMENT: usize = 64;

/// A dense array that one step writes and later ones read.
pub(super) struct Register {
    pub bytes: usize,
    /// The part of an output that serves as its memory.
    pub bound_to: Option<Place>,
}

/// Drops the loops whose results nothing reads.
pub(super) fn remove_dead_steps(registers: &[Register], sections: &mut [Vec<Step>]) {
    let mut is_read: Vec<_> = registers.iter().map(|register| register.bound_to.is_some()).collect();
    for section in sections.iter_mut().rev() {
        section.reverse();
        section.retain_mut(|step| {
            let is_dead = matches!(step, Step::Map { out, .. } if out.register().is_some_and(|it| !is_read[it]));
            if !is_dead {
                step.for_each_place(|place| place.register().into_iter().for_each(|it| is_read[it] = true));
            }
            !is_dead
        });
        section.reverse();
    }
}

/// Replaces registers by places in the scratch from `start` on, and returns where those end.
///
/// The first section runs once for many runs of the others, so what they read of it is never reused.
pub(super) fn allocate(registers: &[Register], sections: &mut [Vec<Step>], start: usize) -> usize {
    const FOR_EVER: usize = usize::MAX;
    let prologue_length = sections[0].len();
    let mut spans: Vec<Option<(usize, usize)>> = vec![None; registers.len()];
    for (time, step) in sections.iter_mut().flatten().enumerate() {
        step.for_each_place(|place| {
            if let Some(register) = place.register() {
                let (first, last) = spans[register].get_or_insert((time, time));
                *last = if *first < prologue_length && time >= prologue_length { FOR_EVER } else { time };
            }
        });
    }
    let (mut end, mut free) = (start, Vec::<(usize, usize)>::new());
    let mut offsets = vec![None; registers.len()];
    for (time, step) in sections.iter_mut().flatten().enumerate() {
        let mut dying = smallvec::SmallVec::<[usize; 4]>::new();
        step.for_each_place(|place| {
            let Some(number) = place.register() else { return };
            let (register, last) = (&registers[number], spans[number].map_or(0, |span| span.1));
            if let Some(output) = register.bound_to {
                *place = output.plus(place.offset as usize);
                return;
            }
            let offset = *offsets[number].get_or_insert_with(|| {
                let bytes = register.bytes.next_multiple_of(ALIGNMENT);
                match free.iter().rposition(|&(_, size)| size == bytes) {
                    Some(position) => free.remove(position).0,
                    None => {
                        end += bytes;
                        end - bytes
                    }
                }
            });
            *place = Place::scratch(offset).plus(place.offset as usize);
            if last == time && !dying.contains(&number) {
                dying.push(number);
            }
        });
        free.extend(
            dying.iter().filter_map(|&it| Some((offsets[it]?, registers[it].bytes.next_multiple_of(ALIGNMENT)))),
        );
    }
    end
}
