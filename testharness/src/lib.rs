//! Real servers, the conformance suite, fault runs and the benchmark of pipe.
