//! The pipeline's timers, on paused time.

use std::time::Duration;

use serin_consul::{Health, Instance, KvEntry};
use serin_routemap::feed::MapId;
use serin_routing::compile::{Compiler, Input, Options};
use serin_routing::routes::Routes;
use tokio::time::Instant;

use super::instance;
use crate::pipeline::dns::Resolver;
use crate::pipeline::{Event, Pipeline, Source};

fn pipeline(saved: Option<&Routes>) -> Pipeline {
    let hold_timeout = Duration::from_secs(600);
    let mut compiler = Compiler::new(Options { hold_timeout, ..Options::default() });
    saved.into_iter().for_each(|routes| compiler.restore(routes));
    Pipeline::without_watches(compiler, Source::File("unread".into()), Resolver::new(&[]))
}

async fn tell(pipeline: &mut Pipeline, inputs: Vec<Input>) -> Routes {
    for input in inputs {
        assert!(pipeline.sender.send(Event::Input(input)).await.is_ok());
    }
    pipeline.next().await.unwrap()
}

fn web(health: Option<Health>) -> Input {
    let instance = health.map(|health| Instance { health, ..instance("a", "v1", "10.0.0.1") });
    Input::Instances("web".into(), Vec::from_iter(instance))
}

async fn serving() -> (Pipeline, Routes) {
    let mut pipeline = pipeline(None);
    let key = KvEntry { key: "web/versions/v1/weight".into(), value: "1".into(), modify_index: 1 };
    let routes =
        tell(&mut pipeline, vec![Input::Keys(vec![key]), web(Some(Health::Passing))]).await;
    (pipeline, routes)
}

#[tokio::test(start_paused = true)]
async fn a_hold_ends_by_itself_and_sooner_for_a_deregistered_instance() {
    for (health, seconds) in [(Some(Health::Critical), 600), (None, 60)] {
        let ((mut pipeline, _), started) = (serving().await, Instant::now());
        let held = tell(&mut pipeline, vec![web(health)]).await;
        assert!(held.apps["web"].hold.is_some() && held.apps["web"].unserved().is_none());

        assert!(pipeline.next().await.unwrap().apps["web"].unserved().is_some());
        assert_eq!(started.elapsed().as_secs(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn saved_routes_are_served_after_a_second_of_silence() {
    let saved = Routes { saved_as: Some(MapId::default()), ..serving().await.1 };
    let (mut pipeline, started) = (pipeline(Some(&saved)), Instant::now());
    let routes = pipeline.next().await.unwrap();
    assert_eq!(routes.apps["web"].summary(), "v1 100% on 1 instance");
    assert_eq!((started.elapsed().as_secs(), pipeline.faults.list().len()), (1, 1));
}
