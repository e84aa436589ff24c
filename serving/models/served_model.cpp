#include "serving/models/served_model.hpp"

#include <sys/stat.h>

#include <ctime>
#include <set>

#include "serving/http/message.hpp"

namespace troupe::serving {
namespace {

namespace fs = std::filesystem;

/// A folder's files, or a file and those beside it that start with its name, as its weights do.
std::set<fs::path> files_of(const fs::path& model) {
  std::set<fs::path> files;
  std::error_code error;
  if (is_directory(model, error)) {
    for (fs::recursive_directory_iterator entry(model, error); !error && entry != end(entry);
         entry.increment(error)) {
      files.insert(entry->path());
    }
    return files;
  }
  const std::string stem = model.stem();
  const std::string start = stem.substr(0, stem.rfind("-symbol"));
  for (fs::directory_iterator entry(absolute(model).parent_path(), error);
       !error && entry != end(entry); entry.increment(error)) {
    const fs::path& other = entry->path();
    if (other.filename().string().starts_with(start) && other.extension() != model.extension())
      files.insert(other);
  }
  files.insert(model);
  return files;
}

std::string fingerprint_of(const fs::path& model) {
  std::string text;
  for (const fs::path& file : files_of(model)) {
    struct stat status{};
    if (stat(file.c_str(), &status) != 0) continue;
    // Unlike the time of modification, this one cannot be copied from another file.
    text += fmt::format("{} {} {} {}.{}\n", file.string(), status.st_ino, status.st_size,
                        status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  return text;
}

}  // namespace

ServedModel::ServedModel(const Runtime& runtime, std::string called, fs::path path,
                         const ModelOptions& options)
    : name(std::move(called)),
      created(std::time(nullptr)),
      runtime_(runtime),
      path_(std::move(path)),
      options_(options),
      fingerprint_(fingerprint_of(path_)),
      engine_(load(nullptr)) {}

std::shared_ptr<const ServedModel::Engine> ServedModel::load(const Engine* older) const try {
  if (!is_directory(path_)) {
    return std::make_shared<Engine>(std::in_place_type<TensorModel>, runtime_, name, path_,
                                    options_, std::get_if<TensorModel>(older));
  }
  if (const auto contents = EmbedderFolder::read(path_, options_)) {
    return std::make_shared<Engine>(std::in_place_type<Embedder>, runtime_, path_, *contents,
                                    options_);
  }
  return std::make_shared<Engine>(Generator(runtime_, path_, {.compile = options_.compile}));
} catch (const Error& error) {
  throw Error(error.code(), fmt::format("cannot load model {}: {}", in_quotes(name), error.what()));
}

std::shared_ptr<const ServedModel::Engine> ServedModel::engine() const {
  const std::scoped_lock lock(mutex_);
  return engine_;
}

bool ServedModel::reload() {
  std::string fingerprint = fingerprint_of(path_);
  if (fingerprint == fingerprint_) return false;
  std::shared_ptr<const Engine> other = load(engine().get());
  fingerprint_ = std::move(fingerprint);
  const std::scoped_lock lock(mutex_);
  engine_.swap(other);
  return true;
}

std::shared_ptr<const void> ServedModel::admit(std::size_t count) {
  const std::size_t limit = options_.max_requests;
  if (count > limit) {
    refuse(Status::bad_request, "the request asks for {} replies, but the limit is {}", count,
           limit);
  }
  std::size_t before = in_flight_;
  do {
    if (before + count > limit) {
      refuse(Status::too_many_requests, "model {} is at its limit of {} requests", in_quotes(name),
             limit);
    }
  } while (!in_flight_.compare_exchange_weak(before, before + count));
  return {this, [count](ServedModel* model) { model->in_flight_ -= count; }};
}

std::size_t ServedModel::waiting() const {
  const std::shared_ptr<const Engine> current = engine();
  if (const auto* const model = std::get_if<TensorModel>(current.get())) return model->waiting();
  if (const auto* const embedder = std::get_if<Embedder>(current.get())) return embedder->waiting();
  return replies_waiting_;
}

std::shared_ptr<const void> ServedModel::count_as_waiting() {
  ++replies_waiting_;
  return {this, [](ServedModel* model) { --model->replies_waiting_; }};
}

}  // namespace troupe::serving
