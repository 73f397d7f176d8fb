// What a call throws. A call that throws has changed none of the caller's memory.
#pragma once

#include <stdexcept>

namespace rowkit {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An id outside its table, or a key that the table does not hold.
class IndexError : public Error {
 public:
  using Error::Error;
};

/// A dtype that the operator does not take, or operands whose dtypes differ.
class TypeError : public Error {
 public:
  using Error::Error;
};

/// Any other bad argument.
class ValueError : public Error {
 public:
  using Error::Error;
};

/// A result or a workspace could not be allocated.
class MemoryError : public Error {
 public:
  using Error::Error;
};

/// A device or its back end is missing, has failed, or cannot do what was asked.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace rowkit
