#pragma once

// How the core meets what is built on it, which it never names.

#include <vector>

#include "troupe/model.hpp"

namespace troupe::actors {

struct Affinity;

/// Something that lives in a runtime and has to end with it: a pipeline, the network, or the
/// dispatcher of imperative calls.
class Feature {
 public:
  Feature() = default;
  Feature(const Feature&) = delete;
  Feature& operator=(const Feature&) = delete;
  virtual ~Feature() = default;

  /// A request that may be waiting for it has been stopped.
  virtual void note_stop() {}
  /// The gates have closed. It must end what waits for it, and give up its passes.
  virtual void evict() {}
  /// The gates have emptied, and the devices will stop next.
  virtual void stop() {}

 private:
  friend class RuntimeCore;
  Feature* older_ = nullptr;
};

/// Runs some of a model's nodes elsewhere.
class Deployment {
 public:
  /// Whether a tensor on workers can be this input of the model without being fetched.
  virtual bool takes(std::size_t input, const Tensor& resident) const = 0;

  // These wait, and their caller holds a pass of the gate.
  virtual void add_worker(const std::string& address) = 0;
  virtual void remove_worker(const std::string& address) = 0;
  virtual std::vector<ModelPart> placement() const = 0;
  virtual NamedValues states(Affinity& affinity) = 0;

 protected:
  ~Deployment() = default;
};

}  // namespace troupe::actors
