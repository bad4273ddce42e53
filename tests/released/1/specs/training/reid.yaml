# yaml-language-server: $schema=../../schema/spec.schema.json
description: |
  A person re-identification training step: ResNet-50 under three losses and two
  optimizers. Try --set amp=O2 loss_scale=128, --fused true, or an @FILE of settings.
params:
  batch: 64
  height: 256
  width: 128
  identities: 751
  targets: spaced  # or grouped
  last_stride: 1
  neck: true
  checkpoint: null
  optimizer: Adam  # or SGD
  fused: false
  rate: 3.5e-4
  decay: 5e-4
  bias_rate_factor: 1
  bias_decay: 5e-4
  center_weight: 0.0005
  center_rate: 0.5
  steps: 5
devices: [cpu, "cuda:0", "npu:0"]
include: [reid_model.py, reid_training.py]
inputs:
  images: [batch, 3, height, width]
  labels: make_targets(targets, batch)
model: ReidNet(identities, last_stride, neck, checkpoint)
call: model(images)
train:
  modules:
    center: CenterLoss(identities)
  loss: |
    F.cross_entropy(output[0], labels, label_smoothing=0.1)
    + batch_hard_triplet(output[1], labels, margin=0.3)
    + center_weight * center(output[1], labels)
  optimizer:
    - |
      optimizer_by_name(
        optimizer, parameter_groups(model, rate, decay, bias_rate_factor, bias_decay),
        device, fused, lr=rate, **({"momentum": 0.9} if optimizer == "SGD" else {}))
    - optimizer_by_name("SGD", center.parameters(), device, fused, lr=center_rate)
  before_step: center.centers.grad /= center_weight
checks:
  loss_curve: {steps: steps, log_every: 1}
  profile:
