//! Domains of a kind that the user defines, the domain map, and what only the library offers.

use std::any::Any;
use std::sync::{Arc, Mutex};

use hlo_analysis::DomainMap;
use hlo_ir::{Computation, Domain, DomainMetadata, Instruction, InstructionId, Module, Op};
use hlo_passes::{Changed, Context, DomainEdge, DomainIsolator, DomainRemover, DomainVerifier, Pass};

use super::parse;

/// Regions of instructions whose names start with one letter.
#[derive(Debug, PartialEq)]
struct Initial(char);

impl DomainMetadata for Initial {
    fn kind(&self) -> &str {
        "initial"
    }

    fn matches(&self, other: &dyn DomainMetadata) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }

    fn hash_value(&self) -> u64 {
        self.0.into()
    }

    fn to_text(&self) -> String {
        self.0.into()
    }
}

fn by_initial(computation: &mut Computation, edge: DomainEdge) -> Option<InstructionId> {
    let [below, above] = [edge.root, edge.user].map(|id| Initial(computation[id].name().chars().next().unwrap()));
    let domain = (below != above).then(|| Domain { operand_side: Arc::new(below), user_side: Arc::new(above) })?;
    let shape = computation[edge.operand].shape().clone();
    Some(computation.add(Instruction::new(Op::Domain(Box::new(domain)), shape, [edge.operand])))
}

fn module() -> Module {
    parse(
        "HloModule m ENTRY main {
          a0 = f32[] parameter(0), sharding={maximal device=0}
          a1 = f32[] negate(a0), sharding={maximal device=1}
          b0 = f32[] add(a1, a1), sharding={maximal device=2}
          ROOT a2 = f32[] abs(b0), sharding={maximal device=2}
        }",
    )
}

fn run(pass: impl Pass, module: &mut Module) -> Changed {
    let changed = pass.run(module, &Context::default()).unwrap();
    hlo_ir::verify(module).unwrap();
    changed
}

fn id(module: &Module, name: &str) -> InstructionId {
    module.entry().iter().find(|(_, it)| it.name() == name).unwrap().0
}

/// The instructions from the parameter to the root, with a domain as the first letter of its kind.
fn chain(module: &Module) -> String {
    let name = |id| match module.entry()[id].op() {
        Op::Domain(domain) => domain.user_side.kind()[..1].to_uppercase(),
        _ => module.entry()[id].name().to_owned(),
    };
    module.entry().post_order().into_iter().map(name).collect::<Vec<_>>().join(" ")
}

#[test]
fn kinds_stack_and_come_off_one_at_a_time() {
    let mut module = module();
    assert_eq!(run(DomainIsolator::new(|| by_initial).on_threads(["side"]), &mut module), Changed::No);
    run(DomainIsolator::sharding(), &mut module);
    run(DomainIsolator::new(|| by_initial), &mut module);
    assert_eq!(chain(&module), "a0 S a1 S I b0 I a2");
    assert_eq!(run(DomainVerifier::new(), &mut module), Changed::No);

    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let remover = DomainRemover::new("initial", move |_, region, metadata| {
        log.lock().unwrap().push((metadata.map(|it| it.to_text()), region.members.len(), region.instructions.len()));
        Ok(())
    });
    assert_eq!(run(remover, &mut module), Changed::Yes);
    assert_eq!(*seen.lock().unwrap(), [(Some("a".into()), 4, 2), (Some("b".into()), 1, 1), (Some("a".into()), 1, 1)]);
    assert_eq!(chain(&module), "a0 S a1 S b0 a2");
    assert_eq!(run(DomainRemover::new("initial", |_, _, _| Ok(())), &mut module), Changed::No);
}

#[test]
fn the_map_knows_regions_borders_and_matching_metadata() {
    let mut module = module();
    let [a0, a1, b0, a2] = ["a0", "a1", "b0", "a2"].map(|name| id(&module, name));
    assert_eq!(DomainMap::new(module.entry(), None).metadata_id(a0), Some(0));
    run(DomainIsolator::new(|| by_initial), &mut module);
    run(DomainIsolator::sharding(), &mut module);
    let (map, border) = (DomainMap::new(module.entry(), Some("initial")), module.entry()[a2].operand(0));
    assert!(map.in_same_region(a0, a1) && !map.in_same_region(a1, a2) && !map.in_same_region(border, border));
    assert_eq!((map.is_border(border), map.region_of(border)), (true, None));
    assert_eq!([a0, b0, a2].map(|id| map.metadata_id(id)), [Some(1), Some(2), Some(1)]);
    let all = DomainMap::new(module.entry(), None);
    assert!(!all.in_same_region(a0, a1));
    assert_eq!(all.regions().iter().filter(|it| it.members.is_empty()).count(), 1);
}

#[test]
fn a_domain_with_two_kinds_is_refused() {
    let mut module = module();
    let mixed = |computation: &mut Computation, edge: DomainEdge| {
        let domain =
            Domain { operand_side: Arc::new(Initial('a')), user_side: Arc::new(hlo_ir::ShardingDomain::default()) };
        let shape = computation[edge.operand].shape().clone();
        Some(computation.add(Instruction::new(Op::Domain(Box::new(domain)), shape, [edge.operand])))
    };
    DomainIsolator::new(move || mixed).run(&mut module, &Context::default()).unwrap();
    let error = |pass: &dyn Pass| pass.run(&mut module.clone(), &Context::default()).unwrap_err().to_string();
    assert_eq!(
        error(&DomainVerifier::new()),
        "`domain` has the kind `initial` on its operand's side, but `sharding` on its users'"
    );
    assert_eq!(
        error(&DomainRemover::sharding()),
        "`domain`: expected a domain of the kind `sharding`, found `initial`"
    );
    assert!(DomainVerifier::of_kinds(["other"]).run(&mut module, &Context::default()).is_ok());
}

#[test]
fn updating_makes_the_borders_after_an_instruction_anew() {
    let (mut module, isolator) = (module(), DomainIsolator::sharding());
    isolator.run(&mut module, &Context::default()).unwrap();
    let (entry, [a1, b0]) = (module.entry_id(), ["a1", "b0"].map(|name| id(&module, name)));
    let on_device_1 = module.entry()[a1].sharding().cloned();
    module.entry_mut()[b0].set_sharding(on_device_1);
    assert_eq!(isolator.update_domains(&mut module, entry, b0), Changed::Yes);
    assert_eq!(chain(&module), "a0 S a1 S b0 S a2");
    let border = module.entry()[b0].operand(0);
    isolator.update_domains(&mut module, entry, border);
    assert_eq!(chain(&module), "a0 S a1 b0 S a2");
}

#[test]
fn for_propagation_a_tiling_goes_only_to_what_leaves_its_region() {
    let mut module = parse(
        r#"HloModule m ENTRY main {
          x = f32[4] parameter(0)
          y = f32[4] negate(x)
          d = f32[4] domain(y), domain={kind="sharding", entry={maximal device=1}, exit={devices=[2]<=[2]}}
          z = f32[4] abs(d)
          ROOT r = f32[4] negate(z)
        }"#,
    );
    run(DomainRemover::sharding_for_propagation(), &mut module);
    let shardings = module.entry().iter().map(|(_, it)| it.sharding().map_or("none".into(), |it| it.to_string()));
    assert_eq!(
        shardings.collect::<Vec<_>>(),
        ["none", "{devices=[2]<=[2]}", "{maximal device=1}", "{maximal device=1}"]
    );
}
