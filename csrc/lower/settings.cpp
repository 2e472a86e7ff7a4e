#include "lower/settings.h"

#include <cctype>
#include <charconv>
#include <cstdlib>

#include "native/threads.h"

namespace legato::lower {
namespace {

Settings current;

// In lower case, and without the spaces around it.
std::string variable(const char* name) {
  constexpr const char* kSpaces = " \t\r\n";
  const char* value = std::getenv(name);
  std::string text = value != nullptr ? value : "";
  text.erase(text.find_last_not_of(kSpaces) + 1).erase(0, text.find_first_not_of(kSpaces));
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

int parse_threads(const std::string& text) {
  if (text.empty()) return 0;
  int threads = 0;
  const char* const last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, threads);
  if (error == std::errc() && end == last && threads >= 1 && threads <= native::kMaxThreads) return threads;
  throw std::invalid_argument("LEGATO_NUM_THREADS must be a whole number from 1 to " +
                              std::to_string(native::kMaxThreads) + ", not '" + text + "'");
}

}  // namespace

void read_settings() {
  const std::string cap = variable("LEGATO_ISA");
  current.kernels = native::best_kernels(cap);
  if (current.kernels == nullptr) {
    throw std::invalid_argument("LEGATO_ISA must be 'baseline', 'avx2' or 'avx512', not '" + cap + "'");
  }
  current.threads = parse_threads(variable("LEGATO_NUM_THREADS"));
  const std::string verify = variable("LEGATO_VERIFY");
  current.verify = !verify.empty() && verify != "0" && verify != "false" && verify != "no" && verify != "off";
}

Settings& settings() { return current; }

}  // namespace legato::lower
