#pragma once

#include <atomic>
#include <variant>

#include "serving/models/embedder.hpp"
#include "serving/models/tensor_model.hpp"
#include "troupe/generator.hpp"

namespace troupe::serving {

/// A name that clients call, and the model that now has it.
class ServedModel {
 public:
  using Engine = std::variant<TensorModel, Generator, Embedder>;

  /// The runtime and the options must outlast it.
  ServedModel(const Runtime& runtime, std::string called, std::filesystem::path path,
              const ModelOptions& options);

  /// A request keeps the one that it started with.
  std::shared_ptr<const Engine> engine() const;
  /// Loads the model again if its files have changed, and says whether they had. If it throws,
  /// nothing changes. One thread at a time may call it.
  bool reload();

  /// Counts so many requests for as long as the result lasts. Throws a `Refusal` if there is no
  /// room.
  std::shared_ptr<const void> admit(std::size_t count);
  std::size_t in_flight() const { return in_flight_; }
  /// Of those, how many have not started, or for a generator, have no token yet.
  std::size_t waiting() const;
  /// Counts a reply among those for as long as the result lasts.
  std::shared_ptr<const void> count_as_waiting();

  const std::string name;
  /// When it was first loaded, in seconds since 1970.
  const std::int64_t created;

 private:
  std::shared_ptr<const Engine> load(const Engine* older) const;

  const Runtime& runtime_;
  const std::filesystem::path path_;
  const ModelOptions& options_;
  std::atomic<std::size_t> in_flight_ = 0;
  std::atomic<std::size_t> replies_waiting_ = 0;
  /// Of the files as they were just before they were last loaded.
  std::string fingerprint_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Engine> engine_;
};

}  // namespace troupe::serving
