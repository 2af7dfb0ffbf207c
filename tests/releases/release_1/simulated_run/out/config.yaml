data:
  name: digits
  noise_rate: 0.2
  noise_kind: symmetric
model:
  name: auto
  lr: 0.002
  weight_decay: 0.01
selector:
  _target_: al_lightning.selectors.KernelMaxiMin
  score: damped
  bandwidth: null
  p: 2
  normalize: true
  ridge: 0.0001
  reference_size: 2048
loss:
  _target_: torch.nn.CrossEntropyLoss
logger:
  name: csv
trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: 32-true
  max_steps: 20
  max_epochs: null
  enable_progress_bar: true
stop:
  monitor: test_acc
  mode: max
  target: null
  patience: null
  min_delta: 0.0
budget: 10
query_size: 5
batch_size: 64
seed: 0
output_dir: out
