//! Seeded mutations of valid modules, as text and as protos, go through reading, verifying and writing.
//!
//! `HLO_FUZZ_ROUNDS` sets the number of inputs for each format, and `HLO_FUZZ_FOLDER` adds a folder of `.hlo` files
//! to mutate.

use std::panic::catch_unwind;

use hlo_ir::{ElementType, Module, Op, Opcode, parse_module, read, verify};
use hlo_proto::Message;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use crate::{cases, hlo_files};

const NUMBERS: &[i64] =
    &[0, 0, 1, 1, 2, 2, 3, 4, 5, 8, -1, -2, 63, 64, 65, 1 << 24, 1 << 31, 1 << 32, 1 << 62, i64::MAX, i64::MIN];

fn seeds() -> Vec<String> {
    let files =
        hlo_files("valid").into_iter().chain(std::env::var_os("HLO_FUZZ_FOLDER").into_iter().flat_map(hlo_files));
    files
        .flat_map(|(_, text)| cases(&text).map(String::from).collect::<Vec<_>>())
        .filter(|it| it.len() < 10_000)
        .collect()
}

fn fuzz(format: &str, mutant: impl Fn(&mut Pcg64) -> Vec<u8>) {
    let rounds = std::env::var("HLO_FUZZ_ROUNDS").map_or(10_000, |it| it.parse().unwrap());
    let (mut counts, mut failures) = ([0; 3], Vec::new());
    for round in 0..rounds {
        let bytes = mutant(&mut Pcg64::seed_from_u64(round));
        match catch_unwind(|| try_input(&bytes)) {
            Ok(outcome) => counts[outcome as usize] += 1,
            Err(_) => {
                let path = format!("{}/{format}-{round}", env!("CARGO_TARGET_TMPDIR"));
                std::fs::write(&path, bytes).unwrap();
                println!("kept as {path}");
                failures.push(round);
            }
        }
    }
    assert_eq!(failures, [], "these rounds panicked");
    let [refused, invalid, valid] = counts;
    println!("{format}: {refused} refused, {invalid} read but invalid, {valid} valid");
    assert!(counts.iter().all(|&count| count > rounds / 100), "the mutations reach every outcome");
}

enum Outcome {
    Refused,
    Invalid,
    Valid,
}

fn try_input(bytes: &[u8]) -> Outcome {
    let Ok(module) = read(bytes).map(|file| file.module) else {
        return Outcome::Refused;
    };
    let is_valid = verify(&module).map_err(|error| error.in_file("mutant", bytes)).is_ok();
    if !has_huge_constant(&module) {
        let (text, proto) = (module.to_text(), module.to_proto());
        if is_valid {
            let back = parse_module(&text).unwrap_or_else(|error| panic!("{error}"));
            assert_eq!(back.instruction_count(), module.instruction_count());
            verify(&back).unwrap_or_else(|error| panic!("after text: {error}"));
            let back = Module::from_proto(&proto).unwrap();
            // In a proto, 0 means that there is no channel.
            if !text.contains("channel_id=0") {
                verify(&back).unwrap_or_else(|error| panic!("after a proto: {error}"));
            }
        }
    }
    if is_valid { Outcome::Valid } else { Outcome::Invalid }
}

/// The zeros that stand for an elided constant are only slow to write.
fn has_huge_constant(module: &Module) -> bool {
    let mut instructions = module.iter().flat_map(|(_, computation)| computation.iter());
    instructions.any(|(_, it)| matches!(it.op(), Op::Constant(_)) && it.shape().size_bytes() > 1 << 20)
}

/// Words, numbers and single other characters.
fn tokens(text: &str) -> Vec<&[u8]> {
    let in_word = |byte: &u8| byte.is_ascii_alphabetic() || b"_-".contains(byte);
    let mut tokens: Vec<&[u8]> = Vec::new();
    let mut rest = text.as_bytes();
    while let Some(first) = rest.first() {
        let goes_on = |byte: &&u8| byte.is_ascii_digit() || in_word(first) && in_word(byte);
        let length = if first.is_ascii_alphanumeric() { rest.iter().take_while(goes_on).count() } else { 1 };
        tokens.extend(rest.split_off(..length));
    }
    tokens
}

