#include <pthread.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <ostream>
#include <set>

#include "support/fail.hpp"
#include "support/output_file.hpp"
#include "troupe/tools.hpp"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;
using Time = Activity::Time;

/// A moment on the track of a thread or a stream.
struct Point {
  int track = 0;
  Time time{};
};

struct Record {
  Activity::Kind kind;
  std::uint64_t request;
  /// They point into the trace's own set of texts.
  const std::string* name;
  const std::string* op;
  std::string path;
  Point start;
  Point stop{};
  bool left_its_thread = false;
  /// 0 unless it ran on a GPU.
  int stream_track = 0;
  const std::string* error = nullptr;
  const std::string* algorithm = nullptr;
  std::int64_t shared_rows = 0;
};

/// A thread or a stream.
struct Track {
  int process;
  std::string name;
};

using Tracks = std::map<int, Track>;
using Records = std::map<std::uint64_t, Record>;

/// Writes events in Chrome's format, one to a line.
class Writer {
 public:
  Writer(std::ostream& file, Time zero, const Tracks& tracks)
      : file_(file), zero_(zero), tracks_(tracks) {
    for (const auto& [number, track] : tracks) {
      write({{"name", "thread_name"},
             {"ph", "M"},
             {"pid", track.process},
             {"tid", number},
             {"args", {{"name", track.name}}}});
    }
  }

  void name_process(int process, const std::string& name) {
    write({{"name", "process_name"}, {"ph", "M"}, {"pid", process}, {"args", {{"name", name}}}});
  }

  void add_activity(std::uint64_t id, const Record& record) {
    const bool is_request = record.kind == Activity::Kind::request;
    Json event{{"name", is_request && record.name->empty() ? "request" : *record.name},
               {"cat", is_request ? "request" : *record.op},
               {"args", {{"request", record.request}}}};
    if (!record.path.empty()) event["args"]["path"] = record.path;
    if (record.algorithm != nullptr) event["args"]["algorithm"] = *record.algorithm;
    if (record.shared_rows > 0) event["args"]["shared_rows"] = record.shared_rows;
    if (record.error != nullptr) event["args"]["error"] = *record.error;
    if (record.stream_track != 0) {
      add_slice(event, {record.stream_track, record.start.time}, record.stop.time);
    }
    if (!record.left_its_thread) return add_slice(event, record.start, record.stop.time);

    // Slices of a thread must nest, so this gets a track of its own, and a mark at each end.
    for (const auto& [phase, point] : {std::pair{"b", record.start}, std::pair{"e", record.stop}}) {
      write(placed(event, phase, point), {{"id", id}});
    }
    const std::string name = event["name"];
    event["cat"] = "mark";
    event["name"] = name + " starts";
    add_slice(event, record.start, record.start.time + mark_length);
    event["name"] = name + " ends";
    add_slice(event, {record.stop.track, record.stop.time - mark_length}, record.stop.time);
  }

  /// An arrow joins the slices that its ends lie inside.
  void add_message(const Record& sender, const Record& receiver) {
    const Json event{{"name", "message"}, {"cat", "message"}, {"id", ++messages_}};
    // A request or a loop sends into its body while it runs, and hears back before it stops.
    const bool goes_in = is_around(sender, receiver);
    const bool comes_out = is_around(receiver, sender);
    write(placed(event, "s", goes_in ? near_start(sender) : near_stop(sender)));
    write(placed(event, "f", comes_out ? near_stop(receiver) : near_start(receiver)),
          {{"bp", "e"}});
  }

 private:
  static constexpr std::chrono::nanoseconds mark_length{10};

  static bool is_around(const Record& outer, const Record& inner) {
    return outer.kind != Activity::Kind::kernel && outer.start.time < inner.start.time &&
           inner.stop.time < outer.stop.time;
  }
  static Point near_start(const Record& of) {
    return {of.start.track, of.start.time + mark_length / 2};
  }
  static Point near_stop(const Record& of) {
    return {of.stop.track, of.stop.time - mark_length / 2};
  }

  static double microseconds(std::chrono::nanoseconds time) {
    return std::chrono::duration<double, std::micro>(time).count();
  }

  Json placed(Json event, const char* phase, const Point& point) const {
    event.update({{"ph", phase},
                  {"pid", tracks_.at(point.track).process},
                  {"tid", point.track},
                  {"ts", microseconds(point.time - zero_)}});
    return event;
  }

  void add_slice(const Json& event, const Point& start, Time end) {
    write(placed(event, "X", start), {{"dur", microseconds(end - start.time)}});
  }

