//! serin's route map, its feed encoding and the routing decision.