#[test]
fn mutated_text_never_panics() {
    let seeds = seeds();
    let seeds: Vec<_> = seeds.iter().map(|it| tokens(it)).collect();
    let numbers: Vec<_> = NUMBERS.iter().map(i64::to_string).collect();
    fuzz("text", |random| {
        let mut text = seeds.choose(random).unwrap().clone();
        for _ in 0..random.random_range(1..=3) {
            let at = random.random_range(0..text.len());
            let next =
                |wanted: fn(&str) -> bool| (at..text.len()).find(|&it| str::from_utf8(text[it]).is_ok_and(wanted));
            let (place, token) = match random.random_range(0..12) {
                0..5 => (next(|it| it.parse::<u64>().is_ok()), numbers.choose(random).unwrap().as_bytes()),
                5 => {
                    (next(|it| Opcode::from_name(it).is_some()), Opcode::ALL.choose(random).unwrap().name().as_bytes())
                }
                6 => {
                    let name = ElementType::ALL.choose(random).unwrap().name();
                    (next(|it| ElementType::from_name(it).is_some()), name.as_bytes())
                }
                7 => (next(|it| it == "(").map(|it| it + 1), *text.choose(random).unwrap()),
                8 => (Some(at), *text.choose(random).unwrap()),
                9 => {
                    text.drain(at + 1..text.len().min(at + random.random_range(2..8)));
                    continue;
                }
                _ => {
                    let donor = seeds.choose(random).unwrap();
                    let piece = donor[random.random_range(0..donor.len())..].iter().take(random.random_range(1..12));
                    text.splice(at..at, piece.copied());
                    continue;
                }
            };
            place.and_then(|it| text.get_mut(it)).into_iter().for_each(|it| *it = token);
        }
        text.concat()
    });
}

/// A number, or else the bytes of a message or a string.
type Value = Result<u64, Vec<u8>>;

/// The fields of `bytes` with their keys, if it is a message of only numbers and messages or strings.
fn fields(mut bytes: &[u8]) -> Option<Vec<(u32, Value)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (tag, wire_type) = decode_key(&mut bytes).ok()?;
        let number = decode_varint(&mut bytes).ok()?;
        fields.push(match wire_type {
            WireType::Varint => (tag, Ok(number)),
            WireType::LengthDelimited => (tag, Err(bytes.split_off(..number as usize)?.to_vec())),
            _ => return None,
        });
    }
    Some(fields).filter(|it| !it.is_empty())
}

/// Changes one field somewhere in a message, and keeps the lengths around it right.
fn mutate_message(bytes: &mut Vec<u8>, random: &mut Pcg64) {
    let number = *NUMBERS.choose(random).unwrap() as u64;
    let Some(mut fields) = fields(bytes) else {
        let (at, mut varint) = (random.random_range(0..=bytes.len()), Vec::new());
        encode_varint(number, &mut varint);
        bytes.splice(at..bytes.len().min(at + random.random_range(0..2)), varint);
        return;
    };
    let size = |it: usize| fields[it].1.as_ref().err().map_or(0, Vec::len);
    let at = [(); 2].map(|()| random.random_range(0..fields.len())).into_iter().max_by_key(|&it| size(it)).unwrap();
    match (random.random_range(0..24), &mut fields[at].1) {
        (0, _) => drop(fields.remove(at)),
        (1, _) => fields.push(fields[at].clone()),
        (2, _) => fields.push((random.random_range(1..100), Ok(number))),
        (_, Ok(value)) => *value = if random.random() { number } else { *value ^ 1 << random.random_range(0..3) },
        (_, Err(name)) if str::from_utf8(name).is_ok_and(|it| Opcode::from_name(it).is_some()) => {
            *name = Opcode::ALL.choose(random).unwrap().name().into();
        }
        (_, Err(inner)) => mutate_message(inner, random),
    }
    bytes.clear();
    for (tag, value) in fields {
        encode_key(tag, if value.is_ok() { WireType::Varint } else { WireType::LengthDelimited }, bytes);
        encode_varint(value.as_ref().map_or_else(|it| it.len() as u64, |it| *it), bytes);
        bytes.extend(value.err().unwrap_or_default());
    }
}

#[test]
fn mutated_protos_never_panic() {
    let seeds: Vec<_> = seeds().iter().map(|it| parse_module(it).unwrap().to_proto().encode_to_vec()).collect();
    fuzz("proto", |random| {
        let mut bytes = seeds.choose(random).unwrap().clone();
        for _ in 0..random.random_range(1..=3) {
            mutate_message(&mut bytes, random);
        }
        if random.random_ratio(1, 8) && !bytes.is_empty() {
            let at = random.random_range(0..bytes.len());
            bytes[at] = random.random();
        }
        bytes
    });
}
