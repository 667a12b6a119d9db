use super::network::Network;
use super::*;

#[test]
fn a_thousand_members_converge_and_declare_no_healthy_one_dead_at_five_percent_loss() {
    let mut network = Network::settled(1000, 1);
    network.loss = 0.05;
    network.run(5.0);

    // One member crashes, one leaves, one joins, one is cut off alone, and two together.
    network.nodes[10].running = false;
    network.nodes[11].machine.leave(network.now);
    network.join(1000);
    for (id, side) in [(20, 1), (30, 2), (31, 2)] {
        network.nodes[id].side = side;
    }
    network.run_until(60, |network| {
        ["m10", "m20", "m30", "m31"].iter().all(|it| network.declared_dead().contains(it))
    });
    for id in [20, 30, 31] {
        assert!(network.nodes[id].machine.members().all(Member::is_live));
        network.nodes[id].side = 0;
    }

    network.run_until(60, Network::has_converged);
    assert!(network.agrees(10, Status::Failed));
    assert_eq!(network.declared_dead(), ["m10", "m11", "m20", "m30", "m31"].into());
}

#[test]
fn no_healthy_member_is_declared_dead_in_five_minutes_of_heavy_loss() {
    let mut network = Network::settled(20, 2);
    network.loss = 0.2;
    network.run(300.0);
    assert!(network.nodes.iter().any(|node| node.machine.me.incarnation > 5), "none was suspected");
    assert_eq!(network.declared_dead(), [].into());
}

#[test]
fn a_pool_split_in_half_merges_again() {
    for seed in 0..3 {
        let mut network = Network::settled(16, seed);
        network.loss = 0.05;
        network.nodes.iter_mut().step_by(2).for_each(|node| node.side = 1);
        network.run_until(180, |it| it.nodes.iter().all(|node| node.machine.pool_size() == 8));
        network.run(40.0);
        network.nodes.iter_mut().for_each(|node| node.side = 0);
        network.run_until(180, Network::has_converged);
    }
}

#[test]
fn two_survivors_notice_that_most_have_died() {
    for seed in 0..20 {
        let mut network = Network::settled(6, seed);
        network.run(10.0);
        network.nodes[..4].iter_mut().for_each(|node| node.running = false);
        network.run_until(45, Network::has_converged);
    }
}

#[test]
fn a_pool_grows_from_one_and_members_come_back() {
    for size in [2, 3, 12] {
        let mut network = Network::settled(1, 3);
        (1..size).for_each(|id| network.join(id));
        network.run_until(60, Network::has_converged);
        network.nodes[1].machine.leave(network.now);
        network.run_until(5, |it| !it.nodes[1].running && it.agrees(1, Status::Left));
        network.join(1);
        network.run_until(5, Network::has_converged);
        network.run(60.0);
        assert!(network.nodes.iter().all(|node| !node.machine.is_cut_off(network.now)));
        assert!(network.nodes.iter().all(|node| node.machine.members().all(|it| !it.leaving)));
    }
}
