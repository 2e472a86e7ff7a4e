#include "record/users_code.h"

#include "adapter/registry.h"

namespace legato::record {

bool is_users(const bytecode::Code& code) {
  if (!code.is_users) code.is_users = !code.hidden && !adapter::is_library_file(code.object->co_filename);
  return *code.is_users;
}

const interp::Frame* users_frame(const interp::Machine& machine) {
  for (size_t i = machine.depth(); i-- > 0;) {
    const interp::Frame* frame = machine.stack()[i].frame;
    if (is_users(*frame->code)) return frame;
  }
  return machine.visible_frame();
}

}  // namespace legato::record
