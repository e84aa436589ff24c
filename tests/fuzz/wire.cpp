// What comes over a connection, in pieces of any size, as messages.

#include <fstream>

#include "actors/cluster/transport/transit.hpp"
#include "support/input_file.hpp"
#include "tests/fuzz/harness.hpp"

namespace troupe::fuzz {
namespace {

namespace protocol = actors::protocol;

std::string bytes_of(const protocol::Message& message) {
  std::string bytes;
  for (actors::Departure departure(message); departure.bytes_left() > 0;)
    bytes += departure.take(100);
  return bytes;
}

std::vector<protocol::Message> one_of_each_kind() {
  const Tensor pair = Tensor::of<float>({2}, {1, 2});
  const Tensor rows = Tensor::of<std::int64_t>({2}, {0, 2});
  const Error error(ErrorCode::io, "no");
  const std::vector<protocol::Slot> values{{0, pair},
                                           {1, Tensor::of<std::string>({2}, {"a", ""})},
                                           {2, Value::sequence_of({pair, pair})},
                                           {3, SparseTensor::csr({1, 3}, pair, rows, rows)},
                                           {4, SparseTensor::row_sparse({3}, pair, rows)}};
  return {protocol::Status{1, 2, 3},
          protocol::Load{.graph = {"graph", {pair}},
                         .weights = {{{}, DType::int8, {3}}},
                         .results = {{0, 1}},
                         .forwards = {{"a:1", 1, 2, {{0, 0}}, true}},
                         .membership = protocol::Membership{},
                         .narrowed = {1}},
          protocol::Fetch{},
          protocol::Weight{1, 2, pair},
          protocol::Loaded{},
          protocol::Broken{1, error, 2},
          protocol::Unload{},
          protocol::Feed{
              .values = values, .recalls = {{1, 2, 3, {4}}}, .keeping = {1, {2}}, .released = {3}},
          protocol::Cancel{},
          protocol::Forget{},
          protocol::ReadStates{},
          protocol::Reply{1,
                          2,
                          error,
                          {values[0]},
                          {{"s", pair}},
                          {{protocol::Span()}, {{1, 2}}},
                          {{1, DType::int8, {3}}}},
          protocol::Share{1, 2, 3, 4, pair},
          protocol::Deposit{1, 2, 3, {values[0]}},
          protocol::Hold{1, {values[0]}},
          protocol::Release{{1, 2}},
          protocol::Read{1, 2, {0, 1}},
          protocol::Contents{1, error, {values[0]}},
          protocol::Probe{pair},
          protocol::Echo{},
          protocol::Inquiry{"a:1", 2},
          protocol::Report{{.address = {}, .version = "1"}, {{{"model"}}}, ir::LinkSpeed()}};
}

}  // namespace

void read(const std::filesystem::path& path) {
  const InputFile file(path);
  const std::string all = file.read_up_to(0, file.size());
  const std::size_t piece = 1 + all.size() % 64;
  actors::Arrival arrival;
  for (std::size_t at = 0; at < all.size(); at += piece) {
    std::string_view bytes = std::string_view(all).substr(at, piece);
    while (!bytes.empty() && arrival.fill(bytes, BufferPool::uncached())) {
      // Writing it again reads every byte.
      bytes_of(std::exchange(arrival, {}).decode());
    }
  }
}

}  // namespace troupe::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  namespace fuzz = troupe::fuzz;
  // A message may announce a tensor before its bytes come, as far as the runtime's memory goes.
  fuzz::memory_limit = 1 << 20;
  for (const auto& message : fuzz::one_of_each_kind())
    std::ofstream("corpus/seed_" + std::to_string(message.index()), std::ios::binary)
        << fuzz::bytes_of(message);
  return 0;
}
