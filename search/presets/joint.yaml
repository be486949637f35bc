# One depth, Beta, epsilon and zoom range across the C-CCM and robot splits. Each dataset has its
# own method and an equal weight, and one source model serves them all.
data:
  - {kind: c-ccm}
  - {kind: rgbd, method: probe}
  - {kind: jhuit, method: probe}
  - {kind: icub, method: probe}
model: resnet18
image_size: 224
train: {epochs: 50, batch_size: 64}
probe: {copies: 1, default_layer: last_stage}
source:
  kind: pretrain
  train: {epochs: 30, batch_size: 128, balanced: false, crop: true}
space:
  source.epsilon: [0, 0.05, 0.5, 1]
  source.zoom.max: [1, 1.5, 2]
  prime.depth: [1, 2, 3]
  prime.alpha: {low: 1, high: 6}
  prime.beta: {low: 1, high: 6}
  zoom.max: {low: 1, high: 2}
search: {trials: 40}
