data:
  name: csv
  path: words.conll
  classes: null
  labels: null
  test: null
  answers: out/labels
  backbone: tiny/texts
  cache: out/features.db
  prior: true
  descriptions: null
  id_column: null
  label_column: null
  text_column: text
  prefix: null
model:
  name: auto
  lr: 0.002
  weight_decay: 0.01
  tune: true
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
  name: none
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
  monitor: test_f1
  mode: max
  target: null
  patience: null
  min_delta: 0.0
task: tagging
budget: 30
query_size: 5
audit: 0
relabel: false
pseudo_labels: auto
candidates: auto
batch_size: 64
seed: 0
output_dir: out
