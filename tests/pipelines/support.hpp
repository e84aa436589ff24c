#pragma once

// Small stages, and a way to write down what leaves a pipeline.

#include "tests/actors/stepped.hpp"
#include "tests/support/programming.hpp"

namespace troupe::test {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

/// One field of one row.
Item row(const std::vector<float>& values, const std::string& field = "x");
inline Item number(int value, const std::string& field = "x") {
  return row({static_cast<float>(value)}, field);
}
int number_in(const Item& item, std::string_view field = "x");

/// Every element of every field; or "dropped", "refused", "expired", "cancelled" or "shut down"; or
/// the first line of another error.
std::string shown(const Result& result);

/// Writes "SEQUENCE: RESULT" for each delivery, and lastly how the stream ended.
PipelineStreamOptions into(const Journal& journal, PipelineStreamOptions options = {});
void push_all(const PipelineStream& stream, std::initializer_list<int> numbers);
/// What a stream of these numbers gives, once it has been closed.
Strings through(const Pipeline& pipeline, std::initializer_list<int> numbers);

StageCounters counters_of(const Pipeline& pipeline, const std::string& stage);

/// Gives "x" times `factor`, and throws for 13.
stages::Map scale(int factor, const std::string& field = "x");
/// Emits 1, 2 and so on up to "x".
stages::Expand count_up();
/// Emits the sum of every `size` numbers, and that of the rest when it is flushed.
stages::PerStream sums_of(int size);
/// Gives the origin, the sum of the parts, and how many of them failed.
stages::Gather total(const std::string& field = "x");
/// Passes each item on, but only once `gate` has ended. It first ends `reached`.
stages::Map held(const Event& gate, const Event& reached = {});

/// From "x", of any rows and columns, to "y", which is `factor` times as much.
Graph scaler(float factor);
/// From "x" and "state", of one column each, to "sum".
Graph accumulator(float factor = 1);

}  // namespace troupe::test