  void write(Json event, const Json& more = Json::object()) {
    event.update(more);
    file_ << std::exchange(separator_, ",\n")
          << event.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

  std::ostream& file_;
  const Time zero_;
  const Tracks& tracks_;
  const char* separator_ = "\n";
  std::uint64_t messages_ = 0;
};

}  // namespace

struct Trace::State {
  const std::string* keep(std::string_view text) {
    const auto found = texts.find(text);
    return &*(found != texts.end() ? found : texts.emplace(text).first);
  }

  /// The track of the calling thread, or of the one that started a worker's activity.
  int thread_of(const Activity& activity) {
    if (!activity.worker.empty())
      return made_up_track(activity, fmt::format("thread {}", activity.thread));
    static thread_local const int id = gettid();
    if (!tracks.contains(id)) {
      std::array<char, 16> name{};
      pthread_getname_np(pthread_self(), name.data(), name.size());
      tracks[id] = {getpid(), name.data()};
    }
    return id;
  }

  int made_up_track(const Activity& activity, const std::string& name) {
    // No thread or process has so high a number.
    const int unused = (1 << 24) + 2 * static_cast<int>(made_up.size());
    const int process =
        activity.worker.empty() ? getpid() : workers.emplace(activity.worker, unused).first->second;
    const int track = made_up.try_emplace({process, name}, unused + 1).first->second;
    tracks.try_emplace(track, Track{process, name});
    return track;
  }

  const std::size_t most;
  const Time zero = std::chrono::steady_clock::now();
  std::mutex mutex{};
  Records records{};
  std::vector<std::pair<const Record*, const Record*>> messages{};
  Tracks tracks{};
  /// The process of each worker, and the tracks of a process that are not threads here.
  std::map<std::string, int> workers{};
  std::map<std::pair<int, std::string>, int> made_up{};
  std::set<std::string, std::less<>> texts{};
  bool has_warned = false;
};

Trace::Trace(std::size_t max_activities) : state_(new State{max_activities}) {}
Trace::~Trace() = default;

void Trace::start(const Activity& activity) {
  std::unique_lock lock(state_->mutex);
  if (state_->records.size() < state_->most) {
    state_->records.emplace_hint(state_->records.end(), activity.id,
                                 Record{activity.kind,
                                        activity.request,
                                        state_->keep(activity.name),
                                        state_->keep(activity.op),
                                        std::string(activity.path),
                                        {state_->thread_of(activity), activity.started}});
  } else if (!std::exchange(state_->has_warned, true)) {
    lock.unlock();
    warn(fmt::format("the trace is full, and holds only the first {} activities", state_->most));
  }
}

void Trace::stop(const Activity& activity) {
  const std::scoped_lock lock(state_->mutex);
  const auto found = state_->records.find(activity.id);
  if (found == state_->records.end()) return;
  Record& record = found->second;
  record.stop = {state_->thread_of(activity), activity.stopped};
  record.left_its_thread = activity.left_its_thread;
  record.shared_rows = activity.shared_rows;
  if (activity.stream) {
    record.stream_track = state_->made_up_track(
        activity, fmt::format("{} stream {}", to_string(activity.device), *activity.stream));
  }
  if (!activity.algorithm.empty()) record.algorithm = state_->keep(activity.algorithm);
  if (activity.error != nullptr) record.error = state_->keep(activity.error->what());
}

void Trace::message(std::uint64_t sender, std::uint64_t receiver) {
  const std::scoped_lock lock(state_->mutex);
  const auto from = state_->records.find(sender);
  const auto to = state_->records.find(receiver);
  if (from != state_->records.end() && to != state_->records.end()) {
    state_->messages.emplace_back(&from->second, &to->second);
  }
}

void Trace::write(const std::filesystem::path& path) const {
  const std::scoped_lock lock(state_->mutex);
  const auto has_stopped = [](const Record& record) { return record.stop.track != 0; };
  replace_file(path, [&](std::ostream& file) {
    file << R"({"displayTimeUnit": "ns", "traceEvents": [)";
    Writer writer(file, state_->zero, state_->tracks);
    for (const auto& [address, process] : state_->workers)
      writer.name_process(process, "worker " + address);
    for (const auto& [id, record] : state_->records) {
      if (has_stopped(record)) writer.add_activity(id, record);
    }
    for (const auto& [sender, receiver] : state_->messages) {
      if (has_stopped(*sender) && has_stopped(*receiver)) writer.add_message(*sender, *receiver);
    }
    file << "\n]}\n";
  });
}

}  // namespace troupe
