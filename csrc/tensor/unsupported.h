// How the builder, the passes and the planner leave a region to the framework.
#pragma once

#include <stdexcept>

namespace legato::tensor {

// The kernels cannot do this, or it is an error that the framework should report. The text says what.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void require(bool condition, const char* otherwise) {
  if (!condition) throw Unsupported(otherwise);
}

}  // namespace legato::tensor
