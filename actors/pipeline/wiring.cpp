#include "actors/pipeline/wiring.hpp"

#include <algorithm>
#include <unordered_map>

#include "support/fail.hpp"
#include "support/spelling.hpp"

namespace troupe::actors {
namespace {

using Role = WiredStage::Role;

constexpr const char* results_name = "results";
constexpr std::size_t most_concurrency = 1024;

struct RoleOf {
  Role operator()(const stages::Map& work) const { return with(work.function, Role::map); }
  Role operator()(const stages::Expand& work) const { return with(work.function, Role::expand); }
  Role operator()(const stages::PerStream& work) const {
    return with(work.create, Role::per_stream);
  }
  Role operator()(const stages::Gather& work) const { return with(work.function, Role::gather); }
  Role operator()(const stages::Route& work) const { return with(work.function, Role::route); }
  Role operator()(const stages::Infer& /*work*/) const { return Role::infer; }

  template <class Function>
  static Role with(const Function& function, Role role) {
    require(function != nullptr, "its function is empty");
    return role;
  }
};

void check(const Channel& channel) {
  require(channel.capacity > 0, "its channel's capacity must be at least 1");
  require(channel.overload <= Overload::keep_latest, "its channel's policy is not an Overload");
}

void check(const TimeJoin& join) {
  require(join.match <= TimeJoin::Match::latest, "its join's match is not a TimeJoin::Match");
  require(join.tolerance.count() >= 0 && join.max_wait.count() >= 0,
          "its join's tolerance and max_wait cannot be negative");
  require(join.capacity >= 2, "its join's capacity must be at least 2");
}

Role checked_role(const Stage& stage) try {
  check(stage.channel);
  require(stage.concurrency <= most_concurrency, "its concurrency is {}, but may be at most {}",
          stage.concurrency, most_concurrency);
  const Role role = std::visit(RoleOf(), stage.work);
  require(role != Role::infer || (!stage.blocks && stage.takes.empty() && !stage.gives),
          "blocks, takes and gives are for a function, not a model");
  require(role != Role::infer || stage.device == Device(),
          "a model's stage runs on the device in its CompileOptions");
  require(stage.device.kind == Device::Kind::cpu, "a function runs on a CPU device, not on {}",
          to_string(stage.device));
  require(stage.every >= 1, "its `every` must be at least 1");
  require(stage.every == 1 || role == Role::map || role == Role::infer,
          "only a Map or an Infer can skip items, and it is a {}", to_string(role));
  require(!stage.by_time || stage.from.size() > 1, "it joins by time, but reads from only one");
  if (stage.by_time) check(*stage.by_time);
  return role;
} catch (const Error& error) {
  throw in_stage(stage.name, error);
}

/// Numbers the stages so that each comes after its sources.
class Sorter {
 public:
  Sorter(std::vector<Stage> stages, const std::vector<std::string>& sources)
      : given_(std::move(stages)) {
    for (const std::string& source : sources) {
      require(!source.empty() && source != results_name, "a source cannot be named {}",
              in_quotes(source));
      require(numbers_.emplace(source, wired.size()).second, "two sources are named {}",
              in_quotes(source));
      wired.push_back({.declared = {source, {}}, .role = Role::input, .root = wired.size()});
    }
    for (Stage& stage : given_) {
      require(!stage.name.empty() && !numbers_.contains(stage.name) && stage.name != results_name,
              "a stage cannot be named {}", in_quotes(stage.name));
      require(std::ranges::count(names_, stage.name) == 0, "two stages are named {}",
              in_quotes(stage.name));
      if (stage.from.empty()) stage.from = {names_.empty() ? sources.front() : names_.back()};
      names_.push_back(stage.name);
    }
    for (const std::string& name : names_) number_of(name);
  }

  std::vector<WiredStage> wired;

 private:
  std::size_t number_of(const std::string& name) {
    if (const auto known = numbers_.find(name); known != numbers_.end()) return known->second;
    const auto found = std::ranges::find(names_, name);
    if (found == names_.end()) {
      fail(ErrorCode::invalid_argument, "stage {} reads from {}, but there is no such stage{}",
           in_quotes(readers_.back()), in_quotes(name), suggestion(name, names_));
    }
    refuse_cycle(name);
    Stage& stage = given_[found - names_.begin()];
    std::vector<std::size_t> sources;
    readers_.push_back(name);
    for (const std::string& source : stage.from) {
      require(std::ranges::count(stage.from, source) == 1, "stage {} reads from {} twice",
              in_quotes(name), in_quotes(source));
      sources.push_back(number_of(source));
    }
    readers_.pop_back();
    const Role role = checked_role(stage);
    wired.push_back({std::move(stage), role, std::move(sources)});
    return numbers_[name] = wired.size() - 1;
  }

  void refuse_cycle(const std::string& name) const {
    const auto first = std::ranges::find(readers_, name);
    require(first == readers_.end(),
            "there is a cycle through {}, in which each stage would wait for another; to carry a "
            "value to a stream's next item, use Feedback or PerStream",
            comma_separated(std::span(first, readers_.end()), in_quotes));
  }

  std::vector<Stage> given_;
  std::vector<std::string> names_;
  std::unordered_map<std::string, std::size_t> numbers_;
  /// The stages that are being numbered. Each reads from the next.
  std::vector<std::string> readers_;
};

/// Notes what the items of all its sources have in common.
void inherit(std::vector<WiredStage>& wired, std::size_t number) {
  WiredStage& self = wired[number];
  const WiredStage& first = wired[self.sources.front()];
  self.root = first.root;
  self.lineage = first.lineage;
  self.branches = first.branches_to(self.sources.front(), number);
  for (const std::size_t source : self.sources) {
    require(
        wired[source].root == first.root && wired[source].lineage == first.lineage,
        "stage {} cannot join {} and {}, whose items do not match one to one; {}",
        in_quotes(self.declared.name), in_quotes(first.declared.name),
        in_quotes(wired[source].declared.name),
        wired[source].root == first.root ? "gather what was emitted first" : "join them by time");
    const WiredStage::Branches own = wired[source].branches_to(source, number);
    std::erase_if(self.branches,
                  [&](const auto& branch) { return std::ranges::count(own, branch) == 0; });
  }
}

void trace_lineage(std::vector<WiredStage>& wired, std::size_t number) {
  WiredStage& self = wired[number];
  self.declared.by_time ? void(self.root = number) : inherit(wired, number);
  if (self.expands()) self.lineage.push_back(number);
  if (self.role != Role::gather) return;
  require(!self.lineage.empty(), "stage {} has nothing to gather: no Expand or PerStream feeds it",
          in_quotes(self.declared.name));
  wired[self.lineage.back()].is_gathered = true;
  self.lineage.pop_back();
}

void connect(std::vector<WiredStage>& wired, std::size_t number) {
  for (std::size_t port = 0; const std::size_t source : wired[number].sources) {
    wired[source].targets.push_back({number, port++, wired[number].declared.name});
    wired[number].upstream |= wired[source].upstream;
    wired[number].upstream.set(source);
  }
}

/// A later channel that drops old items is as far as a backlog can reach.
void find_pacemakers(std::vector<WiredStage>& wired, std::size_t number) {
  std::vector<bool> is_reached(wired.size());
  is_reached[number] = true;
  for (std::size_t later = number + 1; later < wired.size(); ++later) {
    const Overload overload = wired[later].declared.channel.overload;
    if (overload == Overload::keep_latest || overload == Overload::drop_oldest ||
        std::ranges::none_of(wired[later].sources,
                             [&](std::size_t source) -> bool { return is_reached[source]; })) {
      continue;
    }
    is_reached[later] = true;
    wired[number].paced_by.push_back(later);
    wired[later].paces.push_back(number);
  }
}

WiredStage results_of(const std::vector<WiredStage>& wired, const PipelineOptions& options) {
  try {
    check(options.results);
    require(options.result_concurrency <= most_concurrency,
            "its concurrency is {}, but may be at most {}", options.result_concurrency,
            most_concurrency);
  } catch (const Error& error) {
    throw in_stage(results_name, error);
  }
  WiredStage last{{.name = results_name,
                   .work = {},
                   .channel = options.results,
                   .concurrency = options.result_concurrency},
                  Role::results};
  for (std::size_t number = 0; number < wired.size(); ++number) {
    const WiredStage& stage = wired[number];
    if (!stage.targets.empty()) continue;
    require(stage.role != Role::input && stage.role != Role::route, "no stage reads from the {} {}",
            stage.role == Role::input ? "source" : "route", in_quotes(stage.declared.name));
    last.sources.push_back(number);
  }
  return last;
}

}  // namespace

WiredStage::Branches WiredStage::branches_to(std::size_t number, std::size_t target) const {
  Branches taken = branches;
  if (role == Role::route) taken[number] = target;
  return taken;
}

std::vector<WiredStage> wire(std::vector<Stage> stages, const PipelineOptions& options) {
  require(!stages.empty() && stages.size() <= most_stages,
          "the pipeline has {} stages, but must have from 1 to {}", stages.size(), most_stages);
  require(!options.sources.empty() && options.sources.size() <= most_sources,
          "the pipeline has {} sources, but must have from 1 to {}", options.sources.size(),
          most_sources);
  std::vector<WiredStage> wired = Sorter(std::move(stages), options.sources).wired;
  for (std::size_t number = options.sources.size(); number < wired.size(); ++number) {
    trace_lineage(wired, number);
    connect(wired, number);
  }
  wired.push_back(results_of(wired, options));
  connect(wired, wired.size() - 1);
  for (std::size_t number = 0; number < wired.size(); ++number) {
    WiredStage& stage = wired[number];
    if (stage.declared.channel.overload == Overload::keep_latest) find_pacemakers(wired, number);
    stage.needs_gaps = stage.joins() || std::ranges::any_of(wired, [&](const WiredStage& later) {
                         return later.joins() && later.upstream[number];
                       });
  }
  return wired;
}

std::string_view to_string(WiredStage::Role role) {
  switch (role) {
    case Role::map: return "Map";
    case Role::expand: return "Expand";
    case Role::per_stream: return "PerStream";
    case Role::gather: return "Gather";
    case Role::route: return "Route";
    case Role::infer: return "Infer";
    default: return "";
  }
}

Error in_stage(std::string_view name, const Error& error) {
  return {error.code(), fmt::format("stage {}: {}", in_quotes(name), error.what()), error.cause()};
}

}  // namespace troupe::actors
