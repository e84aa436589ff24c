#pragma once

#include <bitset>

#include "troupe/pipeline.hpp"

namespace troupe::actors {

inline constexpr std::size_t most_stages = 1024;
inline constexpr std::size_t most_sources = 64;

/// A stage, and where it stands among the others. They are numbered so that each comes after those
/// that it reads. The first ones stand for the pipeline's sources, and the last for its results.
struct WiredStage {
  enum class Role : std::uint8_t { input, map, expand, per_stream, gather, route, infer, results };

  struct Target {
    std::size_t stage;
    /// Which of that stage's sources this one is.
    std::size_t port;
    std::string name;
  };
  /// For each route that an item must have passed, the branch that it took.
  using Branches = std::map<std::size_t, std::size_t>;

  bool expands() const { return role == Role::expand || role == Role::per_stream; }
  /// The results take their sources' items one by one.
  bool joins() const { return sources.size() > 1 && role != Role::results; }
  /// Those that an item has taken when it goes on to `target`. `number` is this stage's.
  Branches branches_to(std::size_t number, std::size_t target) const;

  Stage declared;
  Role role;
  std::vector<std::size_t> sources{};
  std::vector<Target> targets{};
  /// The stages that it reads from, directly or not.
  std::bitset<most_stages + most_sources> upstream{};
  /// The expansions that the items it gives are inside, outermost first.
  std::vector<std::size_t> lineage{};
  /// The source or the join by time whose items these are.
  std::size_t root = 0;
  Branches branches{};
  /// Whether it or a later stage joins, and so has to know of the items that went another way.
  bool needs_gaps = false;
  /// Whether a later stage gathers what it emits.
  bool is_gathered = false;
  /// If its channel keeps the latest: the later stages at which an item that it gave would queue.
  std::vector<std::size_t> paced_by{};
  /// The stages that have it among those.
  std::vector<std::size_t> paces{};
};

/// Throws if the names, the options or the connections are wrong.
std::vector<WiredStage> wire(std::vector<Stage> stages, const PipelineOptions& options);

/// As the stage is written, such as "Map". Empty for a source and for the results.
std::string_view to_string(WiredStage::Role role);

/// `error`, with the stage's name in front.
Error in_stage(std::string_view name, const Error& error);

}  // namespace troupe::actors
