// `legato._core.memory`. Its stub says what each function does.
#include "adapter/memory.h"

#include <nanobind/nanobind.h>

#include "python/readers.h"

namespace nb = nanobind;

namespace legato::python {
namespace {

nb::list list_of(const int64_t* numbers, int32_t count) {
  nb::list list;
  for (int32_t i = 0; i < count; ++i) list.append(numbers[i]);
  return list;
}

nb::object to_python(const DLTensor& view) {
  return nb::make_tuple(reinterpret_cast<uintptr_t>(view.data) + view.byte_offset, list_of(view.shape, view.ndim),
                        list_of(view.strides, view.strides != nullptr ? view.ndim : 0), view.dtype.bits);
}

template <auto make>
void add_reader(const nb::type_object& type, nb::handle description, nb::handle sample, nb::handle wanted) {
  std::unique_ptr<adapter::Reader> reader = make(description.ptr());
  DLTensor view;
  if (!reader->view(sample.ptr(), view) || !to_python(view).equal(wanted))
    throw nb::value_error("its tensors are laid out in another way");
  adapter::add_reader(as_type(type.ptr()), std::move(reader));
}

}  // namespace

void bind_memory(nb::module_& core) {
  nb::module_ module = core.def_submodule("memory");
  module.def("is_readable", [](const nb::type_object& type) { return adapter::is_readable(as_type(type.ptr())); });
  module.def("add_torch_reader", &add_reader<torch_reader>);
  module.def("add_paddle_reader", &add_reader<paddle_reader>);
  module.def("view", [](nb::handle tensor) {
    DLTensor view;
    return adapter::export_tensor(tensor.ptr(), view) ? to_python(view) : nb::none();
  });
}

}  // namespace legato::python
