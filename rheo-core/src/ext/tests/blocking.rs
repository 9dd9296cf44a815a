//! A projector or a workflow does not go on without an event that has become a dead letter.

use super::{
    projector::{Model, plain, rejecting, run},
    *,
};

#[tokio::test(start_paused = true)]
async fn a_projector_waits_for_its_dead_letter_and_says_so() {
    let (log, model) = (stream_of(0..500).await, Model::default());
    let runner = log.runner(STREAM).with(rejecting(&model, 300)).await.unwrap();
    until(async || runner.status()[0].blocking == 1).await;
    sleep(HOUR).await;
    assert_eq!(model.get().await, Vec::from_iter(0..300));
    assert_eq!(log.lag(STREAM, GROUP).await.unwrap().blocking(), 1);
    runner.close().await.unwrap();

    log.dead_letters(STREAM, GROUP).redrive().await.unwrap();
    run(&log, plain(&model)).await.unwrap();
    assert_eq!(model.get().await, Vec::from_iter(0..500));
}

#[tokio::test(start_paused = true)]
async fn a_projector_goes_on_once_its_dead_letter_is_discarded() {
    let (log, model) = (stream_of(0..10).await, Model::default());
    run(&log, rejecting(&model, 3)).await.unwrap();
    log.dead_letters(STREAM, GROUP).discard().await.unwrap();
    run(&log, plain(&model)).await.unwrap();
    assert_eq!(model.get().await, [0, 1, 2, 4, 5, 6, 7, 8, 9]);
}

/// Emits each input again, but for the number 2, which fails at every attempt.
struct Echo;

impl Workflow for Echo {
    type State = ();

    fn decide(&self, (): &mut (), input: &Record) -> Result<Vec<Emit>, Failure> {
        match number(input) {
            2 => Err(std::io::Error::other("bad").into()),
            n => Ok(vec![Emit::now(event(n)).to("out")]),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_workflow_holds_back_only_the_key_of_its_dead_letter() {
    let log = stream_of(0..15).await;
    log.create_stream("out").await.unwrap();
    let runner = log.runner(STREAM).with(Processor::workflow(GROUP, Echo).max_attempts(2));
    let runner = runner.until_caught_up().await.unwrap();
    timeout(HOUR, runner.finished()).await.unwrap().unwrap();
    let mut emitted = numbers_in(&log, "out").await;
    emitted.sort_unstable();
    assert_eq!(emitted, Vec::from_iter((0..15).filter(|n| n % 5 != 2)));
    assert_eq!((runner.status()[0].blocking, lag(&log, GROUP).await), (1, 3));
}
