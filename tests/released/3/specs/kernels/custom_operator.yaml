# yaml-language-server: $schema=../../schema/spec.schema.json
description: A custom operator that is right in eager mode, with a true fake and a careless one.
params: {rows: 8, columns: 8}
code: |
  def define(name, fake):
      @torch.library.custom_op(f"example::{name}", mutates_args=())
      def swish(x: torch.Tensor) -> torch.Tensor:
          x = x.contiguous()  # As a kernel's wrapper does.
          return x * x.sigmoid()

      def backward(ctx, gradient):
          (x,) = ctx.saved_tensors
          return gradient * x.sigmoid() * (1 + x * (1 - x.sigmoid()))

      swish.register_fake(fake)
      swish.register_autograd(
          backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
      )
      return swish

  swish = define("swish", lambda x: x.new_empty(x.shape))
  careless_swish = define("careless_swish", torch.empty_like)
inputs: {x: [rows, columns]}
variants:
  library: {call: F.silu(x)}
  careful: {call: swish(x)}
  careless:
    call: careless_swish(x)
    known_failures:
      - {part: registration/fake, reason: empty_like keeps the strides of its input}
checks:
  equivalence: {gradients: true}
  registration:
