//! Infeed, outfeed, send and recv.

use gpu_runtime::{Executable, LoadOptions, Port, Queues};
use hlo_ir::{ElementType, Literal, parse_module};

use super::{load, with_threads};

fn number(value: i32) -> Literal {
    Literal::scalar(ElementType::S32, value)
}

/// Three times: takes a number from the infeed and one from channel 7, and puts out their product and their sum.
const SERVER: &str = "HloModule m, replica_count=2
    more { s = (s32[], token[]) parameter(0)  i = s32[] get-tuple-element(s), index=0  n = s32[] constant(3)
        ROOT c = pred[] compare(i, n), direction=LT }
    serve {
        s = (s32[], token[]) parameter(0)  i = s32[] get-tuple-element(s), index=0  t = token[] get-tuple-element(s), index=1
        fed = (s32[], token[]) infeed(t)  x = s32[] get-tuple-element(fed), index=0  t1 = token[] get-tuple-element(fed), index=1
        receiving = (s32[], u32[], token[]) recv(t1), channel_id=7, is_host_transfer=true
        received = (s32[], token[]) recv-done(receiving), channel_id=7, is_host_transfer=true
        y = s32[] get-tuple-element(received), index=0  t2 = token[] get-tuple-element(received), index=1
        product = s32[] multiply(x, y)  sum = s32[] add(x, y)  pair = (s32[], s32[]) tuple(product, i)
        t3 = token[] outfeed(pair, t2), outfeed_shape=(s32[], s32[])
        sending = (s32[], u32[], token[]) send(sum, t3), channel_id=8, is_host_transfer=true
        t4 = token[] send-done(sending), channel_id=8, is_host_transfer=true
        one = s32[] constant(1)  next = s32[] add(i, one)
        ROOT r = (s32[], token[]) tuple(next, t4)
    }
    ENTRY main { zero = s32[] constant(0)  t = token[] after-all()  s = (s32[], token[]) tuple(zero, t)
        ROOT w = (s32[], token[]) while(s), condition=more, body=serve }";

fn server() -> (Executable, Queues) {
    let (mut options, queues) = (with_threads(1), Queues::new());
    options.queues = Some(queues.clone());
    (load(&parse_module(SERVER).unwrap(), &options), queues)
}

#[test]
fn a_device_that_waits_for_the_caller_holds_up_no_other() {
    let (executable, queues) = server();
    std::thread::scope(|scope| {
        let run = scope.spawn(|| executable.run(&[vec![], vec![]]));
        for (device, round) in [1, 0].into_iter().flat_map(|device| (0..3).map(move |round| (device, round))) {
            queues.push(device, Port::Feed, number(round + 2));
            queues.push(device, Port::Channel(7), number(10));
            assert_eq!(queues.pop(device, Port::Feed), Some(Literal::tuple([number(10 * round + 20), number(round)])));
            assert_eq!(queues.pop(device, Port::Channel(8)), Some(number(round + 12)));
        }
        run.join().unwrap().unwrap();
    });
}

#[test]
fn a_missing_or_wrong_value_fails_the_run() {
    let error = |executable: &Executable| executable.run(&[vec![], vec![]]).unwrap_err().to_string();
    assert!(
        error(&load(&parse_module(SERVER).unwrap(), &LoadOptions::default()))
            .contains("infeed `fed` failed: it needs queues")
    );
    let (executable, queues) = server();
    queues.push(0, Port::Feed, Literal::scalar(ElementType::F32, 1));
    assert_eq!(error(&executable), "infeed `fed` failed: it takes s32[], but device 0 was sent f32[]");
    queues.close();
    assert_eq!(error(&executable), "infeed `fed` failed: the queue of device 0 is empty and closed");
    assert_eq!(queues.pop(0, Port::Feed), None);
}

fn relay(sent_along: &str, received_along: &str) -> Executable {
    let text = format!(
        "HloModule m, replica_count=3
        ENTRY main {{
            x = s32[] parameter(0)  t = token[] after-all()
            receiving = (s32[], u32[], token[]) recv(t), frontend_attributes={{_xla_send_recv_source_target_pairs={received_along}}}
            sending = (s32[], u32[], token[]) send(x, t), frontend_attributes={{_xla_send_recv_source_target_pairs={sent_along}}}
            received = (s32[], token[]) recv-done(receiving)
            sent = token[] send-done(sending)
            ROOT y = s32[] get-tuple-element(received), index=0
        }}"
    );
    load(&parse_module(&text).unwrap(), &with_threads(1))
}

#[test]
fn devices_send_to_each_other() {
    let arguments = [5, 6, 7].map(|it| vec![number(it)]);
    assert_eq!(relay("{{2,1},{1,0}}", "{{2,1},{1,0}}").run(&arguments).unwrap(), [6, 7, 0].map(number));
    let ring = "{{0,1},{1,2},{2,0}}";
    assert_eq!(relay(ring, ring).run(&arguments).unwrap(), [7, 5, 6].map(number));
    let error = relay("{{0,1}}", "{{2,1}}").run(&arguments).unwrap_err().to_string();
    assert!(error.contains("in recv-done `received`: device 1, waiting for device 2"), "{error}");
}
