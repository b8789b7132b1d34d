//! The options of the async collective creator. Its rewrites are among the files.

use hlo_ir::{CollectiveKind, ElementType, Module, Op, Shape};
use hlo_passes::{AsyncCollectiveCreator, Changed, Context, Pass};

use super::parse;

fn module() -> Module {
    parse(
        r#"HloModule m, replica_count=2
        sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
        fused { p = f32[4] parameter(0)  ROOT in_fusion = f32[4] all-reduce(p), to_apply=sum }
        aside { p = f32[4] parameter(0)  ROOT on_side = f32[4] all-reduce(p), to_apply=sum }, execution_thread="side"
        ENTRY main {
          x = f32[4] parameter(0)
          one = f32[4] all-reduce(x), to_apply=sum
          two = (f32[4], f32[4]) all-reduce(x, one), to_apply=sum
          gather = f32[8] all-gather(x), dimensions={0}
          scatter = f32[2] reduce-scatter(x), dimensions={0}, to_apply=sum
          permute = f32[4] collective-permute(x), source_target_pairs={{0,1}}
          f = f32[4] fusion(x), kind=kCustom, calls=fused
          ROOT c = f32[4] call(x), to_apply=aside
        }"#,
    )
}

/// The names of the collectives that `creator` converts.
fn converted(creator: AsyncCollectiveCreator) -> String {
    let names = |module: &Module| {
        let open = module.iter().filter(|(_, it)| it.name() != "async_computation").flat_map(|(_, it)| it.iter());
        open.filter(|(_, it)| matches!(it.op(), Op::Collective(_)))
            .map(|(_, it)| it.name().to_owned())
            .collect::<Vec<_>>()
    };
    let (mut module, context) = (module(), Context::default());
    let mut gone = names(&module);
    let changed = creator.run(&mut module, &context).unwrap();
    gone.retain(|it| !names(&module).contains(it));
    hlo_ir::verify(&module).unwrap();
    assert_eq!(changed, Changed::from(!gone.is_empty()));
    assert_eq!(creator.run(&mut module, &context).unwrap(), Changed::No);
    gone.join(" ")
}

#[test]
fn predicates_thresholds_and_threads_choose_what_is_converted() {
    use CollectiveKind::*;
    let (none, all) = (AsyncCollectiveCreator::new, AsyncCollectiveCreator::all);
    assert_eq!(converted(none()), "");
    assert_eq!(converted(all()), "on_side one two gather scatter permute");
    assert_eq!(converted(none().convert(AllReduce, |it| it.operands().len() == 2)), "two");
    assert_eq!(converted(all().min_bytes(AllReduce, 32).min_bytes(AllGather, 32)), "two gather scatter permute");
    assert_eq!(converted(all().min_bytes(AllReduce, 33).min_bytes(ReduceScatter, 9)), "gather permute");
    assert_eq!(converted(all().on_threads(["side"])), "on_side");
}

#[test]
fn context_shapes_go_to_permutes_and_wrapped_collectives() {
    let mut module = module();
    let creator = AsyncCollectiveCreator::all().context_shapes(|_| vec![Shape::scalar(ElementType::U32); 2]);
    creator.run(&mut module, &Context::default()).unwrap();
    hlo_ir::verify(&module).unwrap();
    let starts = module.entry().iter().filter(|(_, it)| it.op().opcode().name().ends_with("-start"));
    let shapes: Vec<_> = starts.map(|(_, it)| it.shape().to_string()).collect();
    let want = ["(f32[4], f32[8])", "((f32[4]), f32[2], u32[], u32[])", "(f32[4], f32[4], u32[], u32[])"];
    assert_eq!(shapes, [&["f32[4]", "(f32[4], f32[4])"][..], &want].concat());
}

#[test]
fn matching_and_replacing_are_separate_steps() {
    let (mut module, creator) = (module(), AsyncCollectiveCreator::all());
    let (entry, found) = (module.entry_id(), creator.match_collectives(module.entry()));
    assert_eq!(found.len(), 5);
    let error = creator.replace_collectives(&mut module.clone(), entry, module.entry().parameters()).unwrap_err();
    assert_eq!(error.to_string(), "`x`: only a synchronous collective can be split into a start and a done");
    assert_eq!(creator.replace_collectives(&mut module, entry, &found[..2]).unwrap(), Changed::Yes);
    assert_eq!(creator.match_collectives(module.entry()), found[2..]);
}
