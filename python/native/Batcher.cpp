//===- Batcher.cpp - Merging the requests of many threads -----------------===//

#include "Module.h"
#include "Request.h"

namespace atlas::python {
namespace {

/// Any number of threads may share it.
class Batcher {
public:
  Batcher(const Model &model, int64_t maxRows, int64_t maxDelayMicroseconds,
          size_t queueCapacity, size_t workers, size_t threads)
      : model(model) {
    atlas_batcher_options options{sizeof options, maxRows, maxDelayMicroseconds,
                                  queueCapacity,  workers, threads};
    atlas_batcher *created = nullptr;
    callRuntime(
        [&] { return atlas_batcher_create(model.get(), &options, &created); });
    handle.reset(created);
  }

  nb::list run(const nb::list &values, nb::handle library) {
    Request request(library, nb::str("cpu"), nullptr);
    request.bindInputs(model.inputs, values);
    Dimensions dimensions = model.bindDimensions(request.inputs);
    request.bindOutputs(model.outputs, model.outputShapes(dimensions));
    callRuntime(
        [&] { return request.passTo(atlas_batcher_run, handle.get()); });
    return request.results;
  }

  nb::dict counters() {
    atlas_batcher_counters totals{sizeof totals};
    callRuntime(
        [&] { return atlas_batcher_get_counters(handle.get(), &totals); });
    nb::dict result;
    result["requests"] = totals.requests;
    result["rows"] = totals.rows;
    result["batches"] = totals.batches;
    result["refused"] = totals.refused;
    result["queued"] = totals.queued;
    return result;
  }

private:
  const Model &model;
  Owner<atlas_batcher, atlas_batcher_free> handle;
};

} // namespace

void defineBatcher(nb::module_ &module) {
  nb::class_<Batcher>(module, "Batcher")
      .def(nb::init<const Model &, int64_t, int64_t, size_t, size_t, size_t>(),
           nb::keep_alive<1, 2>())
      .def("run", &Batcher::run)
      .def("counters", &Batcher::counters);
}

} // namespace atlas::python
