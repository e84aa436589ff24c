#include "cli/profile.hpp"

#include <nlohmann/json.hpp>

#include "cli/console.hpp"

namespace troupe::cli {
namespace {

struct Average {
  std::string op;
  double calls;
  double running_ms;
  double waiting_ms;
};

Average average(const Profile::Row& row, const Profile& profile) {
  const auto requests = static_cast<double>(profile.requests().calls);
  const auto each = [&](std::chrono::duration<double, std::milli> total) {
    return total.count() / requests;
  };
  return {row.op, static_cast<double>(row.calls) / requests, each(row.running), each(row.waiting)};
}

}  // namespace

void print_table(const Profile& profile) {
  double total = 0;
  for (const Profile::Row& row : profile.operators()) total += average(row, profile).running_ms;
  print_line("\n{:24} {:>8} {:>12} {:>7} {:>12}", "per request", "calls", "running_ms", "share",
             "waiting_ms");
  for (const Profile::Row& row : profile.operators()) {
    const auto [op, calls, running_ms, waiting_ms] = average(row, profile);
    print_line("{:24} {:8.6g} {:12.4f} {:6.1f}% {:12.4f}", printable(op), calls, running_ms,
               100 * running_ms / total, waiting_ms);
  }
  const Average whole = average(profile.requests(), profile);
  print_line("{:24} {:8} {:12.4f} {:7} {:12.4f}", "(the request)", 1, whole.running_ms, "",
             whole.waiting_ms);
}

nlohmann::ordered_json to_json(const Profile& profile) {
  const Average whole = average(profile.requests(), profile);
  nlohmann::ordered_json figures{{"running_ms", whole.running_ms},
                                 {"waiting_ms", whole.waiting_ms},
                                 {"operators", nlohmann::ordered_json::array()}};
  for (const Profile::Row& row : profile.operators()) {
    const auto [op, calls, running_ms, waiting_ms] = average(row, profile);
    figures["operators"].push_back(
        {{"op", op}, {"calls", calls}, {"running_ms", running_ms}, {"waiting_ms", waiting_ms}});
  }
  return figures;
}

}  // namespace troupe::cli
