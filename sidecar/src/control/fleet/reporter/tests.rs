//! The reporter, on paused time.

use std::cell::RefCell;

use serin_routing::routes::Routes;

use super::*;

#[derive(Default)]
struct Consul {
    stored: RefCell<Option<Vec<u8>>>,
    writes: RefCell<Vec<Instant>>,
}

impl Environment for Consul {
    async fn write_report(&self, value: Vec<u8>) -> Result<(), Error> {
        self.stored.replace(Some(value));
        self.writes.borrow_mut().push(Instant::now());
        Ok(())
    }

    async fn renew_report(&self) -> Result<bool, Error> {
        Ok(true)
    }

    async fn read_report(&self) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.stored.borrow().clone())
    }

    async fn keep_presence(&self) -> Result<(), Error> {
        unreachable!("a sidecar with no proxies needs no presence key")
    }

    async fn first_fault(&self) -> Option<Fault> {
        None
    }
}

impl Consul {
    fn reported_index(&self) -> Option<u64> {
        let report: Report = serde_json::from_slice(self.stored.borrow().as_ref()?).unwrap();
        Some(report.keys?.index)
    }
}

fn publish(feed: &Feed, index: u64) {
    feed.publish(Routes { keys: Some(Revision { index, count: 1 }), ..Routes::default() });
}

async fn while_reporting(scenario: impl AsyncFnOnce(&Feed, &Consul)) {
    let (feed, consul, template) = (Feed::new(), Consul::default(), Report::default());
    let pace = Pace::new();
    let mut reporter = Reporter::new(&consul, &feed, &template, &pace);
    publish(&feed, 1);
    tokio::select! {
        () = async { while reporter.round().await.is_ok() {} } => unreachable!(),
        () = scenario(&feed, &consul) => {}
    }
}

#[tokio::test(start_paused = true)]
async fn it_claims_no_keys_until_proxies_could_reconnect_and_is_then_silent() {
    while_reporting(async |_, consul| {
        sleep(RECONNECT_TIME - POLL_EVERY).await;
        assert_eq!((consul.writes.borrow().len(), consul.reported_index()), (1, None));
        sleep(Duration::from_secs(3600)).await;
        assert_eq!((consul.writes.borrow().len(), consul.reported_index()), (2, Some(1)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_run_of_changes_is_written_twice_a_second_and_ends_on_the_last() {
    while_reporting(async |feed, consul| {
        for index in 2..=1000 {
            publish(feed, index);
            sleep(Duration::from_millis(7)).await;
        }
        sleep(SPACING + 2 * POLL_EVERY).await;
        assert_eq!(consul.reported_index(), Some(1000));
        assert!(consul.writes.borrow().windows(2).all(|pair| pair[1] >= pair[0] + SPACING));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_deleted_report_returns_at_the_next_renewal() {
    while_reporting(async |_, consul| {
        sleep(Duration::from_secs(10)).await;
        consul.stored.take();
        sleep(Session::RENEW_EVERY + 2 * IDLE).await;
        assert_eq!(consul.reported_index(), Some(1));
    })
    .await;
}
