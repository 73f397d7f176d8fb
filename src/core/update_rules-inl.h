// The optimizers' formulas, for any value with + - * / and a square root: SIMD vectors or a GPU
// thread's scalars. A back end includes this inside its own namespace, once for each instruction
// set, with ROWKIT_FORMULA defined as its function attributes and `square_root` declared.

/// The fields of RowUpdate as values of type V.
template <class V>
struct Coefficients {
  V rate;
  V keep;
  V eps;
  V beta1;
  V beta2;
  V rest1;  // 1 - beta1, taken in double precision
  V rest2;
};

/// What a gradient is divided by, given its sum or average of squares.
template <class V>
ROWKIT_FORMULA V denominator(const Coefficients<V>& c, V squares) {
  return square_root(squares) + c.eps;
}

/// Returns the new weight, and updates as many state values as the rule has.
template <optim::Rule kRule, class V>
ROWKIT_FORMULA V updated(const Coefficients<V>& c, V weight, V grad, V& first, V& second) {
  V direction = grad;
  if constexpr (kRule == optim::Rule::adagrad) {
    first = first + grad * grad;
    direction = grad / denominator(c, first);
  } else if constexpr (kRule == optim::Rule::adam) {
    first = c.beta1 * first + c.rest1 * grad;
    second = c.beta2 * second + c.rest2 * (grad * grad);
    direction = first / denominator(c, second);
  }
  return weight * c.keep - c.rate * direction;
}
