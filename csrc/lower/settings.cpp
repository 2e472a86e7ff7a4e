#include "lower/settings.h"

#include <cctype>
#include <charconv>
#include <cstdlib>
#include <sstream>

#include "cpu/threads.h"
#include "tensor/passes.h"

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
  if (error == std::errc() && end == last && threads >= 1 && threads <= cpu::kMaxThreads) return threads;
  throw std::invalid_argument("LEGATO_NUM_THREADS must be a whole number from 1 to " +
                              std::to_string(cpu::kMaxThreads) + ", not '" + text + "'");
}

bool is_on(const char* name) {
  const std::string text = variable(name);
  return !text.empty() && text != "0" && text != "false" && text != "no" && text != "off";
}

unsigned parse_passes(std::string text) {
  std::ranges::replace(text, ',', ' ');
  std::istringstream names(text);
  unsigned passes = 0;
  for (std::string name; names >> name;) {
    const tensor::Pass* const found = std::ranges::find(tensor::kPasses, name, &tensor::Pass::name);
    if (found == std::end(tensor::kPasses) || !found->is_optional) {
      std::string message = "LEGATO_SKIP_PASSES may name ";
      for (const tensor::Pass& pass : tensor::kPasses) message += pass.is_optional ? std::string(pass.name) + ", " : "";
      throw std::invalid_argument(message.append("but not '").append(name).append("'"));
    }
    passes |= 1U << (found - tensor::kPasses);
  }
  return passes;
}

}  // namespace

void read_settings() {
  const std::string cap = variable("LEGATO_ISA");
  current.kernels = cpu::best_kernels(cap);
  if (current.kernels == nullptr) {
    throw std::invalid_argument("LEGATO_ISA must be 'baseline', 'avx2' or 'avx512', not '" + cap + "'");
  }
  current.threads = parse_threads(variable("LEGATO_NUM_THREADS"));
  current.target.emplace(*current.kernels);
  current.verify = is_on("LEGATO_VERIFY");
  current.dumps_passes = is_on("LEGATO_DUMP_PASSES");
  current.skipped_passes = parse_passes(variable("LEGATO_SKIP_PASSES"));
}

Settings& settings() { return current; }

}  // namespace legato::lower
