// Uses what every extension needs, and compiles much faster than <torch/extension.h>.
#include <Python.h>

#include <ATen/core/Tensor.h>
#include <ATen/ops/ones.h>

#include <condition_variable>
#include <iostream>
#include <mutex>
#include <string>

#ifdef PROOF_CUDA
// Not every extension needs these, and their absence has a finding of its own.
#if __has_include(<cublas_v2.h>) && __has_include(<cusparse.h>) && __has_include(<cusolverDn.h>)
#if __has_include(<ATen/cuda/CUDAContextLight.h>)
#include <ATen/cuda/CUDAContextLight.h>
#else
#include <ATen/cuda/CUDAContext.h>
#endif
#endif
#include <c10/cuda/CUDAStream.h>

const char* run_kernel(cudaStream_t stream);

static PyObject* launch(PyObject*, PyObject*) {
  try {
    const char* problem = run_kernel(c10::cuda::getCurrentCUDAStream());
    if (!problem) Py_RETURN_NONE;
    return PyErr_Format(PyExc_RuntimeError, "CUDA error: %s", problem);
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}
#endif

// Never called. With <iostream>, it needs the symbols that an old libstdc++ most often lacks.
void wait_for(std::condition_variable& signal, std::unique_lock<std::mutex>& lock) {
  signal.wait(lock);
}

static PyObject* total(PyObject*, PyObject* count) {
  const c10::Device device(std::string("cpu"));  // Links only if torch has the same string ABI.
  return PyFloat_FromDouble(at::ones({PyLong_AsLong(count)}, device).sum().item<double>());
}

static PyMethodDef methods[] = {
    {"total", total, METH_O, nullptr},
#ifdef PROOF_CUDA
    {"launch", launch, METH_NOARGS, nullptr},
#endif
    {},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "toolpin_proof", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_toolpin_proof() { return PyModule_Create(&definition); }
