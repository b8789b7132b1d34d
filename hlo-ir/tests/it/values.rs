//! Shapes, shardings and literals on their own.

use hlo_ir::{ArrayShape, ElementType, Literal, ReplicaGroups, Shape, Sharding};
use rand::{RngCore, SeedableRng};

#[test]
fn lone_values_print_as_they_are_written() {
    let shape = "(f32[2,<=3]{0,1:T(2,*)S(1)}, token[], (), s4[?]{0})";
    assert_eq!(format!("{:#}", shape.parse::<Shape>().unwrap()), shape);
    assert_eq!(shape.parse::<Shape>().unwrap().to_string(), "(f32[2,<=3], token[], (), s4[?])");
    let sharding = "{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}";
    assert_eq!(sharding.parse::<Sharding>().unwrap().to_string(), sharding);
    assert_eq!("[2,2]<=[2,2]T(1,0)".parse::<ReplicaGroups>().unwrap().to_lists(), [[0, 2], [1, 3]]);
    assert!("f32[2] f32[2]".parse::<Shape>().is_err());
}

#[test]
fn a_literal_may_have_a_layout_or_not() {
    let expected = Literal::from_slice([2], &[1, 0]).unwrap();
    for text in ["s32[2] {1, 0}", "s32[2]{1,0}", "s32[2]{0} {1, 0}"] {
        assert_eq!(text.parse::<Literal>().unwrap(), expected);
    }
    assert_eq!(Literal::tuple([expected, Literal::token()]).to_string(), "(s32[2]{0} {1, 0}, token[])");
}

/// Every pattern of the narrow types and a sample of the wide ones, with the payloads of NaNs.
#[test]
fn every_element_keeps_its_bits_in_text() {
    let mut random = rand_pcg::Pcg64::seed_from_u64(0);
    for &ty in ElementType::ALL {
        let count = 1usize << ty.bits().min(16);
        let mut bytes = vec![0; count * ty.size_bytes()];
        for (pattern, element) in bytes.chunks_mut(ty.size_bytes()).enumerate() {
            match element.len() {
                length @ ..=2 => element.copy_from_slice(&pattern.to_le_bytes()[..length]),
                _ => random.fill_bytes(element),
            }
        }
        let literal = Literal::from_bytes(ArrayShape::new(ty, [count]), &bytes).unwrap();
        assert!(literal.to_string().parse::<Literal>().unwrap() == literal, "{ty}");
    }
}

#[test]
fn a_complex_nan_is_read_as_xla_reads_it_and_written_without_loss() {
    assert!("c64[] (nan, 1)".parse::<Literal>().unwrap().get(0).to_complex().im.is_nan());
    let literal = Literal::scalar(ElementType::C64, num_complex::Complex64::new(f64::NAN, 1.0));
    assert_eq!(literal.to_string().parse::<Literal>().unwrap(), literal);
}
