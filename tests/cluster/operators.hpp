#pragma once

namespace troupe::test {

/// Registers the operators that the tests and their workers share. Each takes one tensor.
///
///     test.Pid    gives the id of the process that ran it, as one int64
///     test.Nap    gives its argument after "ms" milliseconds, or fails when its request is stopped
///     test.Spin   computes for 2 ms, or for 8 if the file "slow" holds the id of its process
///     test.Note   has an effect: it adds a letter to "file", and then naps
///     test.Count  adds one to its state, an int64, and gives that
///     test.Crash  kills a worker if its argument starts with a negative number, or else gives it;
///                 with "when" set to "loading", it does so as the worker loads it
void register_cluster_operators();

}  // namespace troupe::test
